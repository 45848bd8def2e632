"""The filters and distances that both the fit and the scoring of a time series apply to standardized rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pcaserve.model.time_series.segments import Segments
from pcaserve.model.time_series.state import SeriesStates
from pcaserve.pca.core.arrays import Matrix, Vector, compute_squared_norms
from pcaserve.pca.core.distributions import compute_chi2_ratio
from pcaserve.pca.core.quadratic_form import QuadraticForm

# Half-lives, in rows.
_BASELINE_HALF_LIFE = 500
LEVEL_HALF_LIFE = 3
_VOLATILITY_HALF_LIFE = 4
# Beyond this many deviations the baseline averages logarithms, so that one huge value cannot displace it.
_COMPRESSION_START = 4.0
# Bounds the logarithm of a distance of 0, which a row of constant features has.
_MIN_DISTANCE = 1e-3


@dataclass(frozen=True)
class MahalanobisMetric:
    """A squared Mahalanobis distance, whose inverse covariance is `whitening.T @ whitening`."""

    whitening: Matrix

    @cached_property
    def _form(self) -> QuadraticForm:
        return QuadraticForm(self.whitening, np.ones(len(self.whitening)))

    def whiten_rows(self, rows: Matrix) -> Matrix:
        whitened_rows: Matrix = rows @ self.whitening.T
        return whitened_rows

    def impute_rows(self, rows: Matrix) -> Matrix:
        """Return `rows` with each NaN replaced by its conditional mean, given the rest of the row."""
        is_missing = np.isnan(rows)
        if not is_missing.any():
            return rows
        imputed_rows = np.where(is_missing, 0, rows)
        indices = np.flatnonzero(is_missing.any(axis=1) & ~is_missing.all(axis=1))
        imputed_rows[indices] = self._form.minimize_over_missing_values(rows[indices], is_missing[indices])
        return imputed_rows

    def compute_distances(self, rows: Matrix) -> Vector:
        """Return each row's squared distance from 0 over its non-missing cells, or NaN for an all-NaN row."""
        distances = compute_squared_norms(self.whiten_rows(rows))
        if len(indices := np.flatnonzero(np.isnan(distances))):
            feature_count, missing_counts = rows.shape[1], np.isnan(rows[indices]).sum(axis=1)
            ratios = np.where(missing_counts < feature_count, compute_chi2_ratio(feature_count, missing_counts), np.nan)
            distances[indices] = ratios * compute_squared_norms(self.whiten_rows(self.impute_rows(rows[indices])))
        return distances

    def compute_contributions(self, rows: Matrix) -> Matrix:
        """Return the decrease in distance from correcting each cell of `rows` separately. A NaN contributes 0."""
        contributions: Matrix = self._form.multiply_rows(self.impute_rows(rows)) ** 2 / self._form.diagonal
        return np.where(np.isnan(rows), 0, contributions)


def advance_baseline(rows: Matrix, segments: Segments, states: SeriesStates) -> Matrix:
    """Return the slow moving average of the rows before each row, and update `states`."""
    compressed_rows = _transform_large_values(rows, lambda ratios: 1 + np.log(ratios))
    averages = segments.compute_ewma(compressed_rows, states.compressed_baseline, _BASELINE_HALF_LIFE)
    baseline = segments.lag_rows(averages, states.compressed_baseline)
    states.compressed_baseline[:] = averages[segments.last_rows]
    return _transform_large_values(baseline, lambda ratios: np.exp(ratios - 1))


def _transform_large_values(values: Matrix, transform: Callable[[Vector], Vector]) -> Matrix:
    """Apply `transform` to the magnitudes above `_COMPRESSION_START`, as multiples of it."""
    indices = np.flatnonzero(np.abs(values) > _COMPRESSION_START)
    if not len(indices):
        return values
    result, large_values = values.copy(), values.take(indices)
    magnitudes = _COMPRESSION_START * transform(np.abs(large_values) / _COMPRESSION_START)
    result.flat[indices] = np.copysign(magnitudes, large_values)
    return result


def advance_level(
    rows: Matrix, baseline: Matrix, metric: MahalanobisMetric, segments: Segments, states: SeriesStates
) -> Matrix:
    """Return the fast moving average up to each row, and update `states`.

    Missing values are imputed, because skipping them would break the correlations between the averages.
    """
    if np.isnan(rows).any():
        rows = baseline + metric.impute_rows(rows - baseline)
    level = segments.compute_ewma(rows, states.level, LEVEL_HALF_LIFE)
    states.level[:] = level[segments.last_rows]
    return level


def advance_lags(rows: Matrix, segments: Segments, states: SeriesStates) -> tuple[Matrix, Matrix]:
    """Return the two rows before each row, and update `states`."""
    first_lag = segments.lag_rows(rows, states.first_lag)
    second_lag = segments.lag_rows(first_lag, states.second_lag)
    states.first_lag[:], states.second_lag[:] = rows[segments.last_rows], first_lag[segments.last_rows]
    return first_lag, second_lag


def advance_timestamps(timestamps: Vector, interval_seconds: float, segments: Segments, states: SeriesStates) -> Vector:
    """Return each row's prediction horizon in intervals, which is 1 for regular rows, and update `states`.

    The horizon is infinite where the time of an earlier row is unknown, or is not earlier.
    """
    first_lag = segments.lag_rows(timestamps, states.last_timestamp)
    second_lag = segments.lag_rows(first_lag, states.previous_timestamp)
    states.last_timestamp[:] = timestamps[segments.last_rows]
    states.previous_timestamp[:] = first_lag[segments.last_rows]
    horizons = np.maximum((timestamps - second_lag) / (interval_seconds * 1e6) - 1, 1)
    return np.where((second_lag < first_lag) & (first_lag < timestamps), horizons, np.inf)


def advance_volatility(ratios: Vector, segments: Segments, states: SeriesStates) -> Vector:
    """Return the geometric moving average of the innovation `ratios` up to each row, and update `states`.

    The result is NaN where `ratios` is NaN.
    """
    logarithms = np.log(ratios + _MIN_DISTANCE)[:, None]
    averages = segments.compute_ewma(logarithms, states.log_volatility, _VOLATILITY_HALF_LIFE)
    states.log_volatility[:] = averages[segments.last_rows]
    return np.where(np.isnan(ratios), np.nan, np.exp(averages[:, 0]))


def compute_innovations(
    rows: Matrix,
    lags: tuple[Matrix, Matrix],
    baseline: Matrix,
    horizons: Vector,
    coefficients: Matrix,
    max_error_growth: Vector,
) -> tuple[Matrix, Matrix]:
    """Return the errors of each feature's AR(2) prediction: around `baseline`, and around the reference level.

    After skipped intervals the error is divided by its expected growth: the horizon, up to `max_error_growth`.
    """
    reference_errors = rows - coefficients[0] * lags[0]
    reference_errors -= coefficients[1] * lags[1]
    baseline_errors = reference_errors - (1 - coefficients.sum(axis=0)) * baseline
    if len(delayed_rows := np.flatnonzero(horizons > 1)):
        growth = np.minimum(horizons[delayed_rows, None], max_error_growth)
        baseline_errors[delayed_rows] /= growth
        reference_errors[delayed_rows] /= growth
    return baseline_errors, reference_errors


def combine_ratios(innovation: Vector, volatility: Vector, level: Vector) -> Vector:
    """Return the largest of the three statistics, each relative to its own limit. The first two may be NaN."""
    max_ratios: Vector = np.fmax(np.maximum(volatility, innovation), level)
    return max_ratios
