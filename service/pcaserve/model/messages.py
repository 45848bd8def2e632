"""Formatting of names and counts in messages."""

from collections.abc import Sequence


def format_names(names: Sequence[object], max_count: int = 8, total_count: int = 0) -> str:
    """Quote and join at most `max_count` names. Pass `total_count` if `names` is a prefix of a longer list."""
    total_count = total_count or len(names)
    name_list = ", ".join(repr(name) for name in names[:max_count])
    return f"{name_list} and {total_count - max_count:,} more" if total_count > max_count else name_list


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")
