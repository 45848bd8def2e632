"""A version's traffic over time, from its stored periods."""

from typing import Any

from sqlalchemy import Connection, select

from pcaserve.database.schema.monitoring import periods, version_states
from pcaserve.database.schema.registry import versions
from pcaserve.monitoring.rules import ALPHA
from pcaserve.monitoring.schemas import Period, Traffic, TrafficSpan
from pcaserve.monitoring.statistics import TrafficStatistics, load_statistics
from pcaserve.monitoring.version_state import SPAN_RETENTION, load_version_state
from pcaserve.registry import LoadedModel

_QUANTILES = {"p50": 0.5, "p90": 0.9, "p99": 0.99}


def read_traffic(connection: Connection, loaded_model: LoadedModel, span: TrafficSpan | None, now: float) -> Traffic:
    """Summarize a version's traffic. `span` defaults to the shortest one that covers the version's lifetime."""
    name, version = loaded_model.name, loaded_model.version
    if span is None:
        created_at = connection.scalar(select(versions.c.created_at).filter_by(model=name, version=version))
        span = select_span(now - (created_at or now))
    statistics_by_start = read_periods(connection, name, version, span, now)
    limits = loaded_model.model.compute_limits(ALPHA)
    error_limit = limits["reconstruction_error"]
    items = [Period(start=start, **_build_summary(entry, error_limit)) for start, entry in statistics_by_start.items()]
    return Traffic(
        **_build_summary(sum(statistics_by_start.values(), TrafficStatistics()), error_limit),
        model=name,
        version=version,
        span=span,
        step_seconds=SPAN_RETENTION[span].step_seconds,
        alpha=ALPHA,
        limits=limits,
        items=items,
    )


def select_span(age_seconds: float) -> TrafficSpan:
    """Return the shortest span whose periods are retained for `age_seconds`, or the longest span."""
    spans = (span for span, retention in SPAN_RETENTION.items() if age_seconds <= retention.retention_seconds)
    return next(spans, "month")


def read_periods(
    connection: Connection, name: str, version: int, span: TrafficSpan, now: float
) -> dict[int, TrafficStatistics]:
    """Return the statistics of the periods in `span`, including the open one, by start time, oldest first."""
    step, retention_seconds = SPAN_RETENTION[span]
    query = select(periods.c.start, periods.c.statistics).filter_by(model=name, version=version, step=step)
    statistics_by_start = {
        start: load_statistics(text) for start, text in connection.execute(query.order_by(periods.c.start))
    }
    state = load_version_state(connection.scalar(select(version_states.c.state).filter_by(model=name, version=version)))
    if open_period := state.periods.get(step):
        statistics_by_start[open_period.start] = open_period.statistics
    return {start: entry for start, entry in statistics_by_start.items() if start + step > now - retention_seconds}


def _build_summary(statistics: TrafficStatistics, error_limit: float) -> dict[str, Any]:
    """Return the fields of a `TrafficSummary`."""
    scores, errors = statistics.distance + statistics.observations, statistics.reconstruction_error
    contributions = (statistics.distance + errors).get_top_contributions()
    quantiles = errors.total and {
        name: error_limit * statistics.estimate_ratio_quantile(probability) for name, probability in _QUANTILES.items()
    }
    return {
        "requests": statistics.requests.total,
        "rejected_requests": round(statistics.requests.hits),
        "rows": statistics.row_count,
        "share_flagged": scores.hit_ratio if scores.total else None,
        "share_over_error_limit": errors.hit_ratio if errors.total else None,
        "reconstruction_error": quantiles or None,
        "max_score": statistics.max_score or None,
        "top_features": [{"name": name, "share": share} for name, share in contributions],
    }
