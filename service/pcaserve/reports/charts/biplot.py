"""The biplot and the correlation circle, which draw features as arrows in a plane."""

import numpy as np

from pcaserve.pca.core.arrays import Indices, Matrix, get_strided_slice
from pcaserve.reports.charts import style
from pcaserve.reports.charts.label_placement import build_label_layers
from pcaserve.reports.charts.scatter import build_point_layer
from pcaserve.reports.charts.style import Axes, Spec, build_chart, build_field, build_records
from pcaserve.reports.labels import truncate_label
from pcaserve.reports.plot_data import MIN_PLANE_COMMUNALITY, FeatureData, PlotData

_MAX_UNFILTERED_ARROWS = 16  # up to this many features, all arrows are drawn
_MAX_ARROWS = 12
_DENSE_FEATURE_COUNT = 100  # above this, overlapping arrows are skipped
_MIN_ENDPOINT_DISTANCE = 0.15  # as a fraction of the longest arrow
_MIN_LENGTH = 0.06  # as a fraction of the longest arrow
_MAX_POINTS = 2_000
_LOW_COMMUNALITY_COLOR = "#6f7988"


def build_biplot(plot_data: PlotData) -> Spec:
    """Build the biplot. Scores are standardized, so that their products with the loadings approximate the features."""
    rows, features = plot_data.rows, plot_data.features
    assert rows
    assert features
    points = rows.scores / features.score_deviations
    arrow_indices = _select_arrows(features.loadings)
    max_length = np.linalg.norm(features.loadings, axis=1).max()
    arrow_scale = float(f"{np.quantile(np.linalg.norm(points, axis=1), 0.95) / max_length or 1:.2g}")
    endpoints = features.loadings * arrow_scale
    x_title, y_title = (f"{plot_data.format_axis_title(axis)}, in standard deviations" for axis in (0, 1))
    axes = Axes.from_points((x_title, y_title), np.vstack([points, 1.15 * endpoints[arrow_indices]]), equal_aspect=True)
    point_layer, point_captions = build_point_layer(axes, rows, points, opacity_factor=0.65)
    captions = [
        f"Arrows are loadings × {arrow_scale:g}.",
        *_build_captions(features, arrow_indices, "are hidden"),
        *point_captions,
    ]
    layers = [*axes.build_zero_lines(), point_layer, *_build_arrow_layers(axes, features, endpoints, arrow_indices)]
    return build_chart("Biplot", captions, axes.combine_layers(*layers))


def build_correlation_circle(plot_data: PlotData) -> Spec:
    features = plot_data.features
    assert features
    endpoints, arrow_indices = features.correlations, _select_arrows(features.correlations)
    pixel_size = (530, 420)  # the extra width is for labels
    axes = Axes(
        (plot_data.format_axis_title(0), plot_data.format_axis_title(1)),
        np.outer([-1.12, 1.12], pixel_size) / pixel_size[1],
        pixel_size,
    )
    captions = [
        "Each feature's correlation with the two components.",
        *_build_captions(features, arrow_indices, "are points"),
    ]
    if abs(features.score_correlation) > 0.005:
        captions.append(f"The components correlate ({features.score_correlation:.2f}), so an arrow can exceed 1.")
    other_indices = np.delete(np.arange(len(endpoints)), arrow_indices)
    other_indices = other_indices[get_strided_slice(len(other_indices), _MAX_POINTS)]
    point_mark = {
        "type": "circle",
        "color": style.BLUE,
        "size": 26 if len(other_indices) < 100 else 10,
        "opacity": 0.55,
    }
    layers = [
        *axes.build_zero_lines(),
        _build_circle(axes, 1.0, {"color": _LOW_COMMUNALITY_COLOR}),
        _build_circle(axes, MIN_PLANE_COMMUNALITY**0.5, {"color": style.LIGHT_GRAY, "strokeDash": [3, 4]}),
        axes.build_layer(point_mark, _build_endpoint_records(features, endpoints, other_indices)),
        *_build_arrow_layers(axes, features, endpoints, arrow_indices),
    ]
    return build_chart("Correlation circle", captions, axes.combine_layers(*layers))


