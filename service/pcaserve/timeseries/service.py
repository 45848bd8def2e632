"""The time-series operations of one server process."""

import threading
import time
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import batched
from typing import Any

import numpy as np
from cachetools import LRUCache
from sqlalchemy import func, select

from pcaserve.database import Database
from pcaserve.database.schema.time_series import series
from pcaserve.errors import Invalid, NotFound, TooLarge
from pcaserve.model.time_series.fitting import MAX_CELLS
from pcaserve.model.time_series.rows import DEFAULT_SERIES, SeriesRows
from pcaserve.model.time_series.state import SeriesStates
from pcaserve.model.timestamps import MICROSECONDS, format_time, to_datetime
from pcaserve.monitoring import Monitor
from pcaserve.periodic import PeriodicTask
from pcaserve.registry import LoadedModel, ModelCache, RegistryReader
from pcaserve.settings import Settings
from pcaserve.tables import OutputTable, Table
from pcaserve.timeseries import queries
from pcaserve.timeseries.backtest import build_score_table
from pcaserve.timeseries.chunks import ChunkReader
from pcaserve.timeseries.history import read_normal_rows
from pcaserve.timeseries.ingestion import IngestionResult, ingest_rows
from pcaserve.timeseries.maintenance import SeriesMaintenance
from pcaserve.timeseries.records import list_contributions
from pcaserve.timeseries.schemas import TimeRange
from pcaserve.timeseries.scoring import SeriesModel
from pcaserve.timeseries.source import SourcePoller
from pcaserve.timeseries.transaction import begin_series_transaction, delete_series, lock_stream

# One request is one transaction, which blocks the model's other observations.
MAX_REQUEST_ROWS, MAX_REQUEST_CELLS = 1_000_000, 2**24
# A row from the far future would make every later row of its series late.
_MAX_FUTURE_SECONDS = 366 * 86_400
_RESET_BATCH_SIZE = 2_000
_REFIT_BYTES_PER_CELL = 256


@dataclass(frozen=True)
class ObservationResult:
    features: tuple[str, ...]
    ingestion: IngestionResult
    alert_threshold: float

    def to_fields(self, explained_count: int) -> dict[str, Any]:
        ingestion = self.ingestion
        score, explanations = self._get_column("score"), []
        if explained_count:
            rows = np.flatnonzero(score > 1)
            records = ingestion.records[ingestion.record_indices[rows]]
            contributions = list_contributions(records, self.features, explained_count)
            explanations = [
                {"row": row, "features": entry} for row, entry in zip(rows.tolist(), contributions, strict=True)
            ]
        return {
            "score": score,
            "is_anomaly": score > 1,
            "alerting": self._get_column("alerting"),
            "explanations": explanations,
            "alert_threshold": self.alert_threshold,
            "duplicate_count": ingestion.duplicate_count,
            "late_count": ingestion.late_count,
        }

    def to_output(self) -> OutputTable:
        top_feature = np.array([*self.features, None], object)[self._get_column("top_features")[:, 0]].tolist()
        return build_score_table(self._get_column("score"), self._get_column("alerting"), top_feature=top_feature)

    def _get_column(self, name: str) -> Any:
        return self.ingestion.records[name][self.ingestion.record_indices]


