"""Shared plot styling and axes."""

import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pcaserve.pca.core.arrays import Matrix

Spec = dict[str, Any]

WIDTH, HEIGHT = 480, 400
FONT_SIZE = 11
# Okabe and Ito's palette, then three colors of Paul Tol's. Both are safe for color vision deficiency.
PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#332288", "#999933", "#882255", "#000000")
BLUE, RED = PALETTE[0], PALETTE[5]
TEXT_COLOR, GRAY, LIGHT_GRAY = "#1c2430", "#5b6675", "#b4bcc6"

_CONFIG = {
    "font": "Helvetica, Arial, 'Liberation Sans', sans-serif",
    "view": {"stroke": "#d9dee4"},
    "title": {"anchor": "start", "color": TEXT_COLOR, "fontSize": 15, "subtitleColor": GRAY, "subtitleLineHeight": 15},
    "axis": {
        "domain": False,
        "gridColor": "#eef1f4",
        "tickColor": LIGHT_GRAY,
        "labelColor": GRAY,
        "labelFontSize": FONT_SIZE,
        "titleColor": TEXT_COLOR,
        "titleFontSize": 12,
        "titleFontWeight": "normal",
        "titlePadding": 8,
    },
    "legend": {"labelColor": TEXT_COLOR, "labelFontSize": FONT_SIZE, "titleColor": TEXT_COLOR, "symbolOpacity": 1},
    "text": {"fontSize": FONT_SIZE, "color": TEXT_COLOR},
}


def build_chart(title: str, captions: Iterable[str], body: Spec) -> Spec:
    subtitle = textwrap.wrap(" ".join(captions), 92)
    return {
        "$schema": "https://vega.github.io/schema/vega-lite/v6.json",
        "title": {"text": title, "subtitle": subtitle, "offset": 12},
        "padding": 12,
        "config": _CONFIG,
        **body,
    }


def build_layer(mark: Spec, records: list[Spec], **encoding: Any) -> Spec:
    """Build a layer. A `tooltip` field becomes the tooltip and ARIA description; other marks are decorative."""
    if records and "tooltip" in records[0]:
        encoding |= dict.fromkeys(("tooltip", "description"), build_field("tooltip", "nominal"))
    else:
        mark = mark | {"aria": False}
    return {"data": {"values": records}, "mark": mark, "encoding": encoding}


def build_field(name: str, field_type: str = "quantitative", **properties: Any) -> Spec:
    return {"field": name, "type": field_type, **properties}


def build_records(**columns: Any) -> list[Spec]:
    values = [column.tolist() if isinstance(column, np.ndarray) else column for column in columns.values()]
    return [dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True)]


@dataclass(frozen=True)
class Axes:
    """The axes of a scatter plot. Their domains are fixed, so that labels can be positioned in pixels."""

    titles: tuple[str, str]
    bounds: Matrix  # shape (2, 2): the minimum (x, y), then the maximum
    size: tuple[int, int] = (WIDTH, HEIGHT)
    is_sqrt: bool = False  # square-root scales

    @classmethod
    def from_points(cls, titles: tuple[str, str], points: Matrix, equal_aspect: bool = False) -> Self:
        """Create axes that contain `points`. With `equal_aspect`, both axes have the same scale."""
        minimum, maximum = points.min(axis=0), points.max(axis=0)
        half_range = 0.56 * np.where(maximum > minimum, maximum - minimum, 1)
        if equal_aspect:
            half_range = (half_range / (WIDTH, HEIGHT)).max() * np.array([WIDTH, HEIGHT])
        return cls(titles, (minimum + maximum) / 2 + np.outer([-1, 1], half_range))

    def to_pixels(self, points: Matrix) -> Matrix:
        """Convert data coordinates to pixels from the top left corner."""
        points, (minimum, maximum) = (np.sqrt(points), np.sqrt(self.bounds)) if self.is_sqrt else (points, self.bounds)
        pixels: Matrix = ((points - minimum) / (maximum - minimum) * (1, -1) + (0, 1)) * self.size
        return pixels

    def build_layer(self, mark: Spec, records: list[Spec], **encoding: Any) -> Spec:
        """Build a layer that encodes the fields `x` and `y`, where present, on these axes."""
        for name, title, domain in zip("xy", self.titles, self.bounds.T.tolist(), strict=True):
            if not records or name in records[0]:
                scale = {"type": "sqrt" if self.is_sqrt else "linear", "domain": domain, "nice": False, "zero": False}
                encoding[name] = build_field(name, title=title, scale=scale, axis={"tickCount": 7, "format": ",.7~g"})
        return build_layer(mark, records, **encoding)

    def build_zero_lines(self) -> list[Spec]:
        return [self.build_layer({"type": "rule", "color": LIGHT_GRAY}, [{axis: 0}]) for axis in "xy"]

    def combine_layers(self, *layers: Spec) -> Spec:
        return {"width": self.size[0], "height": self.size[1], "layer": list(layers)}