def _select_arrows(endpoints: Matrix) -> Indices:
    """Return the indices of the longest arrows. Above `_DENSE_FEATURE_COUNT` features, skip overlapping arrows."""
    lengths = np.linalg.norm(endpoints, axis=1)
    candidate_count = np.count_nonzero(lengths > _MIN_LENGTH * lengths.max())
    candidates: Indices = np.argsort(-lengths, kind="stable")[:candidate_count]
    if candidate_count <= _DENSE_FEATURE_COUNT:
        return candidates if candidate_count <= _MAX_UNFILTERED_ARROWS else candidates[:_MAX_ARROWS]
    arrow_indices: list[int] = []
    while candidates.size and len(arrow_indices) < _MAX_ARROWS:
        arrow_indices.append(candidates[0])
        offsets: Matrix = endpoints[candidates] - endpoints[arrow_indices[-1]]
        distances = np.linalg.norm(offsets, axis=1)
        candidates = candidates[distances > _MIN_ENDPOINT_DISTANCE * lengths.max()]
    return np.array(arrow_indices)


def _build_captions(features: FeatureData, arrow_indices: Indices, omission_text: str) -> list[str]:
    captions, feature_count = [], len(features.names)
    if omitted_count := feature_count - len(arrow_indices):
        criterion = "shorter, or close to one drawn" if feature_count > _DENSE_FEATURE_COUNT else "the shortest"
        captions.append(f"{omitted_count:,} of {feature_count:,} arrows {omission_text} ({criterion}).")
    if (features.communality[arrow_indices] < MIN_PLANE_COMMUNALITY).any():
        captions.append(f"Grey: a feature with under {MIN_PLANE_COMMUNALITY:.0%} of its variance in this plane.")
    return captions


def _build_endpoint_records(features: FeatureData, endpoints: Matrix, indices: Indices) -> list[Spec]:
    tooltips = [f"{truncate_label(features.names[i], 60)}: communality {features.communality[i]:.0%}" for i in indices]
    return build_records(x=endpoints[indices, 0], y=endpoints[indices, 1], tooltip=tooltips)


def _build_arrow_layers(axes: Axes, features: FeatureData, endpoints: Matrix, arrow_indices: Indices) -> list[Spec]:
    has_low_communality = features.communality[arrow_indices] < MIN_PLANE_COMMUNALITY
    colors = np.where(has_low_communality, _LOW_COMMUNALITY_COLOR, style.TEXT_COLOR).tolist()
    angles = np.degrees(np.arctan2(*endpoints[arrow_indices].T)).tolist()
    columns = zip(_build_endpoint_records(features, endpoints, arrow_indices), colors, angles, strict=True)
    records = [record | {"color": color, "angle": angle} for record, color, angle in columns]
    color = build_field("color", "nominal", scale=None)
    arrowhead = {"type": "point", "shape": "M0,-0.2L0.55,1.6L-0.55,1.6Z", "size": 90, "filled": True, "opacity": 1}
    shaft_points = (np.linspace(0.2, 0.95, 16)[:, None, None] * endpoints[arrow_indices]).reshape(-1, 2)
    return [
        axes.build_layer({"type": "rule", "strokeWidth": 1.2}, records, x2={"datum": 0}, y2={"datum": 0}, stroke=color),
        axes.build_layer(arrowhead, records, fill=color, angle=build_field("angle", scale=None)),
        *build_label_layers(
            axes, endpoints[arrow_indices], [features.names[index] for index in arrow_indices], shaft_points, colors
        ),
    ]


def _build_circle(axes: Axes, radius: float, mark_properties: Spec) -> Spec:
    angles = np.linspace(0, 2 * np.pi, 121)
    records = build_records(x=(radius * np.cos(angles)).round(4), y=(radius * np.sin(angles)).round(4))
    return axes.build_layer({"type": "line", "order": False, "strokeWidth": 1, **mark_properties}, records)
