"""Truncation of user text for plot labels."""

from collections import defaultdict
from collections.abc import Sequence
from os.path import commonprefix

_CONTEXT_LENGTH = 3  # characters kept before the first difference between two names
_MAX_PASSES = 3


def truncate_label(text: str, max_length: int = 28) -> str:
    """Truncate `text` to `max_length` with a middle ellipsis, and replace control characters (invalid in SVG)."""
    if len(text) > max_length:
        text = f"{text[: max_length // 2]}…{text[max_length // 2 + 1 - max_length :]}"
    return "".join(character if character.isprintable() else " " for character in text)


def make_distinct_labels(names: Sequence[str], max_length: int = 28) -> list[str]:
    """Truncate each of `names` to about `max_length` characters, so that distinct names have distinct labels.

    Colliding names are truncated again to include their first differing character. Remaining collisions are resolved
    by appending prime marks (′).
    """
    labels = {name: truncate_label(name, max_length) for name in names}
    head_length = max_length // 4
    for _ in range(_MAX_PASSES):
        for group in _find_collisions(labels):
            start = len(commonprefix(group)) - _CONTEXT_LENGTH  # noqa: RUF071
            for name in group if start > head_length else ():
                tail = truncate_label(name[start:], max_length - head_length - 1)
                labels[name] = f"{truncate_label(name[:head_length])}…{tail}"
    for group in _find_collisions(labels):
        labels |= {name: labels[name] + "′" * index for index, name in enumerate(group)}
    return [labels[name] for name in names]


def _find_collisions(labels: dict[str, str]) -> list[list[str]]:
    groups = defaultdict(list)
    for name, label in labels.items():
        groups[label].append(name)
    return [group for group in groups.values() if len(group) > 1]
