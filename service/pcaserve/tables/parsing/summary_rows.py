"""Detects last rows that are statistics of the rows above them, by arithmetic and not by their labels."""

from dataclasses import replace
from math import comb
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pcaserve.errors import Invalid
from pcaserve.tables.array_utils import Matrix, estimate_rounding
from pcaserve.tables.parsing.subtotal_rows import find_subtotal_rows
from pcaserve.tables.table import Cells, Table

type Mask = NDArray[np.bool_]

MAX_SUMMARY_ROWS, _MIN_DATA_ROWS = 8, 3
_MAX_COLUMNS, _SAMPLE_ROWS, _CHUNK_ROWS = 12, 2_000, 2**13
_MIN_MATCH_FRACTION = 0.6
# A row is a summary if a row of data would match as closely with at most this probability.
_MAX_MATCH_PROBABILITY = 1e-4
# Flags and the levels of a designed experiment equal their own mean by construction.
_MIN_DISTINCT_VALUES = 4


def remove_summary_rows(table: Table) -> Table:
    """Return `table` without its summary rows and subtotals."""
    rows = find_summary_rows(table.values)
    return exclude_rows(table, rows) if rows else table


def find_summary_rows(values: Matrix) -> list[int]:
    """Return the sorted indices of the subtotals, and of the last rows that are statistics of the others."""
    row_count = len(values) - count_summary_rows(values)
    if subtotal_rows := find_subtotal_rows(values[:row_count]):
        # A grand total is a statistic of the other rows only without the subtotals.
        rows = np.delete(np.arange(row_count), subtotal_rows)
        row_count = int(rows[-1 - count_summary_rows(values[rows])]) + 1
    return sorted({*subtotal_rows, *range(row_count, len(values))})


def exclude_rows(table: Table, summary_rows: list[int]) -> Table:
    """Return `table` without the rows at the sorted indices `summary_rows`, which it records."""
    rows = np.delete(np.arange(len(table.values)), summary_rows)
    values = table.values[: len(rows)] if summary_rows[0] == len(rows) else table.values[rows]
    new_indices = np.full(len(table.values), -1)
    new_indices[rows] = np.arange(len(rows))

    def select_cells(cells: Any) -> Any:
        return [cells[row] for row in rows.tolist()] if isinstance(cells, list | tuple) else cells[rows]

    def renumber_error(error: Invalid) -> Invalid:
        return error.replace(row=max(int(new_indices[error.fields["row"]]), 0)) if "row" in error.fields else error

    summaries, errors = dict(table.summaries), dict(table.column_errors)
    for name, summary in table.summaries.items():
        text_rows = {text: int(new_indices[row]) for text, row in summary.text_rows.items() if new_indices[row] >= 0}
        summaries[name] = summary._replace(text_rows=text_rows)
    for name, error in list(errors.items()):
        errors[name] = renumber_error(error)
        # The label of a summary row is an invalid cell if it is in a numeric column.
        if "row" in error.fields and new_indices[error.fields["row"]] < 0 and name not in table.other_columns:
            del errors[name]
            if name in summaries:
                summaries[name] = summaries[name]._replace(text_count=len(summaries[name].text_rows))
                for text, row in list(summaries[name].text_rows.items())[:1]:
                    errors[name] = Invalid("not_a_number", f"{text!r} is not a number.", row=row, column=name)
    read_text, read_native, read_head, get_line = table.read_text, table.read_native, table.read_head, table.get_line

    def read_first_cells(name: str, row_limit: int) -> Cells:
        cells = read_head(name, int(rows[:row_limit][-1]) + 1) if read_head else ()
        return [cells[row] for row in rows[:row_limit].tolist()]

    return replace(
        table,
        values=values,
        column_errors=errors,
        row_errors=list(map(renumber_error, table.row_errors)),
        ids=table.ids and select_cells(table.ids),
        read_text=read_text and (lambda name: select_cells(read_text(name))),
        read_native=read_native and (lambda name: select_cells(read_native(name))),
        read_head=read_head and read_first_cells,
        get_line=get_line and (lambda row: get_line(int(rows[row]))),
        summaries=summaries,
        summary_rows=summary_rows,
        summary_lines=list(map(get_line, summary_rows)) if get_line else (),
    )


