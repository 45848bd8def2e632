"""Color and shape encodings for a label column."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import isfinite

from pcaserve.reports.charts.style import BLUE, LIGHT_GRAY, PALETTE, Spec, build_field
from pcaserve.reports.labels import make_distinct_labels, truncate_label
from pcaserve.reports.plot_data import RowSample

# Shapes duplicate the colors, for grayscale printing and color vision deficiency.
_SHAPES = ("circle", "square", "triangle-up", "diamond", "cross", "triangle-down", "triangle-right", "triangle-left")
_MAX_FREQUENT_LABELS = 7


@dataclass(frozen=True)
class ColorEncoding:
    values: Sequence[str | float | None]  # one for each row
    encoding: Spec
    captions: Sequence[str] = ()


def build_color_encoding(rows: RowSample) -> ColorEncoding:
    labels = rows.labels or []
    label_counts = Counter(filter(None, labels))
    title = truncate_label(rows.label_column or "")
    numbers = {label: number for label in label_counts if (number := _parse_number(label)) is not None}
    if len(numbers) > len(PALETTE) and 2 * len(numbers) > len(label_counts):
        return _encode_continuous_colors([numbers.get(label or "") for label in labels], title)
    if not label_counts or (len(label_counts) > len(PALETTE) and max(label_counts.values()) == 1):
        captions = [f"Each {title} occurs once, so it gives no colors."] if label_counts else []
        return ColorEncoding([None] * len(rows.row_indices), {"color": {"value": BLUE}}, captions)
    max_categories = len(PALETTE) if len(label_counts) <= len(PALETTE) else _MAX_FREQUENT_LABELS
    categories = [label for label, _ in label_counts.most_common(max_categories)]
    categories.sort(key=lambda label: (label not in numbers, numbers.get(label, 0), label))
    return _encode_categorical_colors(labels, categories, len(label_counts) - len(categories), title)


def _encode_continuous_colors(values: list[float | None], title: str) -> ColorEncoding:
    scale = {"scheme": {"name": "viridis", "extent": [0, 0.92]}, "zero": False}
    color = build_field("label", title=title, scale=scale, legend={"format": ",.7~g"})
    captions = [f"Grey rows have no number for {title}."] if None in values else []
    condition = {"test": "isValid(datum.label)", **color}
    return ColorEncoding(values, {"color": {"condition": condition, "value": LIGHT_GRAY}}, captions)


def _encode_categorical_colors(
    labels: list[str | None], categories: list[str], omitted_count: int, title: str
) -> ColorEncoding:
    other_label = [f"({omitted_count:,} others)"] if omitted_count else [] if all(labels) else ["(none)"]
    domain = make_distinct_labels(categories + other_label)
    legend_labels = dict(zip(categories, domain, strict=False))
    values = [legend_labels.get(label or "", domain[-1]) for label in labels]
    ranges = {
        "color": [*PALETTE[: len(categories)], LIGHT_GRAY],
        "shape": [*(_SHAPES * 2)[: len(categories)], "circle"],
    }
    encoding = {
        channel: build_field("label", "nominal", title=title, scale={"domain": domain, "range": channel_range})
        for channel, channel_range in ranges.items()
    }
    captions = [f"The {len(categories)} most frequent labels have colors."] if omitted_count else []
    return ColorEncoding(values, encoding, captions)


def _parse_number(label: str) -> float | None:
    """Parse `label` as a finite number, or return None. Labels are stored as text, possibly with a decimal comma."""
    with suppress(ValueError):
        number = float(label.replace(",", "" if "." in label else "."))
        return number if isfinite(number) else None
    return None
