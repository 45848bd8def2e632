"""Estimators of the linear methods, which build a projection and its held-out statistics from training data."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from pcaserve.errors import Invalid
from pcaserve.pca.core.arrays import Indices, Matrix, Vector, compute_squared_norms, get_strided_slice, map_row_chunks
from pcaserve.pca.core.config import FitConfig
from pcaserve.pca.core.decomposition import decompose_with_scores
from pcaserve.pca.core.scaling import UNLIMITED_TOLERANCE
from pcaserve.pca.core.spectrum import MAX_AXES, Spectrum
from pcaserve.pca.methods.base import DISTANCE, RECONSTRUCTION_ERROR, Projection
from pcaserve.pca.methods.probabilistic import ProbabilisticPCA
from pcaserve.pca.methods.sparse import fit_sparse_pca
from pcaserve.pca.methods.standard import StandardPCA
from pcaserve.pca.training import leave_one_out
from pcaserve.pca.training.data import TrainingData, compute_statistics_with_missing
from pcaserve.pca.training.folds import MIN_HELD_OUT_ROWS
from pcaserve.pca.training.holdout_correction import correct_unique_rows, correct_unseen_regimes, expects_new_columns
from pcaserve.pca.training.imputation import ImputerFactory, fit_full_covariance_imputer, fit_low_rank_imputer
from pcaserve.pca.training.rounding import NoisyConstants, drop_noise_eigenvalues

_MIN_LEAVE_ONE_OUT_ROWS = 40
_MAX_LEAVE_ONE_OUT_WEIGHT_FRACTION = 0.1
_LEAVE_ONE_OUT_MULTIPLICATIONS = 2**29


@dataclass(frozen=True)
class HeldOutStatistics:
    """The statistics of distinct sampled rows under models that were fitted without them."""

    indices: Indices  # in the sample, ascending
    raw_statistics: Matrix
    corrected_statistics: Matrix  # for regimes that only the held-out rows have
    are_rows_independent: bool = False


class StandardEstimator:
    """The estimator of standard PCA. The other estimators override the steps in which they differ."""

    supports_partial_fit = True
    supports_leave_one_out = True
    imputer_needs_n_components = False

    def __init__(self, training_data: TrainingData, config: FitConfig, constants: NoisyConstants | None = None) -> None:
        self.data, self.config, self.scaling = training_data, config, config.scaling
        sample, moments = training_data.sample, training_data.moments
        spectrum, factor_scores = decompose_with_scores(moments, self.scaling)
        spectrum = drop_noise_eigenvalues(spectrum, sample)
        spectrum = constants.widen_tolerance(spectrum) if constants else spectrum
        self._expects_new_columns = expects_new_columns(spectrum, sample)
        self.spectrum = self._exempt_empty_columns(spectrum)
        is_factor_of_sample = len(moments.scatter_or_factor) == len(sample) == spectrum.row_count
        self._sample_scores = factor_scores if is_factor_of_sample and config.center and not config.weighted else None

    @staticmethod
    def get_imputer_factory(config: FitConfig, n_components: int | None) -> ImputerFactory:
        """Return the function that fits an imputation model for the training rows."""
        return fit_full_covariance_imputer

    def limit_component_count(self, n_components: int) -> int:
        """Return the selected `n_components`, reduced to the most that the method supports."""
        return min(n_components, self.spectrum.rank)

    def build_projection(self, spectrum: Spectrum, n_components: int) -> Projection:
        """Build a projection from the spectrum of all rows or of a fold's training rows."""
        return StandardPCA.from_spectrum(spectrum, n_components, self.config.whiten)

    def fit_projection(self, n_components: int) -> tuple[Projection, HeldOutStatistics]:
        """Return the model of all rows, and the held-out statistics that calibrate it."""
        spectrum, sample, moments = self.spectrum, self.data.sample, self.data.moments
        if len(sample) == spectrum.row_count and not self.data.has_missing_values:
            spectrum = spectrum.refine_eigenpairs(sample, n_components, self.data.weights, moments, self.scaling.center)
        projection = self.build_projection(spectrum, n_components)
        return projection, self.score_held_out_rows(projection)

    def score_held_out_rows(self, projection: Projection) -> HeldOutStatistics:
        """Score sampled rows by leave-one-out if that is valid, and otherwise by refitting each fold."""
        if held_out_statistics := self._score_by_leave_one_out(projection.n_components):
            return held_out_statistics
        fold_indices, statistics = [np.empty(0, np.intp)], [np.empty((0, 3))]
        for fold_spectrum, held_out_indices in self.iter_folds():
            fold_projection = self.build_projection(fold_spectrum, projection.n_components)
            fold_indices.append(held_out_indices)
            statistics.append(compute_statistics_with_missing(fold_projection, self.data.sample[held_out_indices]))
        indices = np.concatenate(fold_indices)
        indices, raw_statistics = np.sort(indices), np.vstack(statistics)[indices.argsort()]
        rows, distinct_count = self.data.sample[indices], self.data.distinct_count
        corrected_statistics = correct_unseen_regimes(raw_statistics, rows, projection, distinct_count)
        return HeldOutStatistics(indices, raw_statistics, corrected_statistics)

    def iter_folds(self) -> Iterator[tuple[Spectrum, Indices]]:
        """Yield each fold's training spectrum and the indices of its held-out rows in the sample."""
        for fold_spectrum, held_out_indices in self.data.iter_folds(self.scaling):
            yield self._exempt_empty_columns(fold_spectrum), held_out_indices

    def iter_validation_folds(self) -> Iterator[tuple[Spectrum, Matrix]]:
        """Yield each fold's training spectrum and its imputed held-out rows."""
        for fold_spectrum, held_out_indices in self.iter_folds():
            rows = self.data.sample[held_out_indices]
            if self.data.has_missing_values:
                rows = StandardPCA.from_spectrum(fold_spectrum, 1).impute_missing_values(rows)
            yield fold_spectrum, rows

    def get_held_out_candidates(self) -> Indices:
        """Return the indices of the sampled rows that may be scored."""
        return self.data.distinct_indices

    def compute_scores(self, indices: Indices) -> tuple[Matrix, Vector]:
        """Return the scores of sampled rows for every eigenvalue, and the squared norm of the remainder."""
        spectrum = self.spectrum
        if self._sample_scores is None:
            dtype: type[np.floating[Any]] = np.float32 if self.data.statistics.used_float32 else np.float64
            axes = spectrum.axes.T.astype(dtype, copy=False)
            scores = map_row_chunks(
                lambda rows: np.matmul(spectrum.standardize_rows(rows), axes, dtype=dtype),
                self._select_sample_rows(indices),
                spectrum.feature_count,
            )
        else:
            scores = self._sample_scores[indices]
        return scores[:, : spectrum.rank], compute_squared_norms(scores[:, spectrum.rank :])

    def _score_by_leave_one_out(self, n_components: int) -> HeldOutStatistics | None:
        """Return the closed-form statistics, or None if the rows are dependent or the formula does not apply."""
        spectrum, moments, indices = self.spectrum, self.data.moments, self.get_held_out_candidates()
        if (
            not self.supports_leave_one_out
            or self.data.has_missing_values
            or self.scaling.indicator_columns
            or spectrum.rank > MAX_AXES
            or len(indices) < _MIN_LEAVE_ONE_OUT_ROWS
            # The number of copies of a row is known only if the sample holds every row.
            or (len(self.data.distinct_indices) < len(self.data.sample) and not self.data.split.is_complete)
            or self.data.distinct_weights.max() > _MAX_LEAVE_ONE_OUT_WEIGHT_FRACTION * moments.degrees_of_freedom
        ):
            return None
        max_count = max(_LEAVE_ONE_OUT_MULTIPLICATIONS // spectrum.axes.size, 3 * MIN_HELD_OUT_ROWS)
        indices = indices[get_strided_slice(len(indices), max_count)]
        scores, remainders = self.compute_scores(indices)
        distinct_count, weights = self.data.distinct_count, self.data.distinct_weights[indices]
        if not leave_one_out.are_rows_independent(scores, spectrum.eigenvalues, len(indices) / distinct_count):
            return None
        statistics, in_sample_distances = leave_one_out.compute_statistics(
            scores, weights, spectrum, moments, n_components, self.scaling.center
        )
        if self.scaling.scale and self.scaling.center:
            rows = self._select_sample_rows(indices)
            if (factors := leave_one_out.compute_rescaling_factors(rows, weights, spectrum, moments)) is None:
                return None
            statistics[:, RECONSTRUCTION_ERROR] *= factors
            if spectrum.rank < spectrum.feature_count / 2:  # otherwise `distance` hardly depends on the scale
                statistics[:, DISTANCE] *= factors
        statistics[:, DISTANCE] += remainders / spectrum.ridge
        statistics[:, RECONSTRUCTION_ERROR] += remainders
        rows_per_feature = distinct_count / spectrum.feature_count
        corrected_statistics = correct_unique_rows(statistics, in_sample_distances, rows_per_feature)
        return HeldOutStatistics(indices, statistics, corrected_statistics, are_rows_independent=True)

    def _exempt_empty_columns(self, spectrum: Spectrum) -> Spectrum:
        """Remove the constant penalty from all-zero columns if normal rows are expected to use them."""
        if not self._expects_new_columns:
            return spectrum
        is_empty = (spectrum.variances == 0) & (spectrum.mean == 0)
        tolerance = 0 if spectrum.constant_tolerance is None else spectrum.constant_tolerance
        return replace(spectrum, constant_tolerance=np.where(is_empty, UNLIMITED_TOLERANCE, tolerance))

    def _select_sample_rows(self, indices: Indices) -> Matrix:
        return self.data.sample if len(indices) == len(self.data.sample) else self.data.sample[indices]


class ProbabilisticEstimator(StandardEstimator):
    imputer_needs_n_components = True

    @staticmethod
    def get_imputer_factory(config: FitConfig, n_components: int | None) -> ImputerFactory:
        if n_components is None:
            return fit_full_covariance_imputer
        return partial(fit_low_rank_imputer, n_components, config.scaling)

    def limit_component_count(self, n_components: int) -> int:
        return limit_probabilistic_components(n_components, self.spectrum, self.config, self.data.distinct_count)

    def build_projection(self, spectrum: Spectrum, n_components: int) -> Projection:
        return ProbabilisticPCA.from_spectrum(spectrum, n_components, self.config.whiten)


class SparseEstimator(StandardEstimator):
    supports_leave_one_out = False

    def build_projection(self, spectrum: Spectrum, n_components: int) -> Projection:
        return fit_sparse_pca(spectrum, n_components, self.config.whiten, self.config.sparsity)


def limit_probabilistic_components(n_components: int, spectrum: Spectrum, config: FitConfig, row_count: int) -> int:
    """Limit `n_components` so that a direction remains for the noise estimate, unless the rows span every feature."""
    rank = spectrum.rank
    if n_components < rank or spectrum.is_truncated or rank == spectrum.feature_count - len(spectrum.constant_indices):
        return min(n_components, rank)
    if rank > 1 and not isinstance(config.n_components, int):
        return rank - 1
    if rank < row_count - 1:
        return rank  # the features are exactly collinear, so new rows have no noise either
    raise Invalid(
        "too_many_components",
        f"n_components={n_components} must be less than the rank of the training data (rank={rank}, "
        f"n_samples={spectrum.row_count}) for method=probabilistic, which estimates the noise from the remainder.",
        rank=rank,
    )
