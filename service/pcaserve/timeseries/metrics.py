"""How well the alerts of a backtest match its labels."""

import numpy as np

from pcaserve.model.time_series.seasonality import WEEK_SECONDS
from pcaserve.model.time_series.segments import Segments
from pcaserve.pca.core.arrays import Indices, Mask, Vector
from pcaserve.timeseries.schemas import BacktestMetrics

# An alert that opens within this many rows of an incident detects it.
_TOLERANCE_ROWS = 5


def find_runs(flags: Mask, segments: Segments) -> tuple[Indices, Indices]:
    """Return the first and the last row of each run of true `flags` within a series."""
    follows_true, precedes_true = segments.lag_rows(flags, False), np.roll(flags, -1)
    precedes_true[segments.last_rows] = False
    return np.flatnonzero(flags & ~follows_true), np.flatnonzero(flags & ~precedes_true)


def compute_metrics(
    labels: Mask, score: Vector, alerting: Mask, segments: Segments, seconds: Vector | None, interval_seconds: float
) -> BacktestMetrics:
    """Compare `alerting` with `labels`, both sorted by series and time. Without `seconds`, time metrics are None."""
    starts, ends = find_runs(labels, segments)
    openings = find_runs(alerting, segments)[0]
    series_indices = segments.row_segments[starts]
    first_rows = np.maximum(starts - _TOLERANCE_ROWS, segments.starts[series_indices])
    last_rows = np.minimum(ends + _TOLERANCE_ROWS, segments.last_rows[series_indices])
    first_openings = np.searchsorted(openings, first_rows)
    is_detected = np.searchsorted(openings, last_rows, side="right") > first_openings
    # An opening is a false alert if every incident that has started by then has also ended.
    is_false_alert = np.searchsorted(first_rows, openings, side="right") == np.searchsorted(last_rows, openings)
    false_alert_count, detected_count = int(is_false_alert.sum()), int(is_detected.sum())

    false_rate = median_delay = None
    if seconds is not None:
        # Time without rows is not counted: no alert could have opened in it.
        false_rate = false_alert_count * WEEK_SECONDS / (len(labels) * interval_seconds)
        if detected_count:
            delays = seconds[openings[first_openings[is_detected]]] - seconds[starts[is_detected]]
            median_delay = float(np.median(np.maximum(delays, 0)))
    return BacktestMetrics(
        incident_count=len(starts),
        detected_count=detected_count,
        false_alert_count=false_alert_count,
        false_alerts_per_week=false_rate,
        firing_share=float(alerting[~labels].mean()) if not labels.all() else 0.0,
        median_delay_seconds=median_delay,
        roc_auc=compute_roc_auc(labels, score),
        event_f1=2 * detected_count / max(detected_count + false_alert_count + len(starts), 1),
    )


def compute_roc_auc(labels: Mask, score: Vector) -> float | None:
    """Return the probability that a positive row scores above a negative one. NaN scores are ignored."""
    has_score = ~np.isnan(score)
    positives, negatives = score[labels & has_score], np.sort(score[~labels & has_score])
    if not len(positives) or not len(negatives):
        return None
    ranks = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
    return float(ranks.mean() / (2 * len(negatives)))
