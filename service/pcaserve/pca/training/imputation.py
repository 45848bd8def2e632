"""Moments of rows with missing values, by expectation-maximization."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pcaserve.cancellation import raise_if_cancelled
from pcaserve.pca.core.arrays import FloatArray, Matrix, Vector
from pcaserve.pca.core.component_selection import find_elbow
from pcaserve.pca.core.decomposition import decompose_moments, has_variance
from pcaserve.pca.core.moments import Moments
from pcaserve.pca.core.quadratic_form import MAX_DENSE_FEATURES, QuadraticForm
from pcaserve.pca.core.scaling import STANDARDIZED, Scaling
from pcaserve.pca.core.spectrum import Spectrum
from pcaserve.pca.methods.probabilistic import ProbabilisticPCA

_MAX_ITERATIONS = 100
_TOLERANCE = 1e-3  # root mean square change of the imputed cells, in standard deviations


@dataclass(frozen=True)
class GaussianImputer:
    """A Gaussian model of the rows, whose conditional means impute missing values."""

    spectrum: Spectrum
    precision: QuadraticForm

    def run_expectation_step(self, rows: FloatArray, weights: Vector | None) -> tuple[Matrix, Moments]:
        """Return the imputed rows, and their moments including the conditional covariance of the imputed cells."""
        spectrum, missing_mask = self.spectrum, np.isnan(rows)
        is_tall = spectrum.feature_count < min(spectrum.row_count, MAX_DENSE_FEATURES + 1)
        covariance_sum = np.zeros((spectrum.feature_count, spectrum.feature_count)) if is_tall else None
        scaled_rows = spectrum.standardize_rows(rows)
        scaled_rows = self.precision.minimize_over_missing_values(scaled_rows, missing_mask, covariance_sum, weights)
        scale = np.where(spectrum.variances > 0, spectrum.scale, 0)
        imputed_rows = np.where(missing_mask, spectrum.mean + scaled_rows * scale, rows)
        moments = Moments.from_rows(imputed_rows, weights)
        if covariance_sum is not None:
            moments = moments.add_scatter(covariance_sum * np.outer(scale, scale))
        return imputed_rows, moments

    def compute_moments(self, rows: FloatArray, weights: Vector | None) -> Moments:
        return self.run_expectation_step(rows, weights)[1]


ImputerFactory = Callable[[Moments], GaussianImputer]


def fit_full_covariance_imputer(moments: Moments) -> GaussianImputer:
    """Fit an imputer on scaled features, since a ridge in original units would dominate the small ones."""
    spectrum = decompose_moments(moments, STANDARDIZED)
    if moments.row_count > 2 * spectrum.feature_count:
        return GaussianImputer(spectrum, spectrum.precision)
    # With so few rows, a full covariance fits any imputation perfectly, so EM would stay at its initial values.
    return _build_low_rank_imputer(spectrum, find_elbow(spectrum.eigenvalues))


def fit_low_rank_imputer(n_components: int, scaling: Scaling, moments: Moments) -> GaussianImputer:
    """Fit an imputer with the covariance of probabilistic PCA."""
    return _build_low_rank_imputer(decompose_moments(moments, scaling), n_components)


def _build_low_rank_imputer(spectrum: Spectrum, n_components: int) -> GaussianImputer:
    return GaussianImputer(spectrum, ProbabilisticPCA.from_spectrum(spectrum, n_components).precision)


def impute_rows_by_em(
    rows: Matrix, imputer_factory: ImputerFactory, weights: Vector | None = None
) -> tuple[Matrix, Moments]:
    """Return the imputed rows and their moments after EM has converged."""
    missing_mask = np.isnan(rows)
    # The median of a constant column is that constant exactly.
    medians = np.nanmedian(np.where(missing_mask.all(axis=0), 0, rows), axis=0)
    imputed_rows = np.where(missing_mask, medians, rows)
    moments = Moments.from_rows(imputed_rows, weights)
    if not missing_mask.any() or not has_variance(moments):
        return imputed_rows, moments
    deviation = np.sqrt(np.maximum(moments.sums_of_squares, 0) / moments.total_weight)
    divisor = np.where(deviation > 0, deviation, 1)
    for _ in range(_MAX_ITERATIONS):
        raise_if_cancelled()
        previous_rows = imputed_rows
        imputed_rows, moments = imputer_factory(moments).run_expectation_step(rows, weights)
        if (((imputed_rows - previous_rows) / divisor) ** 2).sum() < _TOLERANCE**2 * missing_mask.sum():
            break
    return imputed_rows, moments
