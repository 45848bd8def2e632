"""The scree plot: explained variance ratio per component, and its cumulative sum."""

import numpy as np

from pcaserve.reports.charts import style
from pcaserve.reports.charts.style import Spec, build_chart, build_field, build_layer, build_records
from pcaserve.reports.plot_data import PlotData, format_percent

_MIN_BARS, _MAX_BARS = 20, 160
_MIN_RATIO_FOR_SHARED_SCALE = 0.25


def build_scree_plot(plot_data: PlotData) -> Spec:
    component_count, all_ratios = plot_data.n_components, plot_data.variance_ratios
    bar_count = len(all_ratios) if len(all_ratios) <= 3 * _MIN_BARS else max(2 * component_count, _MIN_BARS)
    ratios = all_ratios[: min(bar_count, _MAX_BARS)]
    component_numbers, cumulative_ratios = np.arange(1, len(ratios) + 1), ratios.cumsum().clip(max=1)
    records = build_records(
        number=component_numbers,
        left=component_numbers - 0.4,
        right=component_numbers + 0.4,
        ratio=ratios,
        total=cumulative_ratios,
        color=np.where(component_numbers <= component_count, style.BLUE, style.LIGHT_GRAY),
        tooltip=[
            f"{plot_data.format_component(int(number) - 1)}, {format_percent(ratio)}, "
            f"{format_percent(cumulative_ratio)} cumulative"
            for number, ratio, cumulative_ratio in zip(component_numbers, ratios, cumulative_ratios, strict=True)
        ],
    )
    tick_step = next(tick_step for tick_step in (1, 2, 5, 10, 20) if len(ratios) <= 13 * tick_step)
    x_encoding: Spec = {
        "title": "Component",
        "scale": {"domain": [0.4, len(ratios) + 0.6], "nice": False, "zero": False},
        "axis": {"values": sorted({1, *range(tick_step, len(ratios) + 1, tick_step)}), "format": "d", "grid": False},
    }
    ratio_axis = {"format": ".1~%", "titleColor": style.BLUE, "tickCount": 5, "grid": False}
    cumulative_axis = {"format": ".0%", "titleColor": style.RED, "tickCount": 5, "grid": True, "orient": "right"}
    # On a shared scale the line starts at the top of the first bar, but small bars need a separate scale.
    ratio_scale = {"domain": [0, 1]} if ratios[0] >= _MIN_RATIO_FOR_SHARED_SCALE else {}
    bars = build_layer(
        {"type": "rect"},
        records,
        x=build_field("left", **x_encoding),
        x2={"field": "right"},
        y=build_field("ratio", title="Explained variance (bars)", scale=ratio_scale, axis=ratio_axis),
        y2={"datum": 0},
        color=build_field("color", "nominal", scale=None),
    )
    line = build_layer(
        {
            "type": "line",
            "color": style.RED,
            "strokeWidth": 1.5,
            "point": len(ratios) <= 60 and {"color": style.RED, "size": 24},
        },
        records,
        x=build_field("number", **x_encoding),
        y=build_field("total", title="Cumulative (line)", scale={"domain": [0, 1]}, axis=cumulative_axis),
    )
    body = {
        "width": style.WIDTH,
        "height": style.HEIGHT,
        "layer": [bars, line],
        "resolve": {"scale": {"y": "independent"}},
    }
    return build_chart("Scree", _build_captions(plot_data, len(ratios)), body)


def _build_captions(plot_data: PlotData, bar_count: int) -> list[str]:
    component_count, ratio_count = plot_data.n_components, len(plot_data.variance_ratios)
    subject = f"The {component_count:,} retained components (blue) explain"
    if component_count == 1:
        subject = "The retained component (blue) explains"
    space_text = "" if plot_data.is_linear else " in the kernel's feature space"
    variance_text = format_percent(plot_data.variance_ratios[:component_count].sum())
    captions = [f"{subject} {variance_text} of the variance{space_text}."]
    return captions + ([f"The first {bar_count} of {ratio_count:,} are shown."] if bar_count < ratio_count else [])
