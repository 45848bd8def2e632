"""The Prometheus metrics. No label has a value that a scoring request can choose, apart from a few series names.

Request metrics cover this server. All others are read from the database, so every replica reports the same values.
"""

import time
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from math import log2
from types import SimpleNamespace

import numpy as np
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from sqlalchemy import Connection, func, select

from pcaserve.database import Database
from pcaserve.database.globs import match_globs
from pcaserve.database.schema.monitoring import IS_FIRING, alerts, model_states
from pcaserve.database.schema.registry import models
from pcaserve.database.schema.tasks import tasks
from pcaserve.database.schema.time_series import series
from pcaserve.database.task_queue import OPEN_STATES
from pcaserve.errors import Unavailable
from pcaserve.monitoring.alert_queries import ModelGlobs
from pcaserve.monitoring.evaluation import MAX_SCORE_HOLD_SECONDS
from pcaserve.monitoring.request_metrics import DURATION_BUCKETS, RouteHistogram
from pcaserve.monitoring.rules import RULE_DEFINITIONS, SECONDS_PER_DAY
from pcaserve.monitoring.statistics import BINS_PER_DOUBLING, TrafficStatistics, load_statistics
from pcaserve.notifications.receivers.base import Receiver

# `pcaserve_alerts_active` includes an alert for this long after it resolves, so that a scrape cannot miss it.
_ALERT_HOLD_SECONDS = 60
_MAX_SERIES_PER_MODEL = 10
_RATIO_METRIC = "pcaserve_reconstruction_error_ratio"
_RATIO_BUCKETS = (0.125, 0.25, 0.5, 1, 2, 4, 16, 64, 1024)
_RATIO_BUCKET_BINS = [BINS_PER_DOUBLING * log2(ratio) for ratio in _RATIO_BUCKETS]
_RATIO_BUCKET_LABELS = [*(str(float(bound)) for bound in _RATIO_BUCKETS), "+Inf"]


def render_metrics(
    histograms: list[RouteHistogram], database: Database | None, receivers: Sequence[Receiver], globs: ModelGlobs
) -> bytes:
    """Return the text exposition. If `database` is None or unavailable, only the request metrics are included."""
    families, model_text, now = list(_collect_request_metrics(histograms)), "", time.time()
    if database:
        with suppress(Unavailable), database.read() as connection:
            families += [
                *_collect_alert_metrics(connection, globs, now),
                _collect_top_series_scores(connection, globs),
                *_collect_delivery_metrics(connection, receivers, now),
            ]
            model_text = "".join(_format_model_metrics(connection, globs, now))
    families.append(GaugeMetricFamily("pcaserve_database_up", "Whether the database is available.", bool(model_text)))
    return generate_latest(SimpleNamespace(collect=lambda: families)) + model_text.encode()


def _collect_request_metrics(histograms: list[RouteHistogram]) -> Iterator[Metric]:
    request_counts: Counter[tuple[str, str]] = Counter()
    histograms_by_route = defaultdict(list)
    for route, status, histogram in histograms:
        request_counts[route, str(status)] += int(sum(histogram[:-1]))
        histograms_by_route[route].append(histogram)
    requests = CounterMetricFamily("pcaserve_requests", "Completed requests.", labels=["route", "status"])
    for labels, request_count in sorted(request_counts.items()):
        requests.add_metric(labels, request_count)
    durations = HistogramMetricFamily("pcaserve_request_duration_seconds", "Request duration.", labels=["route"])
    bucket_labels = [*(str(float(bound)) for bound in DURATION_BUCKETS), "+Inf"]
    for route, route_histograms in sorted(histograms_by_route.items()):
        *bucket_counts, total_seconds = np.sum(route_histograms, axis=0).tolist()
        durations.add_metric([route], list(zip(bucket_labels, accumulate(bucket_counts), strict=True)), total_seconds)
    yield from (requests, durations)


def _format_model_metrics(connection: Connection, globs: ModelGlobs, now: float) -> Iterator[str]:
    """Yield the lines of the per-model metrics.

    They are formatted directly, because prometheus-client takes ten times as long for these 17 samples per model.
    A model name contains no character that needs escaping.
    """
    query = select(models.c.model, *model_states.c["totals", "max_score", "max_score_at"]).outerjoin(model_states)
    rows = connection.execute(query.where(match_globs(models.c.model, globs))).all()
    # A model without traffic reports zeros, or `rate()` would miss its first batch.
    totals = [(f'model="{name}"', load_statistics(text)) for name, text, _, _ in rows]

    yield _format_header("pcaserve_rows_total", "counter", "Monitored rows.")
    yield from (f"pcaserve_rows_total{{{label}}} {statistics.row_count}\n" for label, statistics in totals)
    yield _format_header("pcaserve_rows_flagged_total", "counter", "Rows above a limit, estimated from samples.")
    for label, statistics in totals:
        prefix = f"pcaserve_rows_flagged_total{{{label}"
        yield f'{prefix},statistic="distance"}} {statistics.distance.hits + statistics.observations.hits}\n'
        yield f'{prefix},statistic="reconstruction_error"}} {statistics.reconstruction_error.hits}\n'
    yield _format_header("pcaserve_rejected_requests_total", "counter", "Rejected scoring requests.")
    for label, statistics in totals:
        yield f"pcaserve_rejected_requests_total{{{label}}} {statistics.requests.hits}\n"
    yield _format_header(_RATIO_METRIC, "histogram", "Reconstruction error divided by its limit.")
    yield from (_format_ratio_histogram(label, statistics) for label, statistics in totals)
    yield _format_header("pcaserve_max_score", "gauge", "The highest score in the last minute, where 1 is the limit.")
    for name, _, max_score, max_score_at in rows:
        if max_score and now < max_score_at + 2 * MAX_SCORE_HOLD_SECONDS:
            yield f'pcaserve_max_score{{model="{name}"}} {max_score}\n'


