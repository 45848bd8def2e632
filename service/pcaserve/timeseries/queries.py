"""Reads series and their stored observations."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Generator, Sequence
from contextlib import closing
from itertools import islice
from math import isfinite
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from sqlalchemy import ColumnElement, Connection, and_, case, func, select

from pcaserve.database import Database
from pcaserve.database.pagination import Page
from pcaserve.database.schema.time_series import observation_streams as streams
from pcaserve.database.schema.time_series import series
from pcaserve.errors import Invalid
from pcaserve.model.time_series.rows import DEFAULT_SERIES
from pcaserve.model.timestamps import MICROSECONDS, from_datetime, to_datetime
from pcaserve.monitoring.schemas import Alert, FeatureTimeline, Timeline
from pcaserve.timeseries.chunks import MAX_TIMESTAMP, MIN_TIMESTAMP, Chunk, ChunkReader, join_chunks, join_records
from pcaserve.timeseries.records import Records, create_records
from pcaserve.timeseries.schemas import Observation, ObservationFilter, Series, SeriesFilter, TimeRange

# The rows that a timeline includes before and after its alert, and its maximum point count.
_WINDOW_MARGIN_ROWS = 120
_MAX_WINDOW_POINTS = 500

_STATE = case((and_(series.c.is_stale, series.c.state != "alerting"), "stale"), else_=series.c.state).label("state")


def get_time_bounds(time_range: TimeRange) -> tuple[int, int]:
    start, end = time_range.start, time_range.end
    return from_datetime(start) if start else MIN_TIMESTAMP, from_datetime(end) if end else MAX_TIMESTAMP


def list_series(database: Database, model: str, request: SeriesFilter) -> Page[Series]:
    columns = series.c
    rank: ColumnElement[float] = -func.coalesce(columns.score, 0.0)
    is_by_score, is_ascending = request.sort == "score", request.order == "asc"
    query = select(*columns["series", "last_timestamp", "score", "row_count", "top_feature"]).filter_by(model=model)
    query = query.add_columns(_STATE, rank.label("rank"))
    if request.state:
        query = query.where(_STATE.in_([request.state]))
    if request.cursor is not None:
        last_name, last_rank = _decode_cursor(request.cursor)
        is_after_cursor = columns.series > last_name if is_ascending else columns.series < last_name
        if is_by_score:
            is_later_rank = rank > last_rank if is_ascending else rank < last_rank
            is_after_cursor = is_later_rank | ((rank == last_rank) & is_after_cursor)
        query = query.where(is_after_cursor)
    keys = [rank, columns.series] if is_by_score else [columns.series]
    query = query.order_by(*(key if is_ascending else key.desc() for key in keys)).limit(request.limit + 1)
    with database.read() as connection:
        rows = connection.execute(query).all()
    items = [
        Series(**row._asdict() | {"series": row.series or None, "last_timestamp": to_datetime(row.last_timestamp)})
        for row in rows[: request.limit]
    ]
    return Page(items=items, next=_encode_cursor(rows[-2].series, rows[-2].rank) if rows[request.limit :] else None)


def list_observations(database: Database, model: str, request: ObservationFilter) -> Page[Observation]:
    """Return a page of observations, sorted by series and time."""
    step = 1 if request.order == "asc" else -1
    with database.read() as connection, closing(_read_chunks_after_cursor(connection, model, request)) as chunks:
        observations = (_build_observation(chunk, record) for chunk in chunks for record in chunk.records[::step])
        items = list(islice(observations, request.limit + 1))
    if len(items) <= request.limit:
        return Page(items=items, next=None)
    return Page(items=items[:-1], next=_encode_cursor(items[-2].series or "", from_datetime(items[-2].timestamp)))


def read_alert_timeline(database: Database, alert: Alert) -> Timeline | None:
    """Return the score and the top features' values around a series alert, or None if no rows are stored."""
    names = [feature.name for feature in alert.top_features]
    with database.read() as connection:
        records = _read_peak_records(connection, alert, names)
    if not len(records):
        return None
    columns = zip(names, records["values"].T, records["expected"].T, strict=True)
    return Timeline(
        timestamps=list(map(to_datetime, records["timestamp"].tolist())),
        score=_replace_nan(records["score"]),
        features=[
            FeatureTimeline(name=name, observed=_replace_nan(values), expected=_replace_nan(expected_values))
            for name, values, expected_values in columns
        ],
    )


