"""Opens, updates and resolves alerts. Each event enters the outbox in the transaction that changes the alert."""

import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from copy import copy
from functools import cache, partial
from itertools import batched, product
from types import SimpleNamespace
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, bindparam, insert, select, true, update

from pcaserve.database.schema.monitoring import IS_FIRING, AlertRow, alert_points, alerts, model_states
from pcaserve.logs import log_event
from pcaserve.monitoring.alert_queries import build_alert
from pcaserve.monitoring.measurements import Measurement
from pcaserve.monitoring.rules import RuleName, Rules, load_rules
from pcaserve.monitoring.schemas import ResolutionReason
from pcaserve.monitoring.silences import build_silence_condition, read_active_matchers
from pcaserve.monitoring.statistics import encode_json
from pcaserve.notifications.outbox import Outbox

_UPDATE_SCORE_RATIO = 10
# Hysteresis: a new top feature must exceed the previous one by this ratio, which prevents repeated events.
_UPDATE_SHARE_RATIO = 1.25
# The minimum interval between timeline points, as a fraction of the alert's age: about 400 points in the first day.
_POINT_INTERVAL_RATIO = 0.02
_SERIES_BATCH_SIZE = 1_000

# Built once, because building a statement takes longer than running it.
_SELECT_RULES = select(model_states.c.rules).filter_by(model=bindparam("model"))
_LOCK_FIRING = select(alerts).where(IS_FIRING).order_by(alerts.c.id).with_for_update(key_share=True)
_LOCK_BY_SERIES = _LOCK_FIRING.filter_by(model=bindparam("model"), rule=bindparam("rule")).where(
    alerts.c.series.in_(bindparam("series", expanding=True))
)
_INSERT_ALERTS = insert(alerts).returning(alerts.c.id, sort_by_parameter_order=True)
_UPDATE_ALERTS = update(alerts).filter_by(id=bindparam("alert_id"))
_INSERT_POINTS = insert(alert_points)
_COLUMNS = alerts.c.keys()

type _Identity = tuple[str, RuleName, int | str]


class AlertKey(NamedTuple):
    """The identity of a firing alert. That of a series alert, whose `series` is not None, excludes `version`."""

    model: str
    version: int
    rule: RuleName
    series: str | None = None

    @property
    def identity(self) -> _Identity:
        return self.model, self.rule, self.version if self.series is None else self.series


class AlertChange(NamedTuple):
    key: AlertKey
    result: Measurement | ResolutionReason  # opens or updates the alert, or resolves it if it is firing
    timestamp: float | None = None  # the event time in epoch seconds, which defaults to the current time


class _AlertRecord(SimpleNamespace):
    """A mutable row of `alerts`. Its `id` is None until it is inserted."""

    def _asdict(self) -> dict[str, Any]:
        return vars(self)


