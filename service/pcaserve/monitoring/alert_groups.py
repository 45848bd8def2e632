"""Combines the alert events of each model and rule into rate-limited messages.

An incident is opened by a group's first firing alert, and resolved with its last one.
"""

import uuid
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, func, select, update

from pcaserve.database import Database
from pcaserve.database.schema.monitoring import IS_FIRING, AlertRow, alert_groups, alerts
from pcaserve.monitoring.messages import build_firing_message, build_resolved_message
from pcaserve.monitoring.upsert import build_insert
from pcaserve.notifications.outbox import Outbox

# A message waits until the group has had no event for the debounce time, but no longer than the maximum.
_DEBOUNCE_SECONDS = 3
_MAX_DEBOUNCE_SECONDS = 30
# In each interval, a group sends at most one update, and opens at most `_MAX_INCIDENTS_PER_INTERVAL` incidents.
_RATE_INTERVAL_SECONDS = 300
_MAX_INCIDENTS_PER_INTERVAL = 3

_IS_PENDING = alerts.c.pending_since.is_not(None)
_IS_PUBLISHED_AND_FIRING = IS_FIRING & alerts.c.is_published


class _GroupState(NamedTuple):
    incident_key: str | None = None
    opened_at: Sequence[float] = ()
    sent_at: float = 0.0


def enqueue_group_messages(database: Database, outbox: Outbox, now: float) -> None:
    """Enqueue a message for each group that has pending events and is due. Otherwise, write nothing."""
    event_times = func.min(alerts.c.pending_since), func.max(alerts.c.pending_since)
    query = select(alerts.c.model, alerts.c.rule, *event_times).where(_IS_PENDING).group_by(*alerts.c["model", "rule"])
    with database.read() as connection:
        due_groups = [
            {"model": model, "rule": rule}
            for model, rule, first_at, last_at in connection.execute(query).all()
            if now >= min(last_at + _DEBOUNCE_SECONDS, first_at + _MAX_DEBOUNCE_SECONDS)
            and not _is_rate_limited(connection, {"model": model, "rule": rule}, now)
        ]
    for group in due_groups:
        with database.write() as connection:
            _lock_group(connection, group)
            if not _is_rate_limited(connection, group, now):
                _enqueue_messages(connection, outbox, group, now)


def _read_state(connection: Connection, group: dict[str, str]) -> _GroupState:
    query = select(*alert_groups.c[_GroupState._fields]).filter_by(**group)
    return _GroupState(*connection.execute(query).first() or ())


def _lock_group(connection: Connection, group: dict[str, str]) -> None:
    statement = build_insert(connection, alert_groups).values(opened_at=[], sent_at=0, **group)
    connection.execute(statement.on_conflict_do_update(index_elements=alert_groups.primary_key, set_=group))


def _is_rate_limited(connection: Connection, group: dict[str, str], now: float) -> bool:
    """Return whether the rate limit delays the next message of `group`. A resolution is never delayed."""
    state, interval_start = _read_state(connection, group), now - _RATE_INTERVAL_SECONDS
    if not state.incident_key:
        return sum(opened_at > interval_start for opened_at in state.opened_at) >= _MAX_INCIDENTS_PER_INTERVAL
    firing_query = select(alerts.c.id).filter_by(**group).where(_IS_PUBLISHED_AND_FIRING).limit(1)
    return state.sent_at > interval_start and connection.scalar(firing_query) is not None


def _enqueue_messages(connection: Connection, outbox: Outbox, group: dict[str, str], now: float) -> None:
    # Rows locked by another transaction stay pending, which avoids a deadlock.
    pending_ids = select(alerts.c.id).filter_by(**group).where(_IS_PENDING).with_for_update(skip_locked=True)
    statement = update(alerts).where(alerts.c.id.in_(pending_ids)).values(pending_since=None).returning(alerts)
    changed_alerts: Sequence[AlertRow] = connection.execute(statement).all()
    firing_alerts = connection.execute(select(alerts).filter_by(**group).where(_IS_PUBLISHED_AND_FIRING)).all()
    incident_key, opened_at, sent_at = _read_state(connection, group)
    # An alert that resolved before its message was due is still reported, if it opens an incident.
    reportable_alerts = [
        alert for alert in changed_alerts if not alert.silenced and not (incident_key and alert.resolved_at)
    ]
    if reportable_alerts:
        is_update, sent_at = incident_key is not None, now
        incident_key = incident_key or uuid.uuid4().hex
        opened_at = opened_at if is_update else [*opened_at, now][-_MAX_INCIDENTS_PER_INTERVAL:]
        included_alerts = [alert for alert in firing_alerts if not alert.silenced] or reportable_alerts
        message = build_firing_message(included_alerts, incident_key, outbox.public_url, is_update)
        outbox.enqueue_message(connection, message)
    if incident_key and changed_alerts and not firing_alerts:
        last_alert = max(changed_alerts, key=lambda alert: alert.resolved_at)
        outbox.enqueue_message(connection, build_resolved_message(last_alert, incident_key, outbox.public_url))
        incident_key = None
    state = _GroupState(incident_key, opened_at, sent_at)
    connection.execute(update(alert_groups).filter_by(**group).values(state._asdict()))
