"""The data of a backtest's timeline plot."""

import numpy as np

from pcaserve.errors import NotFound
from pcaserve.model.time_series.segments import Segments
from pcaserve.pca.core.arrays import Mask
from pcaserve.reports.plot_data import Timeline
from pcaserve.timeseries.backtest import BacktestResult
from pcaserve.timeseries.metrics import find_runs

_MAX_POINTS = 2_000


def build_timeline(result: BacktestResult, series: str | None) -> Timeline:
    """Return the timeline of one series, or of all. Each point is the maximum of the rows in its interval."""
    summary, is_shown = result.summary, np.ones(len(result.score), bool)
    if series is not None:
        is_shown = np.zeros_like(is_shown) if result.series is None else result.series == series
        if not is_shown.any():
            raise NotFound("series_not_found", f"The table has no rows of the series {series!r}.")
    positions = np.arange(len(is_shown), dtype=float) if result.seconds is None else result.seconds
    rows = np.flatnonzero(is_shown)
    rows = rows[np.argsort(positions[rows], kind="stable")]
    x = positions[rows]
    buckets = Segments.from_sorted_codes(((x - x[0]) * (_MAX_POINTS - 1) / (np.ptp(x) or 1)).astype(np.intp))

    def find_intervals(flags: Mask) -> list[tuple[float, float]]:
        one_segment = Segments.from_sorted_codes(np.zeros_like(buckets.starts))
        starts, ends = find_runs(np.logical_or.reduceat(flags[rows], buckets.starts), one_segment)
        return list(zip(x[buckets.starts[starts]].tolist(), x[buckets.last_rows[ends]].tolist(), strict=True))

    return Timeline(
        title=f"Backtest of {summary.model}@{summary.version}" + (f", {series}" if series else ""),
        x=x[buckets.starts],
        is_time=result.seconds is not None,
        score=np.fmax.reduceat(result.score[rows], buckets.starts),
        threshold=summary.alert_threshold,
        alerts=find_intervals(result.alerting),
        incidents=[] if result.labels is None else find_intervals(result.labels),
        summary=summary.model_dump(mode="json"),
    )