def _read_peak_records(connection: Connection, alert: Alert, features: Sequence[str]) -> Records:
    """Return the highest-scoring record in each of at most `_MAX_WINDOW_POINTS` intervals around `alert`."""
    model, name = alert.model, alert.series or DEFAULT_SERIES
    interval_seconds = connection.scalar(select(streams.c.interval_seconds).filter_by(model=model)) or 0
    margin = int(_WINDOW_MARGIN_ROWS * interval_seconds * MICROSECONDS)
    last_timestamp = connection.scalar(select(series.c.last_timestamp).filter_by(model=model, series=name)) or 0
    # `stale_series` and resets use the server's clock, which may be later than every row.
    start = min(from_datetime(alert.started_at), last_timestamp) - margin
    end = min(from_datetime(alert.resolved_at) + margin, last_timestamp) if alert.resolved_at else last_timestamp
    bucket_duration, peaks = max((end - start) // _MAX_WINDOW_POINTS + 1, 1), create_records(0, len(features))
    for records in join_chunks(ChunkReader(connection, model).read_chunks([name], start, end), features):
        peaks = join_records([peaks, records], len(features))
        order = np.argsort(-peaks["score"], kind="stable")
        peaks = peaks[order[np.unique((peaks["timestamp"][order] - start) // bucket_duration, return_index=True)[1]]]
    return peaks


def _read_chunks_after_cursor(connection: Connection, model: str, request: ObservationFilter) -> Generator[Chunk]:
    reader, is_reversed = ChunkReader(connection, model), request.order == "desc"
    start, end = get_time_bounds(request)
    names = select(series.c.series).filter_by(model=model, **request.model_dump(include={"series"}, exclude_none=True))
    if request.cursor is not None:
        last_name, sort_value = _decode_cursor(request.cursor)
        timestamp = int(np.clip(sort_value, MIN_TIMESTAMP, MAX_TIMESTAMP))
        bounds = (start, min(end, timestamp - 1)) if is_reversed else (max(start, timestamp + 1), end)
        if request.series in (None, last_name):
            yield from reader.read_chunks([last_name], *bounds, reverse=is_reversed)
        names = names.where(series.c.series < last_name if is_reversed else series.c.series > last_name)
    names = names.where(series.c.last_timestamp >= start)
    with connection.execute(names.order_by(series.c.series.desc() if is_reversed else series.c.series)) as rows:
        yield from reader.read_chunks(rows.scalars(), start, end, reverse=is_reversed)


def _build_observation(chunk: Chunk, record: Any) -> Observation:
    timestamp, score, values, expected_values, _, _, is_alerting, _ = record.item()
    return Observation(
        series=chunk.series or None,
        timestamp=to_datetime(timestamp),
        version=chunk.version,
        score=score if isfinite(score) else None,
        is_anomaly=score > 1,
        alerting=is_alerting,
        values=dict(zip(chunk.features, _replace_nan(values), strict=True)),
        expected=dict(zip(chunk.features, _replace_nan(expected_values), strict=True)),
    )


def _replace_nan(values: NDArray[Any]) -> list[Any]:
    return [value if isfinite(value) else None for value in values.tolist()]


def _encode_cursor(name: str, sort_value: float) -> str:
    return urlsafe_b64encode(msgspec.json.encode((name, float(sort_value)))).decode()


def _decode_cursor(cursor: str) -> tuple[str, float]:
    try:
        name, sort_value = msgspec.json.decode(urlsafe_b64decode(cursor), type=tuple[str, float])
    except ValueError, msgspec.DecodeError:
        name, sort_value = "\0", 0
    if "\0" in name:
        raise Invalid("invalid_cursor", f"cursor={cursor[:80]!r} is not the `next` of a page of this listing.")
    return name, sort_value
