"""The locked state of some series of one model: loading it, and writing it back with rows and alerts."""

import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import batched
from math import isnan
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np
from sqlalchemy import Connection, bindparam, delete, func, insert, select, update

from pcaserve.cancellation import raise_if_cancelled
from pcaserve.database import Database
from pcaserve.database.schema.registry import models
from pcaserve.database.schema.time_series import observation_chunks as chunks
from pcaserve.database.schema.time_series import observation_streams as streams
from pcaserve.database.schema.time_series import series
from pcaserve.errors import TooLarge
from pcaserve.model.time_series.detector import LEARNING_ROWS
from pcaserve.model.time_series.segments import Segments
from pcaserve.model.timestamps import MICROSECONDS
from pcaserve.monitoring import Monitor
from pcaserve.monitoring.alert_store import AlertChange, AlertKey, AlertStore
from pcaserve.monitoring.measurements import Contribution, Measurement
from pcaserve.monitoring.rules import RULE_DEFINITIONS, RuleName
from pcaserve.pca.core.arrays import Indices
from pcaserve.registry import LoadedModel
from pcaserve.registry.aliases import build_model_not_found_error
from pcaserve.settings import Settings
from pcaserve.timeseries.alert_rules import AlertState, RuleSettings
from pcaserve.timeseries.catch_up import ReplayedSeries, get_revision, replay_series
from pcaserve.timeseries.chunks import NAME_BATCH_SIZE, AnyRow, ChunkReader, add_stored_rows, delete_oldest_chunks
from pcaserve.timeseries.records import Records
from pcaserve.timeseries.scoring import AlertEvent, SeriesGroup, SeriesModel

_CHUNK_BYTES = 2**18
_CATCH_UP_ROWS = 500_000
# Built once, because building a statement takes longer than running it.
_LOCK_STREAM = select(streams).filter_by(model=bindparam("model_name")).with_for_update(key_share=True)
_SELECT_SERIES = select(series).filter_by(model=bindparam("model_name")).where(series.c.series.in_(bindparam("names")))
_UPDATE_SERIES = update(series).filter_by(model=bindparam("model_name"), series=bindparam("name"))
_INSERT_CHUNKS = insert(chunks)
_decode_alert_state = msgspec.json.Decoder(AlertState).decode


def lock_stream(connection: Connection, model: str) -> AnyRow | None:
    """Lock and return the model's stream, which serializes all changes to its series."""
    return connection.execute(_LOCK_STREAM, {"model_name": model}).first()


def delete_series(alerts: AlertStore, model: str, name: str) -> bool:
    """Delete a series with its rows, and resolve its alerts. Return whether it existed. The stream must be locked."""
    connection = alerts.connection
    row_count = connection.scalar(select(func.sum(chunks.c.row_count)).filter_by(model=model, series=name))
    add_stored_rows(connection, model, -int(row_count or 0))
    if was_deleted := connection.execute(delete(series).filter_by(model=model, series=name)).rowcount > 0:
        alerts.resolve_model_alerts(model, rules=list(RULE_DEFINITIONS), reason="series_deleted", series=name)
    return was_deleted


