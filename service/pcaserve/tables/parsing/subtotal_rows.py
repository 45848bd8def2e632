"""Detects subtotal rows between rows of data, by arithmetic and not by their labels."""

import numpy as np

from pcaserve.cancellation import raise_if_cancelled
from pcaserve.tables.array_utils import Matrix, estimate_rounding

_MAX_GROUP_ROWS, _MAX_COLUMNS, _ROUNDING_SAMPLE_ROWS, _MIN_MATCH_FRACTION = 2_000, 8, 32, 0.6
# Limits on the probability that rows of data would match as closely: for one subtotal, and for all of them.
_MAX_GROUP_PROBABILITY, _MAX_TOTAL_PROBABILITY = 1e-2, 1e-8
# The subtotal of a group of one row is a duplicate, which is no evidence. This many in succession end the search.
_MAX_SINGLE_ROW_GROUPS = 8
# The rows that can follow a subtotal. Without a limit, a run of identical rows would be compared row by row.
_MAX_FURTHER_STATISTICS = 12


@np.errstate(all="ignore")
def find_subtotal_rows(values: Matrix) -> list[int]:
    """Return the indices of the rows that are the sum or the mean of the group directly above or below them."""
    if len(values) < 4 or not values.shape[1]:
        return []
    values = values[:, :: -(-values.shape[1] // _MAX_COLUMNS)]
    rounding_error = np.fmin.reduce(estimate_rounding(values[:_ROUNDING_SAMPLE_ROWS].astype(np.float64)))
    # The step of a quantized column, such as a flag, can be much larger than its last decimal digit.
    steps = np.diff(np.sort(values[:_MAX_GROUP_ROWS], axis=0), axis=0)
    resolution = np.fmax(np.where(steps > 2e-6 * np.abs(values[0]), steps, np.inf).min(axis=0), 2 * rounding_error)
    if rows := _find_trailing_subtotals(values, rounding_error, resolution):
        return rows
    return sorted(len(values) - 1 - row for row in _find_trailing_subtotals(values[::-1], rounding_error, resolution))


def _find_trailing_subtotals(values: Matrix, rounding_error: Matrix, resolution: Matrix) -> list[int]:
    """Split `values` into consecutive groups from its first row, and return the subtotal rows after each group."""
    subtotal_rows: list[int] = []
    # The sum of the rows of data up to the end of each group.
    cumulative_sums = [np.zeros(values.shape[1])]
    start = confirmed_count = single_row_count = 0
    group_size, matches = _MAX_GROUP_ROWS, []
    while start + 1 < len(values) and single_row_count < _MAX_SINGLE_ROW_GROUPS:
        raise_if_cancelled()
        window_sizes = sorted({min(4 * group_size + 16, _MAX_GROUP_ROWS), _MAX_GROUP_ROWS})
        windows = (values[start : start + window_size + 1] for window_size in window_sizes)
        candidates = (_find_group(window, rounding_error, resolution) for window in windows)
        group_size, probability = next(filter(None, candidates), (1, 1.0))
        group, end = values[start : start + group_size].astype(np.float64), start + group_size + 1
        if group_size == 1 and not _equals_any_row(values[start + 1], group, 0):
            break
        cumulative_sums.append(cumulative_sums[-1] + np.nansum(group, axis=0))
        # Further statistics of the group can follow, and so can the totals of higher levels.
        outer_sums = cumulative_sums[-1] - [cumulative_sums[0], *cumulative_sums[-100:-2]]
        value_counts = np.count_nonzero(~np.isnan(group), axis=0)
        mean = np.nansum(group, axis=0) / value_counts
        scatter = np.nansum((group - mean) ** 2, axis=0)
        statistics = np.vstack(
            [outer_sums, mean * value_counts, mean, np.sqrt(scatter / [value_counts - 1, value_counts])]
        )
        max_end = min(end + _MAX_FURTHER_STATISTICS, len(values))
        while end < max_end and _equals_any_row(values[end], statistics, 2 * rounding_error):
            end += 1
        subtotal_rows += range(start + group_size, end)
        start, single_row_count = end, single_row_count + 1 if group_size == 1 else 0
        matches += [(group_size, probability)] if group_size > 1 else []
        if group_size > 1 or end == len(values):
            confirmed_count = len(subtotal_rows)
    if not matches:
        return []
    data_rows = np.delete(values[:start], subtotal_rows, axis=0)[:_MAX_GROUP_ROWS]
    exponent = _estimate_independence(data_rows / resolution)
    # The search selects the first match of each group, so chance matches must not accumulate as evidence.
    group_sizes, probabilities = np.transpose(matches)
    log_probability = np.sum(exponent * np.log(probabilities) + np.log(10 * group_sizes**2))
    return subtotal_rows[:confirmed_count] if log_probability <= np.log(_MAX_TOTAL_PROBABILITY) else []


def _estimate_independence(rows: Matrix) -> float:
    """Return the joint entropy of the columns as a fraction of the sum of their entropies, at a resolution of 1."""
    is_finite = np.isfinite(rows)
    mean = np.where(is_finite, rows, 0).sum(axis=0) / is_finite.sum(axis=0)
    deviations = np.where(is_finite, rows - mean, 0) / np.sqrt(len(rows))
    joint_entropy = np.log(np.linalg.svdvals(np.nan_to_num(deviations)).clip(1)).sum()
    return float(np.fmin(joint_entropy / np.log(np.linalg.norm(deviations, axis=0).clip(1)).sum(), 1))


def _find_group(rows: Matrix, rounding_error: Matrix, resolution: Matrix) -> tuple[int, float] | None:
    """Return the index of the first row that summarizes two or more rows above it, and its match probability."""
    columns = rows.T.astype(np.float64, order="C")
    is_present = ~np.isnan(columns)
    sums = np.where(is_present, columns, 0).cumsum(axis=1)[:, 1:-1]
    value_counts, cells = is_present.cumsum(axis=1, dtype=np.float64)[:, 1:-1], columns[:, 2:]
    sum_errors, mean_errors = np.abs(cells - sums), np.abs(cells - sums / value_counts)
    tolerances = 2 * rounding_error[:, None] + 1e-6 * np.abs(cells)
    is_sum = sum_errors <= tolerances * np.sqrt(value_counts) / 2
    is_match = is_sum | (mean_errors <= tolerances)
    cell_counts, match_counts = is_present[:, 2:].sum(axis=0), is_match.sum(axis=0)
    indices = np.flatnonzero(match_counts >= np.maximum(_MIN_MATCH_FRACTION * cell_counts, 1))
    if not len(indices):
        return None
    # A row of data would be anywhere in the range of the group. A sum with one nonzero term is only a duplicate.
    group_ranges = (np.fmax.accumulate(columns, axis=1) - np.fmin.accumulate(columns, axis=1))[:, indices + 1]
    magnitudes = np.abs(np.where(is_present, columns, 0))
    smaller_terms = (magnitudes.cumsum(axis=1) - np.maximum.accumulate(magnitudes, axis=1))[:, indices + 1]
    sum_ranges = np.fmin(smaller_terms, np.fmax(group_ranges / 2, np.abs(sums[:, indices])))
    value_ranges = np.where(is_sum[:, indices], sum_ranges, group_ranges / 2)
    interval_widths = np.fmax(2 * np.where(is_sum, sum_errors, mean_errors)[:, indices], resolution[:, None])
    probabilities = np.where(is_match[:, indices], np.fmin(interval_widths / value_ranges, 1), 1).prod(axis=0)
    # The corrections for multiple comparisons: over the subsets of columns, and over the sizes of the group.
    probabilities *= 3.0 ** (cell_counts - match_counts)[indices]
    significant_indices = np.flatnonzero(probabilities * (indices + 2) ** 2 <= _MAX_GROUP_PROBABILITY)
    return next(((int(indices[index]) + 2, probabilities[index]) for index in significant_indices), None)


def _equals_any_row(row: Matrix, candidates: Matrix, tolerance: Matrix | float) -> bool:
    """Return whether `row` has values, and all are within `tolerance` of those of one of `candidates`."""
    is_missing = np.isnan(row)
    is_equal = np.abs(row - candidates) <= tolerance + 1e-6 * np.abs(row)
    return not is_missing.all() and bool((is_equal | is_missing).all(axis=1).any())
