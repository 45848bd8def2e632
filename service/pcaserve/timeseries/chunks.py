"""Stored observations. A chunk holds consecutive records of one series, so that a batch needs few statements."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import batched, groupby
from typing import Any

import numpy as np
from sqlalchemy import Connection, Row, Select, bindparam, delete, select, update

from pcaserve.database.schema.time_series import observation_chunks as chunks
from pcaserve.database.schema.time_series import observation_streams as streams
from pcaserve.model.time_series.rows import SeriesRows
from pcaserve.timeseries.records import Records, convert_records, get_record_dtype

type AnyRow = Row[*tuple[Any, ...]]

MIN_TIMESTAMP, MAX_TIMESTAMP = -(2**62), 2**62
# The series in one IN clause.
NAME_BATCH_SIZE = 1_000
_FETCH_SIZE = 200
_UPDATE_STREAM = update(streams).filter_by(model=bindparam("model_name"))
_ADD_ROW_COUNT = _UPDATE_STREAM.values(row_count=streams.c.row_count + bindparam("increment"))


@dataclass(frozen=True)
class Chunk:
    series: str
    version: int
    reset_count: int
    features: Sequence[str]
    records: Records

    def get_records(self, features: Sequence[str]) -> Records:
        """Return the records with the columns of `features`."""
        return convert_records(self.records, self.features, features)


@dataclass(frozen=True)
class ChunkReader:
    """A reader of the chunks of one model within a transaction."""

    connection: Connection
    model: str

    def read_chunks(
        self, names: Iterable[str] | None, start: int = MIN_TIMESTAMP, end: int = MAX_TIMESTAMP, reverse: bool = False
    ) -> Iterator[Chunk]:
        """Yield the records from `start` to `end` inclusive of the named series, or of all. Each is in time order."""
        query = select(chunks).filter_by(model=self.model)
        query = query.where(chunks.c.end_timestamp >= start, chunks.c.start_timestamp <= end)
        keys = chunks.c.series, chunks.c.end_timestamp
        query = query.order_by(*(key.desc() if reverse else key for key in keys))
        if names is None:
            yield from self._decode_chunks(query, start, end)
        for batch in batched(names or (), NAME_BATCH_SIZE, strict=False):
            yield from self._decode_chunks(query.where(chunks.c.series.in_(batch)), start, end)

    def read_ranges(self, ranges: Mapping[str, tuple[int, int]]) -> Iterator[Chunk]:
        """Yield each series' records within its own range. Series with equal ranges share a query."""
        names_by_range = defaultdict(list)
        for name, time_range in ranges.items():
            names_by_range[time_range].append(name)
        for time_range, names in names_by_range.items():
            yield from self.read_chunks(names, *time_range)

    def _decode_chunks(self, query: Select[*tuple[Any, ...]], start: int, end: int) -> Iterator[Chunk]:
        feature_lists = self.connection.scalar(select(streams.c.feature_lists).filter_by(model=self.model)) or []
        with self.connection.execute(query.execution_options(yield_per=_FETCH_SIZE)) as rows:
            for row in rows:
                features = feature_lists[row.feature_list_index]
                records = np.frombuffer(row.records, get_record_dtype(len(features)))
                if row.start_timestamp < start or row.end_timestamp > end:
                    records = records[slice(*np.searchsorted(records["timestamp"], [start, end + 1]))]
                if len(records):
                    yield Chunk(row.series, row.version, row.reset_count, features, records)


def join_records(arrays: Sequence[Records], feature_count: int) -> Records:
    """Concatenate `arrays` as bytes, because `numpy.concatenate` takes 10 µs per structured array."""
    return np.frombuffer(b"".join(array.tobytes() for array in arrays), get_record_dtype(feature_count))


def join_chunks(chunks: Iterable[Chunk], features: Sequence[str]) -> Iterator[Records]:
    """Yield the concatenated records of each batch of `chunks`, with the columns of `features`."""
    for stored_features, group in groupby(chunks, lambda chunk: chunk.features):
        for batch in batched(group, _FETCH_SIZE, strict=False):
            records = join_records([chunk.records for chunk in batch], len(stored_features))
            yield convert_records(records, stored_features, features)


def build_series_rows(batches: Sequence[tuple[int, Records]], names: list[str], feature_count: int) -> SeriesRows:
    """Return the rows of `batches`, each of which pairs an index into `names` with records of that series."""
    records = join_records([records for _, records in batches], feature_count)
    codes = np.repeat(np.array([code for code, _ in batches], np.intp), [len(records) for _, records in batches])
    return SeriesRows(records["values"].copy(), records["timestamp"].copy(), codes, names)


def delete_oldest_chunks(connection: Connection, model: str, excess_count: int, stored_before: float) -> int:
    """Delete at least `excess_count` rows, and up to 10,000 chunks older than `stored_before`.
    Return the deleted row count. The caller must hold the lock on the model's stream.
    """
    query = select(chunks.c.id, chunks.c.row_count, chunks.c.stored_at).filter_by(model=model).order_by(chunks.c.id)
    deleted_count, last_id = 0, None
    with connection.execute(query.execution_options(yield_per=_FETCH_SIZE)) as rows:
        for index, (chunk_id, row_count, stored_at) in enumerate(rows):
            if deleted_count >= excess_count and (stored_at >= stored_before or index >= 10_000):
                break
            deleted_count, last_id = deleted_count + row_count, chunk_id
    if last_id is not None:
        connection.execute(delete(chunks).filter_by(model=model).where(chunks.c.id <= last_id))
        add_stored_rows(connection, model, -deleted_count)
    return deleted_count


def add_stored_rows(connection: Connection, model: str, row_count: int) -> None:
    connection.execute(_ADD_ROW_COUNT, {"model_name": model, "increment": row_count})
