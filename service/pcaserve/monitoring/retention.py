"""Deletes expired periods, alerts, silences and deliveries."""

from sqlalchemy import ColumnElement, Table, delete, select, tuple_

from pcaserve.database import Database
from pcaserve.database.schema.monitoring import alert_groups, alerts, periods, silences
from pcaserve.database.schema.tasks import tasks
from pcaserve.monitoring.rules import SECONDS_PER_DAY
from pcaserve.monitoring.version_state import SPAN_RETENTION
from pcaserve.notifications.outbox import IS_DELIVERY

_ALERT_RETENTION_SECONDS = 366 * SECONDS_PER_DAY
# Longer than the retry timeout, so an open delivery of this age belongs to a receiver that is no longer configured.
_DELIVERY_RETENTION_SECONDS = 7 * SECONDS_PER_DAY
_BATCH_SIZE = 5_000


def delete_expired_records(database: Database, now: float) -> None:
    for step_seconds, retention_seconds in SPAN_RETENTION.values():
        period_cutoff = int(now) - retention_seconds - step_seconds
        _delete_expired_rows(database, periods, (periods.c.step == step_seconds) & (periods.c.start < period_cutoff))
    alert_cutoff, delivery_cutoff = now - _ALERT_RETENTION_SECONDS, now - _DELIVERY_RETENTION_SECONDS
    # `resolved_at` may be an old event time, so the alert must also have been unchanged for the retention time.
    is_unchanged = alerts.c.updated_at.is_(None) | (alerts.c.updated_at < alert_cutoff)
    _delete_expired_rows(database, alerts, (alerts.c.resolved_at < alert_cutoff) & is_unchanged)
    _delete_expired_rows(database, silences, silences.c.ends_at < alert_cutoff)
    _delete_expired_rows(database, tasks, IS_DELIVERY & (tasks.c.updated_at < delivery_cutoff))
    is_closed = alert_groups.c.incident_key.is_(None)
    _delete_expired_rows(database, alert_groups, is_closed & (alert_groups.c.sent_at < delivery_cutoff))


def _delete_expired_rows(database: Database, table: Table, is_expired: ColumnElement[bool]) -> None:
    expired_keys = select(*table.primary_key).where(is_expired)
    # Read first, so that no write lock is taken if nothing has expired.
    with database.read() as connection:
        has_more = connection.execute(expired_keys.limit(1)).first() is not None
    while has_more:
        batch = expired_keys.limit(_BATCH_SIZE).with_for_update(skip_locked=True)
        with database.write() as connection:
            deleted_count = connection.execute(delete(table).where(tuple_(*table.primary_key).in_(batch))).rowcount
        has_more = deleted_count == _BATCH_SIZE
