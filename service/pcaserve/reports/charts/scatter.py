"""Scatter plots of the training rows: scores and distances."""

import numpy as np

from pcaserve.pca.core.arrays import Indices, Matrix
from pcaserve.reports.charts.colors import build_color_encoding
from pcaserve.reports.charts.label_placement import build_label_layers
from pcaserve.reports.charts.style import GRAY, RED, TEXT_COLOR, Axes, Spec, build_chart, build_records
from pcaserve.reports.labels import truncate_label
from pcaserve.reports.plot_data import PlotData, RowSample, format_percent

_MAX_LABELLED_ROWS = 60
_MAX_LABELLED_ANOMALIES = 5
# Above this ratio of ranges, equal scales would flatten the points into a line.
_MAX_RANGE_RATIO = 6
_OVERFIT_FRACTION = 0.2  # the fraction of training rows above the T² limit, in excess of alpha
_ROW_AXIS_TITLE = "Row of the training table"


def build_scores_plot(plot_data: PlotData) -> Spec:
    rows = plot_data.rows
    assert rows
    if len(plot_data.plane) == 1:
        points = np.column_stack([rows.row_indices, rows.scores])
        axes = _build_row_axes(plot_data.format_axis_title(0), points)
        captions, line_layers = (
            ["The model has one component, so it is drawn in row order."],
            axes.build_zero_lines()[1:],
        )
    else:
        points, ranges = rows.scores, np.ptp(rows.scores, axis=0)
        equal_aspect = bool(ranges.max() <= _MAX_RANGE_RATIO * ranges.min())
        axes = Axes.from_points((plot_data.format_axis_title(0), plot_data.format_axis_title(1)), points, equal_aspect)
        variance_text = format_percent(plot_data.variance_ratios[plot_data.plane].sum())
        captions, line_layers = [f"This plane explains {variance_text} of the variance."], axes.build_zero_lines()
        captions += [] if equal_aspect else ["The axes have different scales."]
    point_layer, point_captions = build_point_layer(axes, rows, points)
    indices = np.argsort(-np.linalg.norm(rows.scores, axis=1))
    label_layers = (
        _build_row_labels(axes, rows, points, indices) if rows.ids and len(points) <= _MAX_LABELLED_ROWS else []
    )
    return build_chart(
        "Scores", captions + point_captions, axes.combine_layers(*line_layers, point_layer, *label_layers)
    )


def build_distances_plot(plot_data: PlotData) -> Spec:
    rows = plot_data.rows
    assert rows
    if rows.has_residual:
        points = np.column_stack([rows.statistics["t2"], rows.statistics["reconstruction_error"]])
        limits = {"x": rows.limits["t2"], "y": rows.limits["reconstruction_error"]}
        upper_bounds = 1.15 * np.maximum(points.max(axis=0), list(limits.values()))
        titles = "T²: distance within the components", "Reconstruction error (Q): distance from them"
        axes, captions = Axes(titles, np.outer([0, 1], upper_bounds), is_sqrt=True), ["Square-root scales."]
        if np.mean(points[:, 0] > limits["x"]) > rows.alpha + _OVERFIT_FRACTION:
            captions.append("The components overfit: new rows will have less T² and more Q.")
    else:
        points = np.column_stack([rows.row_indices, rows.statistics["distance"]])
        limits = {"y": rows.limits["distance"]}
        axes = _build_row_axes("Distance", np.vstack([points, [[0, 0], [0, limits["y"]]]]))
        captions = ["The components leave no reconstruction error."]
    flagged_indices = np.flatnonzero(rows.is_flagged)
    labelled_indices = flagged_indices[
        np.argsort(-rows.statistics["distance"][flagged_indices])[:_MAX_LABELLED_ANOMALIES]
    ]
    captions.append(f"Dashes: limits that {100 * rows.alpha:.3g}% of new normal rows exceed.")
    captions.append(
        f"Rings: flagged by distance ({len(flagged_indices):,})." if flagged_indices.size else "No row is flagged."
    )
    point_layer, point_captions = build_point_layer(axes, rows, points)
    limit_layers = [
        axes.build_layer({"type": "rule", "color": RED, "strokeDash": [5, 4]}, [{axis: limit}])
        for axis, limit in limits.items()
    ]
    ring_mark = {"type": "point", "size": 130, "color": TEXT_COLOR, "strokeWidth": 1}
    ring_layer = axes.build_layer(ring_mark, build_records(x=points[flagged_indices, 0], y=points[flagged_indices, 1]))
    label_layers = _build_row_labels(axes, rows, points, labelled_indices)
    body = axes.combine_layers(*limit_layers, ring_layer, point_layer, *label_layers)
    return build_chart("Distances", captions + point_captions, body)


def build_point_layer(
    axes: Axes, rows: RowSample, points: Matrix, opacity_factor: float = 1.0
) -> tuple[Spec, list[str]]:
    """Return a layer with one mark per row, and the captions on sampling and colors."""
    row_count, colors = len(points), build_color_encoding(rows)
    tooltips = [truncate_label(rows.get_row_name(index), 60) for index in range(row_count)]
    if rows.labels:
        tooltips = [
            f"{name}: {truncate_label(label, 60)}" if label else name
            for name, label in zip(tooltips, rows.labels, strict=True)
        ]
    mark_size, opacity = (55, 0.9) if row_count <= 100 else (38, 0.8) if row_count <= 600 else (18, 0.6)
    mark = {"type": "point", "filled": True, "size": mark_size, "opacity": opacity * opacity_factor, "invalid": "show"}
    records = build_records(x=points[:, 0], y=points[:, 1], label=colors.values, tooltip=tooltips)
    sample_captions = (
        [f"A sample of {row_count:,} of the {rows.total_row_count:,} rows."] if row_count < rows.total_row_count else []
    )
    return axes.build_layer(mark, records, **colors.encoding), [*sample_captions, *colors.captions]


def _build_row_axes(title: str, points: Matrix) -> Axes:
    axes = Axes.from_points((_ROW_AXIS_TITLE, title), points)
    axes.bounds[:, 0] = np.array([-0.02, 1.02]) * points[:, 0].max()
    return axes


def _build_row_labels(axes: Axes, rows: RowSample, points: Matrix, indices: Indices) -> list[Spec]:
    names = [rows.get_row_name(index) for index in indices]
    return build_label_layers(axes, points[indices], names, points, [GRAY] * len(indices))
