"""Greedy placement of point labels without overlaps."""

from collections.abc import Sequence

import numpy as np

from pcaserve.pca.core.arrays import Matrix, Vector
from pcaserve.reports.charts.style import FONT_SIZE, GRAY, TEXT_COLOR, Axes, Spec, build_field, build_layer
from pcaserve.reports.labels import make_distinct_labels

_MAX_LABEL_LENGTH = 22
_MIN_OFFSET = 5  # pixels from a point to its label; a more distant label gets a leader line
_OFFSETS = np.array([_MIN_OFFSET, 16, 30, 46, 64])
_ROTATIONS = np.radians([0, 30, -30, 60, -60, 90, -90, 120, -120, 150, -150, 180])


def build_label_layers(
    axes: Axes, points: Matrix, names: Sequence[str], obstacle_points: Matrix, colors: Sequence[str] = ()
) -> list[Spec]:
    """Build layers that label `points` with `names`, avoiding `obstacle_points`. Omit a label that would overlap."""
    origin, obstacles, pixel_points = (
        axes.to_pixels(np.zeros(2)),
        axes.to_pixels(obstacle_points),
        axes.to_pixels(points),
    )
    centers, half_sizes = pixel_points, np.full(pixel_points.shape, 2.0)
    text_records, line_records = [], []
    for index, (point, name) in enumerate(
        zip(pixel_points, make_distinct_labels(names, _MAX_LABEL_LENGTH), strict=True)
    ):
        half_size = np.array([_estimate_width(name), FONT_SIZE + 2]) / 2
        anchors, positions, costs = _list_candidates(point, point - origin, half_size)
        costs += 12 * np.sqrt((np.abs(positions[:, None] - obstacles) < half_size).all(axis=2).sum(axis=1))
        is_free = ((positions >= half_size) & (positions <= axes.size - half_size)).all(axis=1)
        is_free &= ~(np.abs(positions[:, None] - centers) < half_sizes + half_size).all(axis=2).any(axis=1)
        if not is_free.any():
            continue
        best_index = np.where(is_free, costs, np.inf).argmin()
        centers, half_sizes = np.vstack([centers, positions[best_index]]), np.vstack([half_sizes, half_size])
        color = colors[index] if colors else TEXT_COLOR
        text_records.append(_build_position(positions[best_index]) | {"name": name, "color": color})
        if best_index >= len(_ROTATIONS):
            line_records.append(_build_position(point) | _build_position(anchors[best_index], "2"))
    position_encoding = {axis: build_field(axis, scale=None, axis=None) for axis in "xy"}
    text_encoding = {"text": build_field("name", "nominal"), **position_encoding}
    line_mark = {"type": "rule", "color": GRAY, "strokeWidth": 0.5}
    outline_mark = {"type": "text", "stroke": "white", "strokeWidth": 3, "strokeJoin": "round", "opacity": 0.85}
    return [
        build_layer(line_mark, line_records, x2={"field": "x2"}, y2={"field": "y2"}, **position_encoding),
        build_layer(outline_mark, text_records, **text_encoding),
        build_layer({"type": "text"}, text_records, fill=build_field("color", "nominal", scale=None), **text_encoding),
    ]


def _list_candidates(point: Vector, outward_direction: Vector, half_size: Vector) -> tuple[Matrix, Matrix, Vector]:
    """Return the anchor, center and cost of each candidate position for a label of half-size `half_size`."""
    offsets, rotations = np.repeat(_OFFSETS, len(_ROTATIONS)), np.tile(_ROTATIONS, len(_OFFSETS))
    angles = np.arctan2(outward_direction[1], outward_direction[0]) + rotations
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    anchors = point + offsets[:, None] * directions
    return anchors, anchors + half_size * (2 * directions).clip(-1, 1), offsets + 7 * np.abs(rotations)


def _estimate_width(name: str) -> float:
    """Return an upper estimate of the label's width in pixels, since the viewer's font is unknown."""
    em_widths = (1.0 if ord(character) > 0x2000 else 0.72 if character.isupper() else 0.54 for character in name)
    return 4 + FONT_SIZE * sum(em_widths)


def _build_position(pixel: Vector, suffix: str = "") -> Spec:
    return {f"x{suffix}": round(float(pixel[0]), 1), f"y{suffix}": round(float(pixel[1]), 1)}
