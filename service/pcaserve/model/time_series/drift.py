"""The finding for training rows that drift, and so should be fitted as a time series."""

from collections.abc import Sequence

import numpy as np

from pcaserve.model.messages import format_names
from pcaserve.model.metadata import Finding
from pcaserve.pca.core.arrays import FloatArray, compute_squared_norms
from pcaserve.pca.training.row_order import measure_drift_ratio

_BLOCK_COUNT = 10
_MIN_ROW_COUNT = 100
_MAX_CELLS = 2**17
# Of a feature's variance, the fraction between the block means. Independent rows give about 9 / row_count.
_MIN_BETWEEN_FRACTION = 0.4
# Sorting by a feature makes it drift too, but then it never changes direction.
_MIN_DIRECTION_FRACTION = 0.05
# The squared step between two groups is at least twice the variance between the group means. A gradual change has less.
_MIN_STEP_RATIO = 1.5
# Classes of real tables have a drift ratio of up to about 5, and server metrics of over 30.
_MAX_GROUPED_DRIFT_RATIO = 10


@np.errstate(all="ignore")
def find_drift(sample: FloatArray, features: Sequence[str]) -> Finding | None:
    """Return a finding if the level of a feature moves along `sample`, which is in row order and may have NaN."""
    if len(sample) < _MIN_ROW_COUNT:
        return None
    rows = sample[:: max(len(sample) // max(_MAX_CELLS // len(features), _MIN_ROW_COUNT), 1)]
    rows = rows[: len(rows) // _BLOCK_COUNT * _BLOCK_COUNT] - np.where(np.isnan(rows[0]), 0, rows[0])
    if np.isnan(np.vdot(rows, rows)):
        rows = np.where(np.isnan(rows), np.nansum(rows, axis=0) / (~np.isnan(rows)).sum(axis=0), rows)
    block_size = len(rows) // _BLOCK_COUNT
    block_means = np.full(block_size, 1 / block_size) @ rows.reshape(_BLOCK_COUNT, block_size, -1)
    variances = np.einsum("ij,ij->j", rows, rows) / len(rows) - block_means.mean(axis=0) ** 2
    candidates = np.flatnonzero(block_means.var(axis=0) > _MIN_BETWEEN_FRACTION * variances)
    if not len(candidates) or _is_sorted_into_groups(rows[:, candidates] / np.sqrt(variances[candidates])):
        return None
    changes = np.diff(rows[:, candidates], axis=0)
    is_unsorted = np.minimum((changes > 0).mean(axis=0), (changes < 0).mean(axis=0)) > _MIN_DIRECTION_FRACTION
    if not (names := [features[index] for index in candidates[is_unsorted]]):
        return None
    return Finding(
        code="drifting_rows",
        message=f"The level of {format_names(names)} changes with the row order, but the limits assume a constant "
        "level. If the rows are a time series, fit with time_column, and with series_column if there are several.",
        columns=names[:1_000],
    )


def _is_sorted_into_groups(rows: FloatArray) -> bool:
    """Return whether the level of the standardized `rows` changes in a step, and is nearly constant between steps."""
    window_size = len(rows) // (2 * _BLOCK_COUNT)
    sums = np.cumulative_sum(rows, axis=0, dtype=np.float64, include_initial=True)
    means = (sums[window_size:] - sums[:-window_size]) / window_size
    max_step = compute_squared_norms(means[window_size:] - means[:-window_size]).max()
    has_step = bool(max_step >= _MIN_STEP_RATIO * means.var(axis=0).sum())
    return has_step and measure_drift_ratio(rows.astype(np.float64)) < _MAX_GROUPED_DRIFT_RATIO
