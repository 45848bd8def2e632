"""Periodic work on stored series: the rule `stale_series`, and retention. Every process runs it."""

import time
from collections.abc import Callable
from functools import partial

from sqlalchemy import select, update

from pcaserve.database import Database
from pcaserve.database.schema.monitoring import model_states
from pcaserve.database.schema.time_series import observation_chunks as chunks
from pcaserve.database.schema.time_series import observation_streams as streams
from pcaserve.database.schema.time_series import series
from pcaserve.monitoring import Monitor
from pcaserve.monitoring.alert_store import AlertChange, AlertKey
from pcaserve.monitoring.measurements import Measurement
from pcaserve.monitoring.rules import SECONDS_PER_DAY, load_rules
from pcaserve.settings import Settings
from pcaserve.timeseries.chunks import delete_oldest_chunks
from pcaserve.timeseries.transaction import delete_series, lock_stream

# By default a series is stale after this many intervals without a row, and no sooner than after the minimum.
_STALE_INTERVALS, _MIN_STALE_SECONDS = 5, 60
# The series changed in one transaction, which blocks the model's observations.
_BATCH_SIZE = 500


class SeriesMaintenance:
    def __init__(
        self, settings: Settings, database: Database, monitor: Monitor, clock: Callable[[], float] = time.time
    ) -> None:
        self._settings, self._database, self._monitor, self._clock = settings, database, monitor, clock
        self._available_since = clock()

    def flag_stale_series(self) -> None:
        """Open `stale_series` for each series that has sent no new row for the rule's `after_seconds`."""
        now, stale_models = self._clock(), []
        time_query = select(series.c.received_at).where(series.c.model == streams.c.model, ~series.c.is_stale)
        oldest_received_at = time_query.order_by(series.c.received_at).limit(1).scalar_subquery()
        try:
            with self._database.read() as connection:
                query = select(streams.c.model, streams.c.interval_seconds, oldest_received_at, model_states.c.rules)
                query = query.outerjoin_from(streams, model_states, streams.c.model == model_states.c.model)
                for model, interval, received_at, rules in connection.execute(query).all():
                    if received_at and (rule := load_rules(rules).get_rule("stale_series")).enabled:
                        timeout = rule.after_seconds or max(_STALE_INTERVALS * interval, _MIN_STALE_SECONDS)
                        # No rows could arrive while this server or its database was down.
                        if now - max(received_at, self._available_since) > timeout:
                            stale_models.append((model, timeout))
        except Exception:
            self._available_since = self._clock()
            raise
        for model, timeout in stale_models:
            while self._flag_batch(model, timeout, now) == _BATCH_SIZE:
                pass

    def delete_expired_observations(self) -> None:
        """Delete the rows that were stored before the retention period, and the series without newer rows."""
        cutoff = self._clock() - self._settings.observation_retention_days * SECONDS_PER_DAY
        time_query = select(chunks.c.stored_at).where(chunks.c.model == streams.c.model).order_by(chunks.c.id).limit(1)
        is_expired = series.c.is_stale.in_((False, True)), series.c.received_at < cutoff  # both, to use the index
        has_expired_series = select(series.c.series).where(series.c.model == streams.c.model, *is_expired).exists()
        with self._database.read() as connection:
            query = select(streams.c.model).where((time_query.scalar_subquery() < cutoff) | has_expired_series)
            models = connection.scalars(query).all()
        for model in models:
            has_more = True
            while has_more:
                with self._monitor.repository.begin_transaction() as alerts:
                    lock_stream(alerts.connection, model)
                    if delete_oldest_chunks(alerts.connection, model, 0, cutoff):
                        continue
                    name_query = select(series.c.series).filter_by(model=model).where(*is_expired).limit(_BATCH_SIZE)
                    names = alerts.connection.scalars(name_query).all()
                    for name in names:
                        delete_series(alerts, model, name)
                    has_more = len(names) == _BATCH_SIZE

    def _flag_batch(self, model: str, timeout: float, now: float) -> int:
        with self._monitor.repository.begin_transaction() as alerts:
            if (stream := lock_stream(alerts.connection, model)) is None:
                return 0
            query = select(series.c.series, series.c.received_at).filter_by(model=model, is_stale=False)
            rows = alerts.connection.execute(query.where(series.c.received_at < now - timeout).limit(_BATCH_SIZE)).all()
            statement = update(series).filter_by(model=model).where(series.c.series.in_([row.series for row in rows]))
            alerts.connection.execute(statement.values(is_stale=True))
            build_key = partial(AlertKey, model, stream.version, "stale_series")
            changes = [AlertChange(build_key(row.series), Measurement(now - row.received_at, timeout)) for row in rows]
            alerts.apply_changes(changes)
            return len(rows)
