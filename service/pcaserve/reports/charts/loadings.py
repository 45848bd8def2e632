"""The loadings of one or two components: bars for named features, and curves for a spectrum."""

from contextlib import suppress

import numpy as np

from pcaserve.pca.core.arrays import Vector, get_strided_slice
from pcaserve.reports.charts import style
from pcaserve.reports.charts.style import Spec, build_chart, build_field, build_layer, build_records
from pcaserve.reports.labels import make_distinct_labels, truncate_label
from pcaserve.reports.plot_data import FeatureData, PlotData

_MAX_BARS = 20
_MAX_CURVE_POINTS = 2_000
_NUMBER_FORMAT = {"format": ",.7~g"}


def build_loadings_plot(plot_data: PlotData) -> Spec:
    features = plot_data.features
    assert features
    feature_count, axes = len(features.names), range(len(plot_data.plane))
    captions = [f"Eigenvector × √eigenvalue{'' if features.is_scaled else ", in the features' units"}."]
    if (wavelengths := _parse_wavelengths(features.names)) is not None:
        panels = [
            _build_curve_panel(wavelengths, features.loadings[:, axis], plot_data.format_axis_title(axis), len(axes))
            for axis in axes
        ]
        return build_chart("Loadings", captions, {"vconcat": panels})
    if feature_count > _MAX_BARS:
        captions.append(f"For each component, up to {_MAX_BARS} of {feature_count:,}, by magnitude.")
    panels = [_build_bar_panel(features, axis, plot_data.format_axis_title(axis), len(axes)) for axis in axes]
    return build_chart("Loadings", captions, {"hconcat": panels})


def _parse_wavelengths(names: tuple[str, ...]) -> Vector | None:
    """Return `names` as numbers if they are strictly monotonic and more than `_MAX_BARS`, else None."""
    with suppress(ValueError):
        wavelengths = np.array([float(name.replace(",", ".")) for name in names])
        if len(names) > _MAX_BARS and np.isfinite(wavelengths).all() and len(set(np.sign(np.diff(wavelengths)))) == 1:
            return wavelengths
    return None


def _build_curve_panel(wavelengths: Vector, values: Vector, title: str, panel_count: int) -> Spec:
    indices = get_strided_slice(len(wavelengths), _MAX_CURVE_POINTS)
    line = build_layer(
        {"type": "line", "color": style.BLUE, "strokeWidth": 1.2},
        build_records(x=wavelengths[indices], y=values[indices]),
        x=build_field("x", title="Feature", scale={"zero": False, "nice": False}, axis=_NUMBER_FORMAT),
        y=build_field("y", title=title, axis=_NUMBER_FORMAT),
    )
    zero_line = build_layer({"type": "rule", "color": style.LIGHT_GRAY}, [{}], y={"datum": 0})
    return {"width": style.WIDTH, "height": (style.HEIGHT + 60) // panel_count - 60, "layer": [zero_line, line]}


def _build_bar_panel(features: FeatureData, axis: int, title: str, panel_count: int) -> Spec:
    values = features.loadings[:, axis]
    top_indices = np.argsort(-np.abs(values), kind="stable")[:_MAX_BARS]
    if len(values) > _MAX_BARS:
        top_indices = top_indices[values[top_indices] != 0]
    top_indices = top_indices[np.argsort(-values[top_indices], kind="stable")]
    names = [features.names[index] for index in top_indices]
    records = build_records(
        name=make_distinct_labels(names),
        loading=values[top_indices],
        color=np.where(values[top_indices] < 0, style.RED, style.BLUE),
        tooltip=[
            f"{truncate_label(name, 60)}: {value:+.3g}" for name, value in zip(names, values[top_indices], strict=True)
        ],
    )
    extent = max(float(np.abs(features.loadings).max()), 1) if features.is_scaled else float(np.abs(values).max())
    bars = build_layer(
        {"type": "bar"},
        records,
        x=build_field(
            "loading", title=title, scale={"domain": [-extent, extent]}, axis=_NUMBER_FORMAT | {"tickCount": 4}
        ),
        y=build_field("name", "nominal", sort=None, title=None, axis={"ticks": False, "labelPadding": 6, "grid": True}),
        color=build_field("color", "nominal", scale=None),
    )
    return {"width": 340 // panel_count, "height": min(34 * len(top_indices), style.HEIGHT), **bars}