class AlertStore:
    """Alert operations in one write transaction. The caller must hold a lock that covers the keys it changes.

    Each operation locks its alerts, changes them in memory and writes them in bulk.
    """

    def __init__(self, connection: Connection, outbox: Outbox, clock: Callable[[], float]) -> None:
        self.connection = connection
        self._outbox = outbox
        self._clock = clock
        self._log_entries: list[tuple[str, Any]] = []
        self._points: list[tuple[Any, float, Measurement]] = []
        self._events: list[tuple[Any, str, float, Any]] = []  # the alert, the event type, its time and a snapshot

    def get_rules(self, model: str) -> Rules:
        return load_rules(self.connection.scalar(_SELECT_RULES, {"model": model}))

    def fire_alert(self, key: AlertKey, measurement: Measurement, timestamp: float | None = None) -> None:
        self.apply_changes([AlertChange(key, measurement, timestamp)])

    def resolve_alert(self, key: AlertKey, reason: ResolutionReason, timestamp: float | None = None) -> None:
        self.apply_changes([AlertChange(key, reason, timestamp)])

    def apply_changes(self, changes: Sequence[AlertChange]) -> None:
        """Apply `changes` in order. An alert's `value` and `peak_score` keep their maximum."""
        now, firing_alerts = self._clock(), self._lock_alerts([change.key for change in changes])
        changed_alerts, read_matchers = {}, cache(partial(read_active_matchers, self.connection, now=now))
        for key, result, timestamp in changes:
            timestamp, alert = now if timestamp is None else float(timestamp), firing_alerts.get(key.identity)
            if isinstance(result, Measurement):
                if alert is None:
                    is_silenced = not read_matchers(key.model).isdisjoint(product((key.rule, None), (key.series, None)))
                    alert = firing_alerts[key.identity] = _create_record(key, timestamp, is_silenced)
                alert.version = key.version
                self._record_measurement(alert, result, timestamp, now)
            elif alert:
                self._record_resolution(firing_alerts.pop(key.identity), result, timestamp, now)
            changed_alerts[id(alert)] = alert
        self._write_alerts(list(filter(None, changed_alerts.values())))

    def resolve_model_alerts(
        self, model: str, rules: Collection[RuleName], reason: ResolutionReason, series: str | None = None
    ) -> None:
        """Resolve a model's alerts of the given rules, in every series unless `series` is given."""
        is_in_series = true() if series is None else alerts.c.is_series_alert & (alerts.c.series == series)
        self.resolve_matching_alerts(alerts.c.model == model, alerts.c.rule.in_(rules), is_in_series, reason=reason)

    def resolve_matching_alerts(self, *conditions: ColumnElement[bool], reason: ResolutionReason) -> None:
        now, records = self._clock(), self._read_records(_LOCK_FIRING.where(*conditions))
        for alert in records:
            self._record_resolution(alert, reason, now, now)
        self._write_alerts(records)

    def set_version(self, model: str, version: int) -> None:
        """Assign a model's firing series alerts to another version."""
        statement = update(alerts).where(IS_FIRING, alerts.c.model == model, alerts.c.is_series_alert)
        self.connection.execute(statement.values(version=version))

    def acknowledge_alert(self, alert_id: int, actor: str | None, comment: str | None) -> AlertRow:
        values = {"acknowledged_at": self._clock(), "acknowledged_by": actor, "acknowledgement_comment": comment}
        alert = self.connection.execute(_UPDATE_ALERTS.returning(alerts), values | {"alert_id": alert_id}).one()
        self._log_entries.append(("acknowledged", alert))
        return alert

    def apply_silences(self) -> None:
        """Update `silenced` on the firing alerts, and publish those whose silence has ended."""
        now = self._clock()
        # Rows locked by another transaction are deferred to the next evaluation, which avoids a deadlock.
        query = _LOCK_FIRING.where(match_outdated_silence(now)).with_for_update(key_share=True, skip_locked=True)
        records = self._read_records(query)
        if any(alert.is_published for alert in records):
            self._outbox.enqueue_silence_change(self.connection)
        for alert in records:
            alert.silenced = not alert.silenced
            if not alert.silenced:
                self._record_event(alert, now)
        self._write_alerts(records)

    def log_changes(self) -> None:
        """Log the state changes. Call this after the commit."""
        for change, alert in self._log_entries:
            fields = {name: getattr(alert, name) for name in ("id", "model", "version", "rule", "value", "reason")}
            log_event(f"alert_{change}", "warning" if change == "firing" else "info", **fields)

    def _read_records(self, query: Select[*tuple[Any, ...]], **parameters: Any) -> list[Any]:
        rows = self.connection.execute(query, parameters)
        return [_AlertRecord(zip(_COLUMNS, row, strict=True)) for row in rows]

    def _lock_alerts(self, keys: Sequence[AlertKey]) -> dict[_Identity, Any]:
        """Return the firing alerts that have the model, rule and series of any of `keys`, by identity."""
        names_by_rule, records = defaultdict(set), {}
        for key in keys:
            names_by_rule[key.model, key.rule].add(key.series or "")
        for (model, rule), names in names_by_rule.items():
            for batch in batched(sorted(names), _SERIES_BATCH_SIZE, strict=False):
                for alert in self._read_records(_LOCK_BY_SERIES, model=model, rule=rule, series=batch):
                    records[model, rule, alert.series if alert.is_series_alert else alert.version] = alert
        return records

    def _record_measurement(self, alert: Any, measurement: Measurement, timestamp: float, now: float) -> None:
        is_new, score = alert.value is None, measurement.score and _clip_infinite_value(measurement.score)
        if is_new_peak := (score or 0) > (alert.peak_score or 0):
            alert.peak_score = score
        if is_new or measurement.value >= alert.value:
            alert.value, alert.threshold = map(_clip_infinite_value, (measurement.value, measurement.threshold))
        alert.contributions = [[entry.name, round(float(entry.share), 4)] for entry in measurement.contributions]
        alert.updated_at, has_event = now, not alert.silenced and (is_new or _is_significant_change(alert))
        point_interval = max(1, _POINT_INTERVAL_RATIO * (timestamp - alert.started_at))
        is_point_due = is_new or timestamp >= (alert.last_point_at or 0) + point_interval
        if is_point_due or has_event or (is_new_peak and measurement.row_id is not None):
            self._points.append((alert, timestamp, measurement))
            alert.last_point_at = timestamp
        if is_new:
            self._log_entries.append(("firing", alert))
        if has_event:
            self._record_event(alert, timestamp)

    def _record_resolution(self, alert: Any, reason: ResolutionReason, timestamp: float, now: float) -> None:
        alert.resolved_at, alert.reason, alert.updated_at = max(alert.started_at, timestamp), reason, now
        self._log_entries.append(("resolved", alert))
        # Even under a silence, the resolution of a published alert is published.
        if alert.is_published:
            self._record_event(alert, alert.resolved_at)

    def _record_event(self, alert: Any, timestamp: float) -> None:
        change = "resolved" if alert.reason else "updated" if alert.is_published else "firing"
        alert.is_published, alert.published_score = True, alert.peak_score
        alert.published_feature = alert.contributions[0][0] if alert.contributions else None
        alert.pending_since = self._clock() if self._outbox.message_receivers else None
        if self._outbox.event_receivers:
            self._events.append((alert, f"alert.{change}", timestamp, copy(alert)))

    def _write_alerts(self, records: Sequence[Any]) -> None:
        """Write `records`, and the points and events that have been recorded for them."""
        # Updates come first, because a resolution frees the alert's entry in the unique index of firing alerts.
        if rows := [_get_values(alert) | {"alert_id": alert.id} for alert in records if alert.id]:
            self.connection.execute(_UPDATE_ALERTS, rows)
        if new_alerts := [alert for alert in records if not alert.id]:
            alert_ids = self.connection.scalars(_INSERT_ALERTS, list(map(_get_values, new_alerts)))
            for alert, alert_id in zip(new_alerts, alert_ids, strict=True):
                alert.id = alert_id
        if rows := [
            {
                "alert_id": alert.id,
                "model": alert.model,
                "timestamp": timestamp,
                "measurement": encode_json(measurement),
            }
            for alert, timestamp, measurement in self._points
        ]:
            self.connection.execute(_INSERT_POINTS, rows)
        if any(snapshot.silenced for *_, snapshot in self._events):
            self._outbox.enqueue_silence_change(self.connection)  # first, or a receiver would suppress the resolution
        events = []
        for alert, event_type, timestamp, snapshot in self._events:
            snapshot.id = alert.id
            events.append((event_type, timestamp, build_alert(snapshot).model_dump(mode="json")))
        self._outbox.enqueue_events(self.connection, events)
        self._points, self._events = [], []


