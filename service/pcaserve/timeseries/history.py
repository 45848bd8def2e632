"""The training table of a refit: the stored observations without the periods that had an alert."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

import numpy as np
lazy import polars as pl

from pcaserve.cancellation import raise_if_cancelled
from pcaserve.errors import Invalid
from pcaserve.memory_budget import reserve_memory
from pcaserve.model.time_series.rows import SeriesRows
from pcaserve.tables import Table, read_polars_frame
from pcaserve.timeseries.chunks import ChunkReader, join_records
from pcaserve.timeseries.records import Records

# A fault may begin before its alert opens, so this many rows before an alert are also excluded.
_LEAD_ROWS = 10


def read_normal_rows(reader: ChunkReader, features: Sequence[str], start: int, end: int, max_rows: int) -> SeriesRows:
    """Return those of each series' newest `max_rows` stored rows, from `start` to `end`, that had no open alert."""
    blocks = []
    for name, chunks in groupby(reader.read_chunks(None, start, end, reverse=True), lambda chunk: chunk.series):
        raise_if_cancelled()
        # A reset changes the level, so only the longest period between resets is used.
        periods: dict[int, list[Records]] = defaultdict(list)
        remaining_count = max_rows
        for chunk in chunks:
            periods[chunk.reset_count].append(chunk.get_records(features)[-remaining_count:])
            if (remaining_count := remaining_count - len(chunk.records)) <= 0:
                break
        candidates = [_remove_alerts(join_records(period[::-1], len(features))) for period in periods.values()]
        records = max(candidates, key=len)
        reserve_memory(3 * records["values"].nbytes)
        codes = np.zeros(len(records), np.intp)
        blocks.append(SeriesRows(records["values"].copy(), records["timestamp"].copy(), codes, [name]))
    if not any(len(block.values) for block in blocks):
        raise Invalid("no_rows", "The model has no stored observations without an alert between start and end.")
    return SeriesRows.from_blocks(blocks)


def build_table(
    rows: SeriesRows, features: Sequence[str], time_column: str, series_column: str | None, booleans: Sequence[str] = ()
) -> Table:
    """Convert `rows` to a table that a `SeriesReader` can read. The features in `booleans` become boolean columns."""
    columns = [pl.Series(time_column, rows.timestamps).cast(pl.Datetime("us", "UTC"))]
    if series_column:
        columns.append(pl.Series(series_column, rows.names, pl.String).gather(rows.codes))
    columns += [pl.Series(name, values, nan_to_null=True) for name, values in zip(features, rows.values.T, strict=True)]
    columns = [column.cast(pl.Boolean) if column.name in booleans else column for column in columns]
    return read_polars_frame(pl.DataFrame(columns))


def _remove_alerts(records: Records) -> Records:
    has_alert = records["alerting"] | records["warning"]
    precedes_alert = np.convolve(has_alert, np.ones(_LEAD_ROWS + 1))[_LEAD_ROWS:] > 0
    normal_records: Records = records[~precedes_alert & ~np.isnan(records["score"])]
    return normal_records
