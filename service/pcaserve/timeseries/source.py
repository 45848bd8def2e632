"""Polls the Prometheus queries of a model's fit into its observations."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from sqlalchemy import Connection, delete, insert, select, update

from pcaserve.database import Database
from pcaserve.database.schema.registry import models
from pcaserve.database.schema.time_series import prometheus_sources as sources
from pcaserve.errors import Conflict, PcaserveError
from pcaserve.logs import log_event
from pcaserve.model.time_series_schemas import PrometheusQuery, TimeSeriesSummary, parse_time
from pcaserve.model.timestamps import MICROSECONDS, to_datetime
from pcaserve.monitoring.rules import SECONDS_PER_DAY
from pcaserve.registry import LoadedModel, ModelCache
from pcaserve.registry.aliases import build_model_not_found_error
from pcaserve.registry.references import DEFAULT_ALIAS, Reference
from pcaserve.settings import Settings
from pcaserve.tables import Table
from pcaserve.timeseries.history import build_table
from pcaserve.timeseries.prometheus import PrometheusClient, get_prometheus_url
from pcaserve.timeseries.schemas import Source

# A source that is enabled starts at the end of the training rows, but no earlier than this.
_MAX_INITIAL_LAG_SECONDS = 3_600
# A step is read after one more step, or this long, so that the scrapes up to it have been stored.
_MAX_READ_DELAY_SECONDS = 15
# Renewed after each window. A poll that outlasts it is repeated by another process, whose rows are duplicates.
_LEASE_SECONDS = 30
_MAX_RETRY_SECONDS = 15
# One model's catch-up yields to the other models after this long.
_MAX_POLL_SECONDS = 10


@dataclass(frozen=True)
class SourcePoller:
    """The poller of one process. A conditional update of `due_at` assigns each poll to exactly one process."""

    _settings: Settings
    _database: Database
    _cache: ModelCache
    _store_observations: Callable[[LoadedModel, Table], object]

    def get_source(self, name: str) -> Source:
        query = _find_query(self._load_default_version(name))
        with self._database.read() as connection:
            row = connection.execute(select(sources).filter_by(model=name)).first()
        return Source(
            enabled=row is not None,
            queries=query.queries if query else {},
            series_label=query.series_label if query else None,
            step_seconds=query.step_seconds if query else None,
            polled_until=row and to_datetime(row.polled_until),
            last_error=row and row.last_error,
        )

    def set_source_enabled(self, name: str, is_enabled: bool) -> None:
        loaded_model = self._load_default_version(name) if is_enabled else None
        with self._database.write() as connection:
            if not connection.scalar(select(models.c.model).filter_by(model=name).with_for_update(key_share=True)):
                raise build_model_not_found_error(name)
            if loaded_model:
                self._insert_source(connection, loaded_model)
            else:
                connection.execute(delete(sources).filter_by(model=name))

    def poll_due_sources(self) -> None:
        with self._database.read() as connection:
            due_sources = connection.execute(select(sources).where(sources.c.due_at <= time.time())).all()
        for source in due_sources:
            if lease := self._reschedule_poll(source.model, source.due_at, _LEASE_SECONDS):
                self._poll_source(source.model, lease, source.polled_until, source.last_error)

    def _insert_source(self, connection: Connection, loaded_model: LoadedModel) -> None:
        get_prometheus_url(self._settings)
        summary = _get_query(loaded_model)[1]
        if not connection.scalar(select(sources.c.model).filter_by(model=loaded_model.name)):
            now = time.time()
            start = min(max(parse_time(summary.end, now), now - _MAX_INITIAL_LAG_SECONDS), now)
            values = {"model": loaded_model.name, "due_at": now, "polled_until": round(start * MICROSECONDS)}
            connection.execute(insert(sources).values(values))

    def _poll_source(self, name: str, lease: float, polled_until: int, last_error: str | None) -> None:
        now, retry_seconds = time.time(), float(_MAX_RETRY_SECONDS)
        try:
            loaded_model = self._load_default_version(name)
            query, summary = _get_query(loaded_model)
            retry_seconds = min(query.step_seconds, _MAX_RETRY_SECONDS)
            readable_until = now - min(query.step_seconds, _MAX_READ_DELAY_SECONDS)
            retention_start = now - self._settings.observation_retention_days * SECONDS_PER_DAY
            start, end = max(polled_until + 1, int(retention_start * MICROSECONDS)), int(readable_until * MICROSECONDS)
            delay = query.step_seconds - readable_until % query.step_seconds
            for rows, window_end in PrometheusClient(self._settings, query).read_windows(start, end):
                if len(rows.values):
                    table = build_table(rows, list(query.queries), summary.time_column, summary.series_column)
                    self._store_observations(loaded_model, table)
                if not (new_lease := self._reschedule_poll(name, lease, _LEASE_SECONDS, polled_until=window_end)):
                    return
                lease = new_lease
                if time.time() > now + _MAX_POLL_SECONDS:
                    delay = 0
                    break
        except PcaserveError as error:
            if not last_error:
                log_event("source_poll_failed", "warning", model=name, code=error.code)
            self._reschedule_poll(name, lease, retry_seconds, last_error=error.detail)
        else:
            if last_error:
                log_event("source_poll_recovered", model=name)
            self._reschedule_poll(name, lease, now + delay - time.time(), last_error=None)

    def _reschedule_poll(self, name: str, expected_due_at: float, delay: float, **values: object) -> float | None:
        """Set `due_at` and return it, unless another process has changed it or the source has been disabled."""
        due_at = time.time() + delay
        statement = update(sources).filter_by(model=name, due_at=expected_due_at).values(due_at=due_at, **values)
        with self._database.write() as connection:
            return due_at if connection.execute(statement).rowcount else None

    def _load_default_version(self, name: str) -> LoadedModel:
        return self._cache.get_model(Reference(name, DEFAULT_ALIAS))


def _find_query(loaded_model: LoadedModel) -> PrometheusQuery | None:
    options = loaded_model.model.metadata.options.get("prometheus")
    return PrometheusQuery.model_validate(options) if options else None


def _get_query(loaded_model: LoadedModel) -> tuple[PrometheusQuery, TimeSeriesSummary]:
    query, summary = _find_query(loaded_model), loaded_model.model.metadata.time_series
    if query is None or summary is None:
        message = f"{loaded_model.name}@{loaded_model.version} was not fitted from Prometheus, so it has no queries."
        raise Conflict("no_prometheus_queries", message)
    return query, summary
