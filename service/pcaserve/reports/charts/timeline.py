"""The timeline of a backtest: score, threshold, alerts and labelled incidents."""

import numpy as np

from pcaserve.reports.charts.style import BLUE, GRAY, RED, Spec, build_chart, build_field, build_layer, build_records
from pcaserve.reports.labels import truncate_label
from pcaserve.reports.plot_data import Interval, Timeline

_WIDTH, _HEIGHT = 760, 280
_MIN_SCORE = 0.01  # the lower bound of the logarithmic axis
_INCIDENT_COLOR = "#009e73"
_STRIP_HEIGHT = 10  # pixels


def build_timeline_plot(timeline: Timeline) -> Spec:
    # Vega's temporal scales take epoch milliseconds.
    x_scale = 1_000 if timeline.is_time else 1
    x_encoding = build_field(
        "x", "temporal", title="Time (UTC)", scale={"type": "utc"}, axis={"grid": False, "tickCount": 8}
    )
    if not timeline.is_time:
        x_encoding = build_field("x", title="Row", scale={"nice": False}, axis={"grid": False})
    y_encoding = build_field(
        "y", title="Anomaly score", scale={"type": "log"}, axis={"format": ",.3~g", "tickCount": 4}
    )
    scores = np.where(np.isnan(timeline.score), None, timeline.score.clip(min=_MIN_SCORE))  # type: ignore[call-overload]

    def build_interval_layer(intervals: list[Interval], color: str, **style: float) -> Spec:
        records = [{"x": start * x_scale, "x2": end * x_scale} for start, end in intervals]
        # The stroke keeps an interval visible when it is narrower than a pixel.
        mark = {"type": "rect", "color": color, "stroke": color, "strokeWidth": 1.5, **style}
        return build_layer(mark, records, x=x_encoding, x2={"field": "x2"})

    line_mark = {"type": "line", "color": BLUE, "strokeWidth": 1}
    threshold_mark = {"type": "rule", "color": GRAY, "strokeDash": [5, 4]}
    layers = [
        build_interval_layer(timeline.alerts, RED, opacity=0.3),
        build_interval_layer(timeline.incidents, _INCIDENT_COLOR, y=0, y2=_STRIP_HEIGHT),
        build_layer(line_mark, build_records(x=timeline.x * x_scale, y=scores), x=x_encoding, y=y_encoding),
        build_layer(threshold_mark, [{"y": timeline.threshold or 1}], y=y_encoding),
    ]
    captions = [
        f"Dashed line: the {f'alert threshold ({timeline.threshold:.3g})' if timeline.threshold else 'limit'}.",
        f"Orange: alerts ({len(timeline.alerts):,})." if timeline.alerts else "No alert opened.",
        f"Green, at the top: labelled incidents ({len(timeline.incidents):,})." if timeline.incidents else "",
    ]
    body = {"width": _WIDTH, "height": _HEIGHT, "layer": layers, "usermeta": timeline.summary}
    return build_chart(truncate_label(timeline.title, 90), captions, body)
