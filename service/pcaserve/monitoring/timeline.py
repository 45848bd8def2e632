"""The score, and the observed and expected values of the top features, around one alert."""

from bisect import bisect_right

import msgspec
from sqlalchemy import Connection, select

from pcaserve.database.schema.monitoring import AlertRow, alert_points
from pcaserve.monitoring.alert_queries import build_alert
from pcaserve.monitoring.measurements import Contribution, Measurement
from pcaserve.monitoring.schemas import AlertDetail, FeatureTimeline, Timeline
from pcaserve.monitoring.traffic import read_periods, select_span
from pcaserve.monitoring.version_state import SPAN_RETENTION

_MARGIN_PERIODS = 30


def read_alert_detail(connection: Connection, row: AlertRow, now: float) -> AlertDetail:
    """Return the alert with its stored points, and the version's maximum score in the periods before and after."""
    alert = build_alert(row)
    query = select(alert_points.c.timestamp, alert_points.c.measurement).filter_by(alert_id=alert.id)
    points = [
        (timestamp, msgspec.json.decode(text, type=Measurement))
        for timestamp, text in connection.execute(query.order_by(alert_points.c.timestamp, alert_points.c.id))
    ]
    period_scores = [] if alert.is_series_alert else _read_period_scores(connection, row, now)
    entries: list[tuple[float, float | None, dict[str, Contribution]]] = []
    for timestamp, measurement in points:
        # The feature rules have no score of their own, so they show that of the enclosing period.
        index = bisect_right(period_scores, timestamp, key=lambda period: period[0])
        score = measurement.score or (period_scores[index - 1][1] if index else None)
        entries.append((timestamp, score, {entry.name: entry for entry in measurement.contributions}))
    first_at, last_at = (points[0][0], points[-1][0]) if points else (now, 0)
    entries += [(start, score, {}) for start, score in period_scores if not first_at <= start <= last_at]
    entries.sort(key=lambda entry: entry[0])

    features = []
    for feature in alert.top_features:
        values = [contributions.get(feature.name, Contribution(feature.name, 0)) for _, _, contributions in entries]
        observed, expected = [value.observed for value in values], [value.expected for value in values]
        features.append(FeatureTimeline(name=feature.name, observed=observed, expected=expected))
    timestamps, scores = [entry[0] for entry in entries], [entry[1] for entry in entries]
    timeline = Timeline.model_validate({"timestamps": timestamps, "score": scores, "features": features})
    peak_measurement = max((measurement for _, measurement in points), key=lambda point: point.score or 0, default=None)
    return AlertDetail(**dict(alert), row_id=peak_measurement.row_id if peak_measurement else None, timeline=timeline)


def _read_period_scores(connection: Connection, alert: AlertRow, now: float) -> list[tuple[float, float]]:
    """Return the start and the maximum score of the periods near the alert, at the finest step still retained."""
    span = select_span(now - alert.started_at)
    margin = _MARGIN_PERIODS * SPAN_RETENTION[span].step_seconds
    return [
        (start, statistics.max_score)
        for start, statistics in read_periods(connection, alert.model, alert.version, span, now).items()
        if statistics.max_score and alert.started_at - margin <= start <= (alert.resolved_at or now) + margin
    ]
