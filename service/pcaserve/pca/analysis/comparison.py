"""Comparison of two linear models, and the map between their scores."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pcaserve.pca.analysis.loadings import get_scaled_encoder
from pcaserve.pca.core.arrays import Indices, Matrix, Vector
from pcaserve.pca.methods.base import Projection


@dataclass(frozen=True)
class ScoreMap:
    """The least-squares map on the first model's training rows: second scores ≈ first scores @ matrix + offset."""

    matrix: Matrix
    offset: Vector
    variance: Vector  # of each second score on those rows
    residual_variance: Vector  # the part that the map does not explain

    @property
    def residual(self) -> float:
        return float(self.residual_variance.sum() / (self.variance.sum() or 1))

    @property
    def residuals(self) -> Vector:
        return self.residual_variance / np.where(self.variance > 0, self.variance, 1)


@dataclass(frozen=True)
class ProjectionPair:
    first: Projection
    second: Projection
    # The indices of the shared features in each model.
    first_indices: Indices
    second_indices: Indices

    @cached_property
    def cosines(self) -> Matrix:
        """The cosine between each component of the first model and each of the second. Absent features count as 0."""
        first_components = self.first.get_linear_map()[0][:, self.first_indices]
        second_components = self.second.get_linear_map()[0][:, self.second_indices]
        return np.asarray(first_components @ second_components.T).clip(-1, 1)

    def compute_principal_angles(self) -> Vector:
        """Return the principal angles between the two component subspaces, in degrees, ascending."""
        first_basis = np.linalg.qr(self.first.get_linear_map()[0].T)[0][self.first_indices]
        second_basis = np.linalg.qr(self.second.get_linear_map()[0].T)[0][self.second_indices]
        cosines = np.linalg.svdvals(first_basis.T @ second_basis)
        angles: Vector = np.degrees(np.arccos(cosines.clip(0, 1)))
        return angles

    def compute_feature_shifts(self) -> tuple[Vector, Vector]:
        """Return each shared feature's mean shift and second deviation, divided by its first deviation (NaN if 0)."""
        first_spectrum, second_spectrum = self.first.spectrum, self.second.spectrum
        first_deviations = (first_spectrum.scale * np.sqrt(first_spectrum.variances))[self.first_indices]
        second_deviations = (second_spectrum.scale * np.sqrt(second_spectrum.variances))[self.second_indices]
        divisor = np.where(first_deviations > 0, first_deviations, np.nan)
        return self._mean_shift / divisor, second_deviations / divisor

    def fit_score_map(self) -> ScoreMap:
        """Fit the least-squares map from the first model's scores to the second's."""
        spectrum = self.first.spectrum
        shared_encoder, unexplained_variance = self._restrict_second_encoder()
        # The second model's scores as weights on the first model's scaled features.
        weights = np.zeros((spectrum.feature_count, self.second.n_components))
        weights[self.first_indices] = shared_encoder * spectrum.scale[self.first_indices, None]
        factor = spectrum.compute_covariance_factor()
        source_scores, target_scores = factor @ get_scaled_encoder(self.first), factor @ weights
        divisor = np.linalg.norm(source_scores, axis=0)
        matrix = np.linalg.lstsq(source_scores / divisor, target_scores)[0] / divisor[:, None]
        if (truncated_eigenvalues := spectrum.eigenvalues[len(factor) :]).size:
            # The directions that a very wide model does not store share one variance.
            truncated_norms = (weights**2).sum(axis=0) - ((spectrum.axes @ weights) ** 2).sum(axis=0)
            truncated_variance = truncated_eigenvalues.sum() / (spectrum.feature_count - len(factor))
            unexplained_variance = unexplained_variance + np.maximum(truncated_norms, 0) * truncated_variance
        residual_variance = ((target_scores - source_scores @ matrix) ** 2).sum(axis=0) + unexplained_variance
        variance = (target_scores**2).sum(axis=0) + unexplained_variance
        return ScoreMap(matrix, -self._mean_shift @ shared_encoder, variance, residual_variance)

    @property
    def _mean_shift(self) -> Vector:
        return self.second.spectrum.mean[self.second_indices] - self.first.spectrum.mean[self.first_indices]

    def _restrict_second_encoder(self) -> tuple[Matrix, Vector]:
        """Return the second encoder with unshared features regressed on shared ones, and the residual variance."""
        spectrum, encoder = self.second.spectrum, self.second.get_linear_map()[1]
        shared_encoder = encoder[self.second_indices]
        other_indices = np.setdiff1d(np.arange(spectrum.feature_count), self.second_indices)
        if not other_indices.size:
            return shared_encoder, np.zeros(shared_encoder.shape[1])
        rows = spectrum.compute_covariance_factor() * spectrum.scale
        predictors, target = rows[:, self.second_indices], rows[:, other_indices] @ encoder[other_indices]
        divisor = np.linalg.norm(predictors, axis=0)
        divisor[divisor == 0] = 1
        slopes = np.linalg.lstsq(predictors / divisor, target, rcond=1e-6)[0] / divisor[:, None]
        return shared_encoder + slopes, ((target - predictors @ slopes) ** 2).sum(axis=0)
