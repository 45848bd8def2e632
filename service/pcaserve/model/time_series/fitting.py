"""Fits a detector to a training table, and builds its summary and findings."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from pcaserve.errors import Invalid, Remedy, TooLarge
from pcaserve.memory_budget import reserve_memory
from pcaserve.model.features.blocks import BlockSource
from pcaserve.model.metadata import Finding
from pcaserve.model.time_series.detector import Detector
from pcaserve.model.time_series.rows import SeriesReader, SeriesRows
from pcaserve.model.time_series.state import get_state_size
from pcaserve.model.time_series.training import fit_detector
from pcaserve.model.time_series_schemas import TimeSeriesSummary
from pcaserve.model.timestamps import format_time, to_datetime
from pcaserve.pca.core.arrays import Matrix
from pcaserve.tables import Table

MAX_FEATURES = 1_000
MAX_CELLS = 2**26
MIN_ROWS = 20
MIN_SERIES_ROWS = 4
_RECOMMENDED_SERIES_ROWS = 200
# Beyond this fraction of rows that contradict another with their timestamp, the table holds several series.
_MAX_CONFLICT_FRACTION = 0.2
_WORKING_COPIES = 10


def read_blocks(blocks: BlockSource, reader: SeriesReader) -> SeriesRows:
    """Read all of `blocks` into memory. Raise `TooLarge` if they have more than `MAX_CELLS` cells."""
    if (cell_count := blocks.row_count * len(reader.features)) > MAX_CELLS:
        message = f"A time series may have at most {MAX_CELLS:,} cells (rows × features), but has {cell_count:,}."
        raise TooLarge("too_many_cells", message, hint="Use a shorter period, or fewer series.")
    reserve_memory(16 * cell_count + 64 * blocks.row_count)
    return SeriesRows.from_blocks(blocks.reduce_blocks(partial(_read_block, reader), operator.add))


def fit_time_series(
    blocks: BlockSource, reader: SeriesReader, encode_rows: Callable[[Matrix], Matrix], alpha: float
) -> tuple[Detector, TimeSeriesSummary, list[Finding]]:
    """Fit a detector to the rows, in any order, after `encode` has preprocessed their values."""
    if (feature_count := len(reader.features)) > MAX_FEATURES:
        message = f"A fit with time_column takes at most {MAX_FEATURES:,} features, but has {feature_count:,}."
        raise TooLarge("fit_too_large", message, remedies=[Remedy("features", None)])
    rows, findings = _sort_rows(read_blocks(blocks, reader), reader)
    segments = rows.segments
    if (max_length := segments.lengths.max(initial=0)) < MIN_SERIES_ROWS or len(rows.values) < MIN_ROWS:
        raise Invalid(
            "too_few_rows",
            f"A fit with time_column needs {MIN_ROWS} rows with values, and a series with {MIN_SERIES_ROWS}. "
            f"The table has {len(rows.values):,}, and its longest series has {max_length:,}.",
        )
    names = [rows.names[code] for code in rows.codes[segments.starts]]
    reserve_memory(_WORKING_COPIES * rows.values.nbytes + 16 * len(names) * get_state_size(feature_count))
    detector = fit_detector(encode_rows(rows.values), rows.timestamps.astype(float), segments, names, alpha)
    summary = TimeSeriesSummary(
        time_column=reader.time_column,
        series_column=reader.series_column,
        interval_seconds=detector.interval_seconds,
        series_count=len(names),
        seasonal_period_seconds=detector.seasonality.period_seconds or None,
        alert_threshold=detector.compute_alert_threshold(1),
        start=format_time(to_datetime(int(rows.timestamps.min()))),
        end=format_time(to_datetime(int(rows.timestamps.max()))),
    )
    if max_length < _RECOMMENDED_SERIES_ROWS:
        message = (
            f"The longest series has {max_length:,} rows. With fewer than {_RECOMMENDED_SERIES_ROWS}, the "
            "limits are imprecise and do not account for slow variation. Refit on more rows."
        )
        findings.append(Finding(code="short_time_series", message=message))
    return detector, summary, findings


def _read_block(reader: SeriesReader, table: Table, first_row: int) -> list[SeriesRows]:
    return [reader.read_rows(table)]


def _sort_rows(rows: SeriesRows, reader: SeriesReader) -> tuple[SeriesRows, list[Finding]]:
    """Return the rows that have a value, without duplicates, sorted by series name and time."""
    names, ranks = np.unique(np.array(rows.names, object), return_inverse=True)
    rows = replace(rows, codes=ranks[rows.codes], names=names.tolist())
    if (is_empty := np.isnan(rows.values).all(axis=1)).any():
        rows = rows.take_rows(~is_empty)
    sorted_rows, first_indices, inverse = rows.sort_distinct_rows()
    duplicates = np.flatnonzero(first_indices[inverse] != np.arange(len(inverse)))
    if not len(duplicates):
        return sorted_rows, []
    is_equal = np.isclose(rows.values[duplicates], sorted_rows.values[inverse[duplicates]], 0, 0, equal_nan=True)
    if (conflict_count := np.count_nonzero(~is_equal.all(axis=1))) > _MAX_CONFLICT_FRACTION * len(inverse):
        raise Invalid(
            "duplicate_timestamps",
            f"{conflict_count:,} of {len(inverse):,} rows have the series and timestamp of an earlier row, but other "
            "values. The table probably contains several series, or its timestamps are too coarse.",
            remedies=[Remedy("series_column", None)],
            column=reader.time_column,
        )
    finding = Finding(
        code="duplicate_timestamps",
        message=f"{len(duplicates):,} rows have the series and timestamp of an earlier row. "
        "The time-series detector was fitted on the first of each.",
        columns=[reader.time_column],
    )
    return sorted_rows, [finding]