def _format_header(name: str, metric_type: str, description: str) -> str:
    return f"# HELP {name} {description}\n# TYPE {name} {metric_type}\n"


def _format_ratio_histogram(label: str, statistics: TrafficStatistics) -> str:
    name, bucket_counts = _RATIO_METRIC, [0.0] * len(_RATIO_BUCKET_LABELS)
    for bin_index, row_count in statistics.error_ratio_bins.items():
        bucket_counts[bisect_left(_RATIO_BUCKET_BINS, bin_index)] += row_count
    buckets = list(zip(_RATIO_BUCKET_LABELS, accumulate(bucket_counts), strict=True))
    lines = "".join([f'{name}_bucket{{le="{bound}",{label}}} {row_count}\n' for bound, row_count in buckets])
    return f"{lines}{name}_count{{{label}}} {buckets[-1][1]}\n{name}_sum{{{label}}} {statistics.error_ratio_sum}\n"


def _collect_alert_metrics(connection: Connection, globs: ModelGlobs, now: float) -> Iterator[Metric]:
    """Yield the alert gauges, aggregated over series so that the sample count is independent of the series count."""
    is_recently_updated = alerts.c.is_published & (alerts.c.updated_at > now - _ALERT_HOLD_SECONDS)
    # Two queries, so that each uses an index. An event time is assumed to lag the clock by less than a day.
    is_recently_resolved = alerts.c.resolved_at > now - SECONDS_PER_DAY
    columns = select(*alerts.c["model", "version", "rule", "contributions", "is_published", "resolved_at", "value"])
    query = columns.where(match_globs(alerts.c.model, globs))
    rows = [
        *connection.execute(query.where(IS_FIRING)),
        *connection.execute(query.where(is_recently_resolved, is_recently_updated)),
    ]
    firing_counts: Counter[tuple[str, ...]] = Counter()
    active_counts: Counter[tuple[str, ...]] = Counter()
    top_contributions = {}
    for alert in sorted(rows, key=lambda alert: (alert.resolved_at is None, alert.value)):
        key = alert.model, str(alert.version), alert.rule
        top_contributions[key] = alert.contributions[:3]
        firing_counts[key] += alert.resolved_at is None
        # A later silence does not remove the sample, because Prometheus would report that as a resolution.
        active_counts[*key, RULE_DEFINITIONS[alert.rule].severity] += alert.is_published

    labels = ["model", "version", "rule"]
    yield _build_gauge("pcaserve_alerts_firing", "Firing alerts.", labels, (+firing_counts).items())
    description = "Alerts that have been sent, and are firing or resolved within the last minute."
    yield _build_gauge("pcaserve_alerts_active", description, [*labels, "severity"], (+active_counts).items())
    shares = [((*key, name), share) for key, entries in top_contributions.items() for name, share in entries]
    description = "The shares of the top three features or error codes of the alert with the highest value."
    yield _build_gauge("pcaserve_alert_blame", description, [*labels, "cause"], shares)


def _collect_top_series_scores(connection: Connection, globs: ModelGlobs) -> Metric:
    rank = func.row_number().over(partition_by=series.c.model, order_by=series.c.score.desc())
    conditions = series.c.score.is_not(None), ~series.c.is_stale, match_globs(series.c.model, globs)
    ranking = select(*series.c["model", "series", "score"], rank.label("rank")).where(*conditions).subquery()
    rows = connection.execute(select(ranking).where(ranking.c.rank <= _MAX_SERIES_PER_MODEL))
    scores = [((row.model, row.series), row.score) for row in rows]
    description = "The latest score of the highest-scoring series."
    return _build_gauge("pcaserve_series_score", description, ["model", "series"], scores)


def _collect_delivery_metrics(connection: Connection, receivers: Sequence[Receiver], now: float) -> Iterator[Metric]:
    is_pending = tasks.c.state.in_(OPEN_STATES)
    has_failed = (tasks.c.attempt > 1) | ((tasks.c.attempt == 1) & (tasks.c.state == "queued"))
    is_abandoned = (tasks.c.state == "failed") & (tasks.c.updated_at > now - SECONDS_PER_DAY)
    for name, description, condition in (
        ("pending", "Deliveries that are queued.", is_pending),
        ("failing", "Deliveries that have failed and will be retried.", is_pending & has_failed),
        ("abandoned", "Deliveries abandoned in the last day.", is_abandoned),
    ):
        query = select(func.count()).where(condition)
        counts = [
            ([str(receiver.label)], connection.execute(query.where(tasks.c.queue == receiver.queue)).scalar_one())
            for receiver in receivers
        ]
        yield _build_gauge(f"pcaserve_webhook_deliveries_{name}", description, ["receiver"], counts)


def _build_gauge(
    name: str, description: str, labels: list[str], samples: Iterable[tuple[Sequence[str], float]]
) -> Metric:
    gauge = GaugeMetricFamily(name, description, labels=labels)
    for label_values, value in samples:
        gauge.add_metric(label_values, value)
    return gauge
