"""Kernel PCA: standard PCA on the coordinates of a feature map, with statistics computed in feature space."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from pcaserve.cancellation import raise_if_cancelled
from pcaserve.pca.core.arrays import FloatArray, Mask, Matrix, Vector, compute_squared_norms, map_row_chunks
from pcaserve.pca.core.distributions import compute_chi2_limit
from pcaserve.pca.core.spectrum import Spectrum
from pcaserve.pca.methods.base import DISTANCE, RECONSTRUCTION_ERROR, Projection
from pcaserve.pca.methods.contributions import find_top_indices
from pcaserve.pca.methods.feature_map import MIN_CLUSTER_SIZE, FeatureMap
from pcaserve.pca.methods.preimage import PreimageMap
from pcaserve.pca.methods.standard import StandardPCA

_MAX_CANDIDATE_FEATURES = 8
_MIN_LINEAR_FRACTION = 0.5  # of the distance in feature space
_LINEAR_OUTLIER_ALPHA = 1e-4


@dataclass(frozen=True)
class KernelPCA(Projection):
    feature_map: FeatureMap
    inner: StandardPCA
    preimage: PreimageMap | None  # None in a fold's model
    deciles: Matrix  # per feature: the candidate values for explanations
    # `distance` is the larger of the distance in feature space and this multiple of the linear distance.
    linear_weight: float = 0.0

    method: ClassVar[str] = "kernel"
    is_linear: ClassVar[bool] = False
    contains_training_rows: ClassVar[bool] = True

    @property
    def component_spectrum(self) -> Spectrum:
        return self.inner.spectrum

    def project_rows(self, rows: FloatArray) -> Matrix:
        return map_row_chunks(self._project_chunk, rows, len(self.feature_map.landmarks))

    def inverse_transform(self, scores: FloatArray) -> Matrix:
        return self.smoothed_preimage(scores)

    @cached_property
    def smoothed_preimage(self) -> PreimageMap:
        """The pre-image map, refitted if it has enough centers to memorize training rows, as release 0.1.0 stored."""
        assert self.preimage
        if len(self.preimage.centers) <= max(self.spectrum.row_count // MIN_CLUSTER_SIZE, 1):
            return self.preimage
        return PreimageMap.from_scores(self.preimage.centers, self.preimage(self.preimage.centers))

    def reconstruct_rows(self, rows: FloatArray) -> tuple[Matrix, Vector]:
        scores_and_error = map_row_chunks(self._compute_scores_and_error, rows, len(self.feature_map.landmarks))
        return self.inverse_transform(scores_and_error[:, :-1]), scores_and_error[:, -1].copy()

    def compute_statistics(self, rows: FloatArray) -> Matrix:
        return self._compute_combined_statistics(rows, rows)

    def _compute_combined_statistics(self, rows: FloatArray, linear_rows: FloatArray) -> Matrix:
        statistics = self._compute_feature_space_statistics(rows)
        if self.linear_weight:
            statistics[:, DISTANCE] = np.maximum(statistics[:, DISTANCE], self._compute_linear_distances(linear_rows))
        return self._add_constant_penalty(statistics, rows)

    def _compute_linear_distances(self, rows: FloatArray) -> Vector:
        return self.linear_weight * self._linear_model.compute_unpenalized_statistics(rows)[:, DISTANCE]

    def compute_all_scores(self, rows: Matrix) -> tuple[Matrix, Vector]:
        """Return the scores for every eigenvalue, and the squared norm of the remainder in feature space."""
        kernel_values, squared_norms = self.feature_map.evaluate_rows(rows)
        scores = kernel_values @ self._kernel_to_axes - self._mean_along_axes
        remainders = self._compute_centered_norms(kernel_values, squared_norms) - compute_squared_norms(scores)
        return scores, np.maximum(remainders, 0)

    def compute_contributions(self, rows: Matrix, statistic_index: int) -> tuple[Matrix, Matrix]:
        """Return closed-form contributions for `rows` with a large linear distance, and searched ones otherwise."""
        original_statistics = self._compute_feature_space_statistics(rows)[:, statistic_index]
        if statistic_index != DISTANCE or not self.linear_weight:
            return self._search_corrections(rows, statistic_index, original_statistics)
        contributions, expected_values = self._linear_model.compute_contributions(rows, DISTANCE)
        contributions *= self.linear_weight
        linear_limit = self.linear_weight * compute_chi2_limit(self.spectrum.feature_count, _LINEAR_OUTLIER_ALPHA)
        thresholds = np.minimum(_MIN_LINEAR_FRACTION * original_statistics, linear_limit)
        if (is_nonlinear := self._compute_linear_distances(rows) < thresholds).any():
            corrections = self._search_corrections(rows[is_nonlinear], DISTANCE, original_statistics[is_nonlinear])
            contributions[is_nonlinear], expected_values[is_nonlinear] = corrections
        return contributions, expected_values

    def _search_corrections(
        self, rows: Matrix, statistic_index: int, original_statistics: Vector
    ) -> tuple[Matrix, Matrix]:
        """Return contributions from substituting deciles in the features farthest from the nearest cluster mean."""
        nearest_means = self.feature_map.find_nearest_cluster_means(rows)
        offsets = ((rows - nearest_means) / self.spectrum.scale).clip(-1e150, 1e150) ** 2
        decile_indices = np.abs(nearest_means - self.deciles[:, None]).argmin(axis=0)
        expected_values = np.take_along_axis(self.deciles, decile_indices, 0)
        # If no single correction lowers the statistic, the offsets alone rank the features.
        offset_fractions = offsets / np.maximum(offsets.sum(axis=1, keepdims=True), 1e-300)
        contributions = offset_fractions * (1e-6 * original_statistics[:, None])
        row_indices = np.arange(len(rows))
        for feature_indices in find_top_indices(offsets, _MAX_CANDIDATE_FEATURES).T:
            raise_if_cancelled()
            candidate_values = self.deciles[:, feature_indices]
            candidate_rows = np.tile(rows, (len(candidate_values), 1, 1))
            candidate_rows[:, row_indices, feature_indices] = candidate_values
            statistics = self._compute_feature_space_statistics(candidate_rows.reshape(-1, rows.shape[1]))
            statistics = statistics[:, statistic_index].reshape(candidate_values.shape)
            contributions[row_indices, feature_indices] += np.maximum(original_statistics - statistics.min(axis=0), 0)
            expected_values[row_indices, feature_indices] = candidate_values[statistics.argmin(axis=0), row_indices]
        return contributions, expected_values

    def impute_missing_values(self, rows: FloatArray) -> Matrix:
        """Impute `rows` from the nearest cluster mean or by linear regression, whichever gives the smaller distance."""
        imputed_rows, is_incomplete = rows.astype(np.float64), np.isnan(rows).any(axis=1)
        cluster_rows = self.feature_map.impute_missing_values(imputed_rows[is_incomplete])
        linear_rows = self._linear_model.impute_missing_values(imputed_rows[is_incomplete])
        cluster_distances = self._compute_feature_space_statistics(cluster_rows)[:, DISTANCE]
        linear_distances = self._compute_feature_space_statistics(linear_rows)[:, DISTANCE]
        is_cluster_closer = cluster_distances < linear_distances
        imputed_rows[is_incomplete] = np.where(is_cluster_closer[:, None], cluster_rows, linear_rows)
        return imputed_rows

    def compute_imputed_statistics(self, imputed_rows: FloatArray, missing_mask: Mask) -> Matrix:
        """Return the statistics of `imputed_rows`, with the linear distance minimized over the missing cells."""
        linear_rows = self._linear_model.impute_missing_values(np.where(missing_mask, np.nan, imputed_rows))
        return self._compute_combined_statistics(imputed_rows, linear_rows)

    def flip_signs(self, signs: Vector) -> Self:
        preimage = self.preimage and self.preimage.flip_signs(signs)
        return replace(self, inner=self.inner.flip_signs(signs), preimage=preimage)

    def get_summary(self) -> dict[str, float | int | str]:
        gamma_field = {} if self.feature_map.kernel == "linear" else {"gamma": self.feature_map.gamma}
        return {**gamma_field, "n_landmarks": len(self.feature_map.landmarks)}

    def get_limit_ceilings(self) -> Vector:
        """Return ceilings below the statistics of the one point to which an RBF kernel maps all distant rows."""
        ceilings = super().get_limit_ceilings()
        if self.feature_map.kernel == "rbf":
            center = self.inner.spectrum.mean
            axis_terms = self._mean_along_axes**2 @ self._axis_weights
            asymptotic_statistics = axis_terms + (1 + center @ center) * self._norm_weights
            bounded_indices = [RECONSTRUCTION_ERROR] if self.linear_weight else [DISTANCE, RECONSTRUCTION_ERROR]
            ceilings[bounded_indices] = 0.9 * asymptotic_statistics[bounded_indices]
        return ceilings

    def _project_chunk(self, rows: FloatArray) -> Matrix:
        weights, offset = self._encoder
        return np.asarray(self.feature_map.evaluate_kernel(self.feature_map.standardize_rows(rows)) @ weights - offset)

    def _compute_scores_and_error(self, rows: FloatArray) -> Matrix:
        """Return the scores and, as a last column, the centered squared norm minus that of the scores."""
        kernel_values, squared_norms = self.feature_map.evaluate_rows(rows)
        weights, offset = self._encoder
        scores = kernel_values @ weights - offset
        retained_norms = scores**2 @ self.explained_variance if self.whiten else compute_squared_norms(scores)
        errors = self._compute_centered_norms(kernel_values, squared_norms) - retained_norms
        return np.column_stack([scores, np.maximum(errors, 0)])

    def _compute_feature_space_statistics(self, rows: FloatArray) -> Matrix:
        """Return the statistics without the linear distance and the constant penalty."""
        return map_row_chunks(self._compute_chunk_statistics, rows, len(self.feature_map.landmarks))

    def _compute_chunk_statistics(self, rows: FloatArray) -> Matrix:
        """Return the statistics of `rows`: the centered squared norm over the ridge, corrected along each axis."""
        kernel_values, squared_norms = self.feature_map.evaluate_rows(rows)
        # A fold's model scores too few rows to amortize the product of the two matrices.
        if self.preimage:
            coordinates = kernel_values @ self._kernel_to_axes
        else:
            coordinates = kernel_values @ self.feature_map.normalizer @ self._axes
        coordinates -= self._mean_along_axes
        coordinates *= coordinates
        statistics = coordinates @ self._axis_weights
        statistics += np.outer(self._compute_centered_norms(kernel_values, squared_norms), self._norm_weights)
        return np.asarray(np.maximum(statistics, 0, out=statistics))

    def _compute_centered_norms(self, kernel_values: Matrix, squared_norms: Vector) -> Vector:
        center = self.inner.spectrum.mean
        centered_norms: Vector = squared_norms - 2 * (kernel_values @ self._mean_weights) + center @ center
        return centered_norms

    @property
    def _axes(self) -> Matrix:
        """The principal axes in feature space, as columns."""
        return self.inner.spectrum.axes[: self.inner.spectrum.rank].T

    @cached_property
    def _kernel_to_axes(self) -> Matrix:
        return np.asarray(self.feature_map.normalizer @ self._axes)

    @cached_property
    def _mean_along_axes(self) -> Vector:
        return np.asarray(self.inner.spectrum.mean @ self._axes)

    @cached_property
    def _axis_weights(self) -> Matrix:
        variances, ridge = self.inner.spectrum.eigenvalues[: self._axes.shape[1]], self.inner.spectrum.ridge
        is_retained = np.arange(len(variances)) < self.n_components
        return np.column_stack([1 / (variances + ridge) - 1 / ridge, -1.0 * is_retained, is_retained / variances])

    @cached_property
    def _norm_weights(self) -> Vector:
        return np.array([1 / self.inner.spectrum.ridge, 1, 0])

    @cached_property
    def _mean_weights(self) -> Vector:
        return np.asarray(self.feature_map.normalizer @ self.inner.spectrum.mean)

    @cached_property
    def _linear_model(self) -> StandardPCA:
        return StandardPCA.from_spectrum(self.spectrum, 1)

    @cached_property
    def _encoder(self) -> tuple[Matrix, Vector]:
        encoder = self.inner.get_linear_map()[1]
        return self.feature_map.normalizer @ encoder, self.inner.spectrum.mean @ encoder
