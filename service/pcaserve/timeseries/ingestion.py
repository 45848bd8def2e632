"""Accepts observations: classifies each row as new, duplicate or late, and scores and stores the new ones."""

from dataclasses import dataclass

import numpy as np

from pcaserve.memory_budget import reserve_memory
from pcaserve.model.time_series.rows import SeriesRows
from pcaserve.pca.core.arrays import Indices, Mask
from pcaserve.settings import Settings
from pcaserve.timeseries.chunks import MIN_TIMESTAMP
from pcaserve.timeseries.records import Records, create_records, get_record_dtype
from pcaserve.timeseries.scoring import score_series
from pcaserve.timeseries.transaction import SeriesTransaction


@dataclass(frozen=True)
class IngestionResult:
    records: Records  # of the distinct rows. A duplicate has its stored record, and a late row has no score
    record_indices: Indices  # for each row sent
    is_new: Mask  # for each record
    late_count: int

    @property
    def duplicate_count(self) -> int:
        return len(self.record_indices) - int(self.is_new.sum()) - self.late_count


def ingest_rows(transaction: SeriesTransaction, input_rows: SeriesRows, settings: Settings) -> IngestionResult:
    """Score and store the new `input_rows`, which may be in any order. `transaction` must lock their series."""
    feature_count = input_rows.values.shape[1]
    reserve_memory(len(input_rows.values) * (3 * get_record_dtype(feature_count).itemsize))
    rows, _, record_indices = input_rows.sort_distinct_rows()
    last_timestamps = [row.last_timestamp if row else MIN_TIMESTAMP for row in transaction.stored_rows]
    is_new = rows.timestamps > np.array(last_timestamps, np.int64)[rows.codes]
    if is_new.all():
        return IngestionResult(_store_new_rows(transaction, rows, settings), record_indices, is_new, 0)

    records, is_late = _find_stored_records(transaction, rows, ~is_new)
    records[is_new] = _store_new_rows(transaction, rows.take_rows(is_new), settings)
    return IngestionResult(records, record_indices, is_new, int(is_late[record_indices].sum()))


def _store_new_rows(transaction: SeriesTransaction, rows: SeriesRows, settings: Settings) -> Records:
    records, events = score_series(transaction.model, rows, transaction.group, transaction.rule_settings)
    if len(records):
        segments = rows.segments
        transaction.save_rows(records, segments, rows.codes[segments.starts], events, settings)
    return records


def _find_stored_records(transaction: SeriesTransaction, rows: SeriesRows, is_old: Mask) -> tuple[Records, Mask]:
    """Return records with the stored result of each row of `is_old`, and a mask of the late rows, which have none."""
    features, timestamps, is_late = transaction.model.features, rows.timestamps, is_old.copy()
    records = create_records(len(timestamps), len(features))
    records["alerting"] = np.array([state.is_anomalous for state in transaction.group.alert_states])[rows.codes]
    # The old rows of a series precede its new ones.
    starts, old_counts = rows.segments.starts, np.add.reduceat(is_old, rows.segments.starts, dtype=np.intp)
    bounds = zip(starts.tolist(), (starts + old_counts).tolist(), strict=True)
    slices = {rows.names[rows.codes[start]]: slice(start, stop) for start, stop in bounds if stop > start}
    ranges = {name: (int(timestamps[span.start]), int(timestamps[span.stop - 1])) for name, span in slices.items()}
    for chunk in transaction.reader.read_ranges(ranges):
        segment, stored_records = slices[chunk.series], chunk.get_records(features)
        # `read_ranges` returns no record after the segment's last row, so every index is within the segment.
        indices = segment.start + np.searchsorted(timestamps[segment], stored_records["timestamp"])
        is_match = timestamps[indices] == stored_records["timestamp"]
        records[indices[is_match]], is_late[indices[is_match]] = stored_records[is_match], False
    return records, is_late