@np.errstate(all="ignore")
def count_summary_rows(values: Matrix) -> int:
    """Count the last rows that are statistics of the others, if one of them is a sum, a mean or a deviation."""
    tail_count = min(MAX_SUMMARY_ROWS, len(values) - _MIN_DATA_ROWS)
    if tail_count < 1 or not values.shape[1]:
        return 0
    values = values[:, select_tested_columns(values.shape[1])]
    tail = values[-tail_count:].astype(np.float64)
    sample_step = len(values) // _SAMPLE_ROWS
    if sample_step >= 2 and not _has_summary_candidate(tail, values[:-tail_count:sample_step]):
        return 0
    shift = np.nan_to_num(values[0].astype(np.float64))
    totals = sum_powers(values[:-tail_count], shift)
    is_candidate, errors, statistics, rounding_errors = match_statistics(totals, tail, shift)
    for start in np.flatnonzero(is_candidate.any(axis=1)).tolist():
        data_rows, rows = values[: len(values) - tail_count + start], tail[start:]
        sample, (mean, deviation) = data_rows[:: -(-len(data_rows) // _SAMPLE_ROWS)], statistics[start, 1:3]
        is_significant = [
            is_match and _estimate_match_probability(row, row_errors, sample, mean, deviation) <= _MAX_MATCH_PROBABILITY
            for is_match, row, row_errors in zip(
                is_candidate[start, start:], rows, errors[start, start:].min(axis=1), strict=True
            )
        ]
        if not any(is_significant) or np.isnan(rows[0]).all():
            continue
        all_statistics = np.vstack([statistics[start], _compute_secondary_statistics(data_rows, deviation)])
        is_equal = np.abs(rows[:, None] - all_statistics) <= rounding_errors[start:, None]
        is_statistic = (is_equal | np.isnan(rows[:, None])).all(axis=2).any(axis=1)
        # Any other statistic, such as a confidence bound, follows a significant row and is outside the data's range.
        is_outside = _has_majority(_find_outliers(rows, data_rows), rows)
        if (is_significant | is_statistic | (np.logical_or.accumulate(is_significant) & is_outside)).all():
            return len(rows)
    return 0


def select_tested_columns(column_count: int) -> slice:
    """Return the evenly spaced columns whose statistics are compared."""
    return slice(None, None, -(-column_count // _MAX_COLUMNS) or 1)


def sum_powers(rows: Matrix, shift: Matrix) -> Matrix:
    """Return the count, the sum and the sum of squares of each column of `rows - shift`, without missing values."""
    totals = np.zeros((3, len(shift)))
    for start in range(0, len(rows), _CHUNK_ROWS):
        chunk = np.subtract(rows[start : start + _CHUNK_ROWS], shift, order="F")
        is_missing = np.isnan(chunk)
        chunk[is_missing] = 0
        totals += len(chunk) - np.count_nonzero(is_missing, axis=0), chunk.sum(axis=0), np.vecdot(chunk.T, chunk.T)
    return totals


@np.errstate(all="ignore")
def match_statistics(totals: Matrix, tail: Matrix, shift: Matrix) -> tuple[Mask, Matrix, Matrix, Matrix]:
    """Compare `tail` with the statistics of the rows above it, whose `sum_powers` are `totals`.

    Return the mask of candidates, the errors (infinite beyond the tolerance), the statistics and the rounding errors.
    The axes of the errors are the first summary row, the compared row, the statistic and the column.
    """
    rounding_errors = estimate_rounding(tail)
    statistics, tolerances = _compute_statistics(totals, tail, shift)
    errors = np.abs(tail[:, None] - statistics[:, None])
    is_close = errors <= rounding_errors[:, None] + tolerances[:, None]
    is_candidate = np.triu(_has_majority(is_close.any(axis=2), tail))
    return is_candidate, np.where(is_close, errors, np.inf), statistics, rounding_errors


def _has_summary_candidate(tail: Matrix, sample: Matrix) -> bool:
    """Return whether a row is mostly outside the range of `sample` or near its mean."""
    shift = np.nan_to_num(sample[0].astype(np.float64))
    _, mean, mean_square = (totals := sum_powers(sample, shift)) / totals[0]
    is_near_mean = (tail - shift - mean) ** 2 <= 0.02 * (mean_square - mean**2)
    return bool(_has_majority(_find_outliers(tail, sample) | is_near_mean, tail).any())


def _find_outliers(rows: Matrix, reference_rows: Matrix) -> Mask:
    """Return the mask of the values in `rows` that are outside the range of their column in `reference_rows`."""
    return (rows < np.fmin.reduce(reference_rows)) | (rows > np.fmax.reduce(reference_rows))


def _has_majority(cell_mask: Mask, rows: Matrix) -> Mask:
    """Return, for each of `rows`, whether `cell_mask` is true for `_MIN_MATCH_FRACTION` of its values."""
    has_majority: Mask = cell_mask.sum(axis=-1) >= np.maximum(_MIN_MATCH_FRACTION * (~np.isnan(rows)).sum(axis=1), 1)
    return has_majority


def _compute_statistics(totals: Matrix, tail: Matrix, shift: Matrix) -> tuple[Matrix, Matrix]:
    """Return the sum, the mean and both deviations of the rows above each row of `tail`, and their tolerances.

    Both have the shape (rows of `tail`, 4, columns). The tolerances allow for rounding in the rows above.
    """
    shifted_tail = np.where(np.isnan(tail), 0, tail - shift)
    powers = np.array([~np.isnan(tail), shifted_tail, shifted_tail**2])
    counts, sums, square_sums = totals[:, None] + powers.cumsum(axis=1) - powers
    scatter = square_sums - sums**2 / counts
    deviation = np.sqrt(scatter / (counts - 1))
    statistics = [sums + counts * shift, sums / counts + shift, deviation, np.sqrt(scatter / counts)]
    return np.stack(statistics, axis=1), 0.01 * np.stack([deviation * np.sqrt(counts), *[deviation] * 3], axis=1)


def _compute_secondary_statistics(rows: Matrix, deviation: Matrix) -> Matrix:
    """Return the quartiles, range, count, variance and standard error, which a data row can match by chance."""
    value_counts = np.count_nonzero(~np.isnan(rows), axis=0)
    quartiles = np.nanpercentile(np.where(value_counts > 0, rows, 0), [0, 25, 50, 75, 100], axis=0)
    standard_error = deviation / np.sqrt(value_counts)
    return np.vstack([quartiles, quartiles[-1] - quartiles[0], value_counts, deviation**2, standard_error])


def _estimate_match_probability(row: Matrix, errors: Matrix, sample: Matrix, mean: Matrix, deviation: Matrix) -> float:
    """Estimate the probability that a row of data is within `errors` of a statistic in as many columns as `row` is."""
    is_match = np.isfinite(errors)
    distinct_counts = 1 + np.count_nonzero(np.diff(np.sort(sample, axis=0), axis=0) > 0, axis=0)
    density = np.exp(-0.5 * ((row - mean) / deviation) ** 2) / (deviation * np.sqrt(2 * np.pi))
    # A value that is common in its column could have matched any of the four statistics.
    frequency = 4 * np.mean(np.abs(sample - row) <= errors, axis=0)
    probabilities = np.clip(np.maximum(2 * errors * density, frequency), 1.0 / distinct_counts**3, 1)
    subset_count = comb(int(np.count_nonzero(~np.isnan(row))), int(is_match.sum()))
    return float(subset_count * probabilities[is_match & (distinct_counts >= _MIN_DISTINCT_VALUES)].prod())