class TimeSeriesService:
    """The operations on observations and series, which belong to a model name and are scored by the given version."""

    def __init__(
        self, settings: Settings, database: Database, cache: ModelCache, reader: RegistryReader, monitor: Monitor
    ) -> None:
        self._settings, self._database, self._reader, self._monitor = settings, database, reader, monitor
        max_bytes = settings.cache_bytes
        self._models: LRUCache[str, SeriesModel] = LRUCache(max_bytes, lambda model: min(model.size_bytes, max_bytes))
        self._models_lock = threading.Lock()
        self._begin_transaction = partial(begin_series_transaction, database, monitor)
        self.sources = SourcePoller(settings, database, cache, self.observe_table)

    @contextmanager
    def run_background_tasks(self) -> Generator[None]:
        """Run the periodic maintenance and the Prometheus poller while the context is entered."""
        maintenance = SeriesMaintenance(self._settings, self._database, self._monitor)
        with (
            PeriodicTask("stale-series", 1, maintenance.flag_stale_series),
            PeriodicTask("observation-retention", 5, maintenance.delete_expired_observations),
            PeriodicTask("prometheus-source", 0.5, self.sources.poll_due_sources),
        ):
            yield

    def load_model(self, loaded_model: LoadedModel) -> SeriesModel:
        """Return the version with its detector, which is stored separately from the stateless parameters."""
        with self._models_lock:
            if model := self._models.get(loaded_model.version_id):
                return model
        detector = None
        if loaded_model.model.metadata.time_series:
            detector = self._reader.load_training_state(loaded_model.name, loaded_model.version).time_series
        if detector is None:
            message = f"{loaded_model.name}@{loaded_model.version} is not a time-series model."
            raise Invalid("not_time_series", message, hint="Fit it with time_column.")
        model = SeriesModel(loaded_model.model, detector)
        with self._models_lock:
            self._models[loaded_model.version_id] = model
        return model

    def observe_table(self, loaded_model: LoadedModel, table: Table) -> ObservationResult:
        """Score and store the rows of `table`, and evaluate the alert rules, in one transaction."""
        model, row_count = self.load_model(loaded_model), len(table.values)
        if row_count > (max_rows := min(MAX_REQUEST_ROWS, MAX_REQUEST_CELLS // len(model.features))):
            message = f"The request has {row_count:,} observations, and the limit for this model is {max_rows:,}."
            raise TooLarge("too_many_rows", message, hint="Several requests give the same result.")
        rows = model.reader.read_rows(table)
        _reject_future_rows(rows, table, model)
        with self._begin_transaction(loaded_model, model, rows.names) as transaction:
            ingestion = ingest_rows(transaction, rows, self._settings)
        records = ingestion.records if ingestion.is_new.all() else ingestion.records[ingestion.is_new]
        if len(records):
            self._monitor.record_observations(loaded_model, records["values"], records["score"])
        return ObservationResult(model.features, ingestion, transaction.rule_settings.threshold)

    def reset_series(self, loaded_model: LoadedModel, name: str | None) -> int:
        """Accept the current level of one series, or of all, as normal. Return the number of series."""
        model = self.load_model(loaded_model)
        with self._database.read() as connection:
            query = select(series.c.series).filter_by(model=loaded_model.name)
            names = connection.scalars(query if name is None else query.filter_by(series=name)).all()
        if name is not None and not names:
            raise _build_series_not_found_error(loaded_model.name, name)
        for batch in batched(names, _RESET_BATCH_SIZE, strict=False):
            with self._begin_transaction(loaded_model, model, list(batch)) as transaction:
                transaction.reset_series()
        return len(names)

    def delete_series(self, model: str, name: str | None) -> None:
        name = name or DEFAULT_SERIES
        with self._monitor.repository.begin_transaction() as alerts:
            if not lock_stream(alerts.connection, model) or not delete_series(alerts, model, name):
                raise _build_series_not_found_error(model, name)
        self._database.purge_deleted_data()

    def read_normal_rows(self, loaded_model: LoadedModel, time_range: TimeRange) -> SeriesRows:
        """Return the stored observations that had no open alert, with the features of `loaded_model`."""
        with self._database.read() as connection:
            series_count = connection.scalar(select(func.count()).where(series.c.model == loaded_model.name))
            reader, bounds = ChunkReader(connection, loaded_model.name), queries.get_time_bounds(time_range)
            max_cells = min(MAX_CELLS, self._settings.max_bytes_in_flight // _REFIT_BYTES_PER_CELL)
            max_rows = max(max_cells // len(loaded_model.model.features) // (series_count or 1), 1)
            return read_normal_rows(reader, loaded_model.model.features, *bounds, max_rows)


def _reject_future_rows(rows: SeriesRows, table: Table, model: SeriesModel) -> None:
    if not len(rows.timestamps) or rows.timestamps.max() <= (time.time() + _MAX_FUTURE_SECONDS) * MICROSECONDS:
        return
    row = int(rows.timestamps.argmax())
    training_end = SeriesStates(model.detector.initial_states).last_timestamp.max()
    if rows.timestamps[row] > training_end + _MAX_FUTURE_SECONDS * MICROSECONDS:
        message = f"{format_time(to_datetime(int(rows.timestamps[row])))} is more than a year in the future."
        raise Invalid("bad_timestamp", message, **table.get_location(row, model.reader.time_column))


def _build_series_not_found_error(model: str, name: str) -> NotFound:
    detail = f"the series {name!r}" if name else "a series without a name: set series"
    return NotFound("series_not_found", f"The model {model} has no observations of {detail}.")