class SeriesTransaction:
    """The locked state of the series in `names`, which also index `group` and `stored_rows` (None for a new series)."""

    def __init__(self, alerts: AlertStore, loaded_model: LoadedModel, model: SeriesModel, names: list[str]) -> None:
        self.alerts, self.connection, self.loaded_model, self.model = alerts, alerts.connection, loaded_model, model
        self.reader = ChunkReader(self.connection, loaded_model.name)
        self.stream = lock_stream(self.connection, loaded_model.name) or self._create_stream()
        self.rule_settings = RuleSettings.from_rules(alerts.get_rules(loaded_model.name), model.detector)
        rows = {
            row.series: row
            for batch in batched(names, NAME_BATCH_SIZE, strict=False)
            for row in self.connection.execute(_SELECT_SERIES, {"model_name": loaded_model.name, "names": batch})
        }
        self.stored_rows = [rows.get(name) for name in names]
        self.group = SeriesGroup.from_training(model.detector, names)

    def find_outdated_series(self) -> dict[int, AnyRow]:
        """Return the stored rows, by index, of the series whose state belongs to another version."""
        version_id = self.loaded_model.version_id
        return {index: row for index, row in enumerate(self.stored_rows) if row and row.version_id != version_id}

    def load_states(self, prior_replays: Mapping[str, ReplayedSeries] = frozendict()) -> None:
        """Load the stored states into `group`. Replay and save the outdated series, reusing `prior_replays`."""
        matrix, alert_states = self.group.states.matrix, self.group.alert_states
        outdated_rows = self.find_outdated_series()
        for index, series_row in enumerate(self.stored_rows):
            if series_row:
                alert_states[index] = _decode_alert_state(series_row.alert_state)
            if series_row and index not in outdated_rows:
                self.group.states.mutable_columns[index] = np.frombuffer(series_row.detector_state, "<f8")
        if not outdated_rows:
            return
        revisions = {name: replay.revision for name, replay in prior_replays.items()}
        changed_rows = [row for row in outdated_rows.values() if revisions.get(row.series) != get_revision(row)]
        replays = {**prior_replays, **replay_series(self.reader, self.model, changed_rows, self.rule_settings)}
        changes = []
        for index, series_row in outdated_rows.items():
            replay = replays[series_row.series]
            replay.alert_state.add_open_alerts(alert_states[index])
            matrix[index], alert_states[index] = replay.detector_state, replay.alert_state
            changes += [self._build_change(index, event) for event in replay.open_alert_events]
        self.alerts.apply_changes(changes)
        states = zip(outdated_rows.values(), self._encode_states(np.array(list(outdated_rows))), strict=True)
        self._update_series([values | {"name": row.series} for row, values in states])

    def save_rows(
        self, records: Records, segments: Segments, indices: Indices, events: Sequence[AlertEvent], settings: Settings
    ) -> None:
        """Store `records`, whose segments belong to the series at `indices`, with their states and alert events."""
        now, last_records = time.time(), records[segments.last_rows]
        feature_names, inserts, updates, changes = (*self.model.features, None), [], [], []
        timestamps, scores = last_records["timestamp"].tolist(), last_records["score"].tolist()
        top_features, lengths = last_records["top_features"][:, 0].tolist(), segments.lengths.tolist()
        columns = indices.tolist(), self._encode_states(indices), lengths, timestamps, scores, top_features
        for index, values, length, timestamp, score, top_feature in zip(*columns, strict=True):
            stored_row, name = self.stored_rows[index], self.group.names[index]
            values |= {
                "last_timestamp": timestamp,
                "received_at": now,
                "row_count": length + (stored_row.row_count if stored_row else 0),
                "score": None if isnan(score) else score,
                "top_feature": feature_names[top_feature],
                "is_stale": False,
            }
            if stored_row is None:
                inserts.append(values | {"model": self.loaded_model.name, "series": name, "reset_count": 0})
                continue
            updates.append(values | {"name": name})
            if stored_row.is_stale:
                changes.append(AlertChange(self._get_alert_key("stale_series", index), "recovered"))
        self._insert_series(inserts, settings.max_series)
        self._update_series(updates)
        self._insert_chunks(records, segments, indices, now, settings.max_stored_observations)
        self.alerts.apply_changes(changes + [self._build_change(event.series_index, event) for event in events])

    def reset_series(self) -> None:
        """Accept the current level of every series, all of which are stored, and resolve their alerts."""
        detector, group, changes = self.model.detector, self.group, []
        detector.reset_states(group.states, detector.get_profile_indices(group.names))
        for index, state in enumerate(group.alert_states):
            changes += [AlertChange(self._get_alert_key(rule, index), "reset") for rule in state.list_open_rules()]
            if state.stuck_features:
                group.states.run_length[index, np.isin(self.model.features, state.stuck_features)] = -np.inf
            group.alert_states[index] = AlertState()
        self.alerts.apply_changes(changes)
        updates = [
            values | {"name": row.series, "reset_count": row.reset_count + 1, "reset_timestamp": row.last_timestamp}
            for row, values in zip(self.stored_rows, self._encode_states(np.arange(len(group.names))), strict=True)
            if row
        ]
        self._update_series([values | {"score": 0.0, "top_feature": None} for values in updates])

    def _create_stream(self) -> AnyRow:
        name = self.loaded_model.name
        # Locking the model orders this against its deletion, and against another replica's first observations.
        if not self.connection.scalar(select(models.c.model).filter_by(model=name).with_for_update(key_share=True)):
            raise build_model_not_found_error(name)
        if stream := lock_stream(self.connection, name):
            return stream
        values = {"model": name, "version": 0, "interval_seconds": 0, "feature_lists": [], "row_count": 0}
        return self.connection.execute(insert(streams).values(values).returning(streams)).one()

    def _encode_states(self, indices: Indices) -> Iterator[dict[str, Any]]:
        states = self.group.states
        is_learning = (states.mean_count.max(axis=1) < LEARNING_ROWS).tolist()
        for index in indices.tolist():
            alert_state = self.group.alert_states[index]
            status = "shifted" if alert_state.is_shifted else "learning" if is_learning[index] else "normal"
            yield {
                "version_id": self.loaded_model.version_id,
                "state": "alerting" if alert_state.is_anomalous else status,
                "alert_state": msgspec.json.encode(alert_state).decode(),
                "detector_state": states.mutable_columns[index].astype("<f8", copy=False).tobytes(),
            }

    def _insert_series(self, rows: list[dict[str, Any]], max_series: int) -> None:
        if not rows:
            return
        stored_count = self.connection.scalar(select(func.count()).where(series.c.model == self.loaded_model.name))
        if (series_count := len(rows) + (stored_count or 0)) > max_series:
            raise TooLarge(
                "too_many_series",
                f"The model would have {series_count:,} series, and the limit is {max_series:,} (PCASERVE_MAX_SERIES).",
                hint="Check that series_column identifies a host or device, or delete the series that have ended.",
            )
        self.connection.execute(insert(series), rows)

    def _update_series(self, rows: list[dict[str, Any]]) -> None:
        if rows:
            self.connection.execute(_UPDATE_SERIES, [row | {"model_name": self.loaded_model.name} for row in rows])

    def _insert_chunks(self, records: Records, segments: Segments, indices: Indices, now: float, max_rows: int) -> None:
        name, version = self.loaded_model.name, self.loaded_model.version
        common_values = {"model": name, "stored_at": now, "version": version}
        common_values["feature_list_index"] = self._register_version()
        # Retention deletes whole chunks, so a chunk must be a small fraction of `max_rows`.
        rows_per_chunk = max(min(_CHUNK_BYTES // records.itemsize, max_rows // 100), 1)
        timestamps, row_bytes, rows = records["timestamp"], records.view(np.uint8).reshape(len(records), -1), []
        for index, segment in zip(indices.tolist(), segments.slices, strict=True):
            stored_row = self.stored_rows[index]
            for start in range(segment.start, segment.stop, rows_per_chunk):
                stop = min(start + rows_per_chunk, segment.stop)
                chunk = {
                    "series": self.group.names[index],
                    "start_timestamp": int(timestamps[start]),
                    "end_timestamp": int(timestamps[stop - 1]),
                    "row_count": stop - start,
                    "reset_count": stored_row.reset_count if stored_row else 0,
                    "records": row_bytes[start:stop].tobytes(),
                }
                rows.append(common_values | chunk)
        # Retention deletes by id, and must take the oldest rows of every series rather than all the rows of one.
        rows.sort(key=itemgetter("end_timestamp"))
        self.connection.execute(_INSERT_CHUNKS, rows)
        add_stored_rows(self.connection, name, len(records))
        if (excess_count := self.stream.row_count + len(records) - max_rows) > 0:
            delete_oldest_chunks(self.connection, name, excess_count, stored_before=0)

    def _register_version(self) -> int:
        """Make the version the stream's current one. Return the index of its features in `feature_lists`."""
        name, version = self.loaded_model.name, self.loaded_model.version
        features, feature_lists = list(self.model.features), list(self.stream.feature_lists)
        if self.stream.version != version or features not in feature_lists:
            feature_lists += [] if features in feature_lists else [features]
            statement = update(streams).filter_by(model=name).values(version=version, feature_lists=feature_lists)
            self.connection.execute(statement.values(interval_seconds=self.model.detector.interval_seconds))
            self.alerts.set_version(name, version)
        return feature_lists.index(features)

    def _build_change(self, index: int, event: AlertEvent) -> AlertChange:
        contributions = [Contribution(**entry) for entry in event.contributions]
        result = event.resolution or Measurement(event.value, event.threshold, event.score, contributions)
        return AlertChange(self._get_alert_key(event.rule, index), result, event.timestamp / MICROSECONDS)

    def _get_alert_key(self, rule: RuleName, index: int) -> AlertKey:
        return AlertKey(self.loaded_model.name, self.loaded_model.version, rule, self.group.names[index])


@contextmanager
def begin_series_transaction(
    database: Database, monitor: Monitor, loaded_model: LoadedModel, model: SeriesModel, names: list[str]
) -> Generator[SeriesTransaction]:
    """Lock the series in `names`, and update their states to the version `loaded_model`."""
    with monitor.repository.begin_transaction() as alert_store:
        transaction = SeriesTransaction(alert_store, loaded_model, model, names)
        if not (outdated_rows := list(transaction.find_outdated_series().values())):
            transaction.load_states()
            yield transaction
            return
    # A replay can be slow, so it runs without the lock, and in groups that are committed one by one, so that a client
    # that times out and retries makes progress.
    group_size = max(_CATCH_UP_ROWS // max(row.row_count for row in outdated_rows), 1)
    for batch in batched(outdated_rows, group_size, strict=False):
        raise_if_cancelled()
        with database.read() as connection:
            replays = replay_series(ChunkReader(connection, loaded_model.name), model, batch, transaction.rule_settings)
        with monitor.repository.begin_transaction() as alert_store:
            SeriesTransaction(alert_store, loaded_model, model, list(replays)).load_states(replays)
    with monitor.repository.begin_transaction() as alert_store:
        transaction = SeriesTransaction(alert_store, loaded_model, model, names)
        transaction.load_states()
        yield transaction
