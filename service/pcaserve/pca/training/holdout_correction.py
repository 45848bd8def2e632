"""Correction of held-out statistics for regimes that occur in only one fold.

Such rows are scored by a model whose training rows exclude their regime, whereas the final model includes it. Their
statistics are not representative of new rows, and would raise the limits above every fault.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pcaserve.pca.core.arrays import FloatArray, Matrix, Vector, get_strided_slice
from pcaserve.pca.core.spectrum import Spectrum
from pcaserve.pca.methods.base import CONSTANT_VIOLATION_PENALTY, DISTANCE, Projection
from pcaserve.pca.training.data import compute_statistics_with_missing

# Limits on the ratio of a held-out statistic to the value that the final model predicts for it.
_MAX_ROW_RATIO = 4
_MAX_RUN_RATIO = 1.4
_RUN_WINDOW = 7
_MIN_ROWS_PER_FEATURE = 5
_INFLATION_ROW_COUNT = 200
_MIN_SINGLETON_ROWS = 3
_MIN_SINGLETON_FRACTION = 0.002


def correct_unseen_regimes(
    statistics: Matrix, rows: FloatArray, final_projection: Projection, distinct_count: int
) -> Matrix:
    """Return the held-out `statistics` of `rows`, which are in row order, with those of unseen regimes replaced.

    The replacement is the statistic under `final_projection`, fitted on `distinct_count` distinct rows, and at least
    the median. A run of consecutive rows is replaced at a lower ratio than a single row, which may be in the tail.
    """
    if not len(statistics):
        return statistics
    median, replacements = np.median(statistics, axis=0), statistics.copy()
    if distinct_count < _MIN_ROWS_PER_FEATURE * final_projection.component_spectrum.feature_count:
        # The final model overfits too much to be a reference, except for rows that changed a constant column.
        is_candidate = statistics[:, DISTANCE] >= CONSTANT_VIOLATION_PENALTY
        max_ratios, inflation = np.full(3, _MAX_ROW_RATIO), np.ones(3)
    else:
        is_candidate = (statistics > _MAX_RUN_RATIO * median).any(axis=1)
        probe_slice = get_strided_slice(len(rows), _INFLATION_ROW_COUNT)
        probe_statistics = np.maximum(compute_statistics_with_missing(final_projection, rows[probe_slice]), 1e-100)
        inflation = np.median(statistics[probe_slice] / probe_statistics, axis=0).clip(1, _MAX_ROW_RATIO)
        # The more that holding out raises a typical row's statistic, the more that factor varies between folds.
        max_ratios = np.maximum(inflation**1.5, _MAX_RUN_RATIO)
    with np.errstate(over="ignore"):
        final_statistics = compute_statistics_with_missing(final_projection, rows[is_candidate])
        replacements[is_candidate] = np.maximum(final_statistics * inflation, median)
    is_inflated = statistics > max_ratios * replacements
    padded_mask = np.pad(is_inflated, ((_RUN_WINDOW // 2,) * 2, (0, 0)))
    is_in_run = sliding_window_view(padded_mask, _RUN_WINDOW, axis=0).sum(axis=2) > _RUN_WINDOW // 2
    is_replaced = is_inflated & is_in_run | (statistics > _MAX_ROW_RATIO * replacements)
    return np.where(is_replaced, replacements, statistics)


def correct_unique_rows(statistics: Matrix, in_sample_distances: Vector, rows_per_feature: float) -> Matrix:
    """Return leave-one-out `statistics`, rescaled to the in-sample distance for rows that alone span a direction."""
    if rows_per_feature < _MIN_ROWS_PER_FEATURE:
        return statistics
    reference_distances = np.maximum(in_sample_distances, in_sample_distances.mean())
    ratios = statistics[:, DISTANCE] / reference_distances
    return statistics / np.where(ratios > _MAX_ROW_RATIO, ratios, 1)[:, None]


def expects_new_columns(spectrum: Spectrum, sample: Matrix) -> bool:
    """Return whether normal rows often have values in columns that were all zero in training, as in count data.

    The Good-Turing estimate of that probability is the fraction of rows that hold the only non-zero value of a column.
    """
    if not len(spectrum.constant_indices):
        return False
    is_nonzero = (sample > 0) | (sample < 0)
    singleton_row_count = is_nonzero[:, is_nonzero.sum(axis=0) == 1].any(axis=1).sum()
    return bool(singleton_row_count >= max(_MIN_SINGLETON_ROWS, _MIN_SINGLETON_FRACTION * spectrum.row_count))
