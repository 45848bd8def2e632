"""The per-series state of the detector."""

from typing import Self

import numpy as np

from pcaserve.pca.core.arrays import Matrix, Vector

_SCALAR_COUNT, _VECTOR_COUNT = 6, 13


def get_state_size(feature_count: int) -> int:
    return _SCALAR_COUNT + _VECTOR_COUNT * feature_count


class SeriesStates:
    """Named, writable views of a matrix with one row per series.

    The layout of a row is stored in versions, and that of `mutable_columns` in the database.
    """

    def __init__(self, matrix: Matrix) -> None:
        self.matrix = matrix
        # Of the last two rows, in microseconds; NaN before the first.
        self.last_timestamp: Vector = matrix[:, 0]
        self.previous_timestamp: Vector = matrix[:, 1]
        # The rows that remain before a series that was not in the training data can be anomalous.
        self.warmup_rows: Vector = matrix[:, 2]
        # The moving average of the logarithm of the innovation distance, as a column.
        self.log_volatility: Matrix = matrix[:, 3:4]
        # The factor by which this series' training scores exceeded those of the fleet.
        self.score_scale: Vector = matrix[:, 4]
        # The rows in the open window of `feature_drift`.
        self.window_rows: Vector = matrix[:, 5]

        feature_count = (matrix.shape[1] - _SCALAR_COUNT) // _VECTOR_COUNT
        starts = range(_SCALAR_COUNT, matrix.shape[1], feature_count)
        vectors = [matrix[:, start : start + feature_count] for start in starts]
        # In the features' own units: the reference level, the scale and the last value that was not missing.
        self.mean: Matrix = vectors[0]
        self.scale: Matrix = vectors[1]
        self.last_value: Matrix = vectors[2]
        # The values that `mean` was estimated from, and the changes between rows that `scale` was estimated from.
        self.mean_count: Matrix = vectors[3]
        self.change_count: Matrix = vectors[4]
        # In standardized units: the slow and the fast moving average, and the last two rows (NaN where missing).
        self.compressed_baseline: Matrix = vectors[5]
        self.level: Matrix = vectors[6]
        self.first_lag: Matrix = vectors[7]
        self.second_lag: Matrix = vectors[8]
        # The length of the current run of equal values, which is -inf if a reset has accepted the run.
        self.run_length: Matrix = vectors[9]
        self.window_sum: Matrix = vectors[10]
        # Constants from training: the longest run (NaN for a constant feature), and the largest absolute window mean.
        self.max_run_length: Matrix = vectors[11]
        self.max_window_mean: Matrix = vectors[12]
        self.mutable_columns: Matrix = matrix[:, : -2 * feature_count]

    @classmethod
    def create_initial_states(cls, series_count: int, scale: Vector) -> Self:
        """Return the states of series that have had no rows, with `scale` as the prior of their scale."""
        states = cls(np.zeros((series_count, get_state_size(len(scale)))))
        states.last_timestamp[:] = states.previous_timestamp[:] = np.nan
        states.last_value[:] = states.first_lag[:] = states.second_lag[:] = np.nan
        states.score_scale[:], states.scale[:] = 1, scale
        return states

    def clear_level(self) -> None:
        """Clear the reference level and the filters, but not the scale. The next row defines the level."""
        self.mean_count[:] = self.compressed_baseline[:] = self.level[:] = self.log_volatility[:] = 0
        self.window_rows[:] = self.window_sum[:] = 0
        self.first_lag[:] = self.second_lag[:] = np.nan