def _create_record(key: AlertKey, started_at: float, is_silenced: bool) -> Any:
    flags = {"silenced": is_silenced, "is_published": False, "is_series_alert": key.series is not None}
    values = key._asdict() | {"series": key.series or "", "started_at": started_at}
    return _AlertRecord(dict.fromkeys(_COLUMNS) | values | flags)


def _get_values(alert: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(alert).items() if name != "id"}


def match_outdated_silence(now: float) -> ColumnElement[bool]:
    """Select the firing alerts whose silence has started or ended since they were last written."""
    is_silenced = build_silence_condition(alerts.c.model, alerts.c.rule, alerts.c.series, now)
    return IS_FIRING & (alerts.c.silenced != is_silenced)


def _is_significant_change(alert: AlertRow) -> bool:
    """Return whether the peak score has increased tenfold, or the top feature has changed, since the last event."""
    peak_score, contributions = alert.peak_score, alert.contributions
    if peak_score and peak_score >= _UPDATE_SCORE_RATIO * (alert.published_score or 0):
        return True
    if not contributions:
        return False
    top_feature, top_share = contributions[0]
    previous_share = dict(contributions).get(alert.published_feature, 0)
    is_within_hysteresis = previous_share < top_share < _UPDATE_SHARE_RATIO * previous_share
    return top_feature != alert.published_feature and not is_within_hysteresis


def _clip_infinite_value(value: float) -> float:
    return min(sys.float_info.max, float(value))
