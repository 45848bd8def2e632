"""The per-feature statistics of a series that `stuck_feature` and `feature_drift` compare with training."""

import numpy as np

from pcaserve.model.time_series.segments import Segments
from pcaserve.model.time_series.state import SeriesStates
from pcaserve.pca.core.arrays import Matrix

# Standardized values are clipped to this magnitude, so that a short fault cannot move the mean of a window.
MAX_WINDOW_DEVIATION = 2.0
# A training series is divided into windows of at most this many rows, and into at least `_MIN_WINDOW_COUNT`.
_MAX_WINDOW_ROWS, _MIN_WINDOW_COUNT = 1_000, 4
# A shorter series has seen too little variation, so it uses the maximum over all series.
_MIN_SERIES_ROWS = 500


def advance_run_lengths(values: Matrix, segments: Segments, states: SeriesStates) -> Matrix:
    """Return the length of each feature's run of equal values up to each row, and update `states`.

    A missing value neither extends nor ends a run.
    """
    run_lengths, is_missing = np.broadcast_to(1.0, values.shape), np.isnan(values)
    last_values = segments.fill_forward(values, states.last_value)
    is_repeated = values == segments.lag_rows(last_values, states.last_value)
    if len(columns := np.flatnonzero((is_repeated | is_missing).any(axis=0))):
        is_repeated, run_lengths = is_repeated[:, columns], run_lengths.copy()
        repeat_counts = np.cumsum(is_repeated, axis=0, dtype=float)
        # A run's length is the number of repeats so far, minus an offset that is set where the run starts.
        offsets = np.where(is_repeated | is_missing[:, columns], np.nan, repeat_counts - 1)
        initial_offsets = repeat_counts[segments.starts] - is_repeated[segments.starts] - states.run_length[:, columns]
        run_lengths[:, columns] = repeat_counts - segments.fill_forward(offsets, initial_offsets)
    states.last_value[:], states.run_length[:] = last_values[segments.last_rows], run_lengths[segments.last_rows]
    return run_lengths


def fit_feature_limits(values: Matrix, standardized_rows: Matrix, segments: Segments, states: SeriesStates) -> None:
    """Set the longest run and the largest absolute window mean of each training series and feature in `states`."""
    max_runs = np.maximum.reduceat(advance_run_lengths(values, segments, states), segments.starts)
    value_counts = np.add.reduceat(~np.isnan(values), segments.starts, dtype=float)
    max_runs[max_runs >= value_counts] = np.nan  # a feature that was constant is never stuck

    window_counts = np.maximum(-(-segments.lengths // _MAX_WINDOW_ROWS), _MIN_WINDOW_COUNT)
    window_indices = segments.ranks * window_counts[segments.row_segments] // segments.lengths[segments.row_segments]
    windows = Segments.from_sorted_codes(window_indices + segments.row_segments * window_counts.max())
    clipped_rows = np.nan_to_num(standardized_rows.clip(-MAX_WINDOW_DEVIATION, MAX_WINDOW_DEVIATION), copy=False)
    means = np.abs(np.add.reduceat(clipped_rows, windows.starts)) / windows.lengths[:, None]
    max_means = np.maximum.reduceat(means, np.searchsorted(windows.starts, segments.starts))

    is_long = segments.lengths >= _MIN_SERIES_ROWS
    is_representative = is_long if is_long.any() else ~is_long
    for limits, maxima in ((states.max_run_length, max_runs), (states.max_window_mean, max_means)):
        limits[:] = np.where(is_long[:, None], maxima, maxima[is_representative].max(axis=0))
