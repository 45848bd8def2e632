"""Rebuilds the state of series for another version, by scoring their stored observations again."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter

import numpy as np

from pcaserve.cancellation import cancellation_event
from pcaserve.memory_budget import memory_account
from pcaserve.model.time_series.state import SeriesStates
from pcaserve.pca.core.arrays import Vector
from pcaserve.timeseries.alert_rules import AlertState, RuleSettings
from pcaserve.timeseries.chunks import MAX_TIMESTAMP, MIN_TIMESTAMP, AnyRow, ChunkReader, build_series_rows
from pcaserve.timeseries.records import Records
from pcaserve.timeseries.scoring import AlertEvent, SeriesGroup, SeriesModel, score_series

_BATCH_CELLS = 2**20


@dataclass(frozen=True)
class ReplayedSeries:
    # The `row_count` and `reset_count` of the stored series, which tell whether it has changed since the replay.
    revision: tuple[int, int]
    detector_state: Vector
    alert_state: AlertState
    open_alert_events: list[AlertEvent]


def get_revision(series_row: AnyRow) -> tuple[int, int]:
    return series_row.row_count, series_row.reset_count


def replay_series(
    reader: ChunkReader, model: SeriesModel, series_rows: Sequence[AnyRow], settings: RuleSettings
) -> dict[str, ReplayedSeries]:
    """Score the stored rows that follow each series' training rows in `model`, or its last reset if that is later."""
    group = SeriesGroup.from_training(model.detector, [row.series for row in series_rows])
    ranges = {}
    for index, row in enumerate(series_rows):
        start = int(np.nan_to_num(group.states.last_timestamp[index], nan=MIN_TIMESTAMP)) + 1
        if row.reset_timestamp is not None and row.reset_timestamp >= start - 1:
            start = row.reset_timestamp
            SeriesStates(group.states.matrix[index : index + 1]).clear_level()
        ranges[row.series] = start, MAX_TIMESTAMP

    indices = {name: index for index, name in enumerate(group.names)}
    open_events: dict[int, list[AlertEvent]] = defaultdict(list)
    pending_chunks: list[tuple[int, Records]] = []

    def score_pending_chunks() -> None:
        pending_chunks.sort(key=itemgetter(0))
        # Each batch is freed before the next, so the batches must not accumulate in the request's memory budget.
        # A replay is not cancelled, because the client's retry would have to restart it.
        with memory_account.set(None), cancellation_event.set(None):
            rows = build_series_rows(pending_chunks, group.names, len(model.features))
            events = score_series(model, rows, group, settings, keep_values=False)[1]
        for event in events:
            series_events = open_events[event.series_index]
            series_events.append(event)
            if event.resolution:
                series_events[:] = [entry for entry in series_events if entry.rule != event.rule]
        pending_chunks.clear()

    cell_count = 0
    for chunk in reader.read_ranges(ranges):
        pending_chunks.append((indices[chunk.series], chunk.get_records(model.features)))
        if (cell_count := cell_count + len(chunk.records) * len(model.features)) >= _BATCH_CELLS:
            score_pending_chunks()
            cell_count = 0
    score_pending_chunks()
    revisions, events = map(get_revision, series_rows), (open_events[index] for index in indices.values())
    replays = map(ReplayedSeries, revisions, group.states.matrix, group.alert_states, events, strict=True)
    return dict(zip(group.names, replays, strict=True))
