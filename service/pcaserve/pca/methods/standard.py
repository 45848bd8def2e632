"""Standard PCA, and the base class of the other linear methods."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
lazy from scipy.sparse import csr_array

from pcaserve.pca.core import distributions
from pcaserve.pca.core.arrays import (
    FloatArray,
    Mask,
    Matrix,
    Vector,
    compute_squared_norms,
    get_leading_signs,
    map_row_chunks,
    sum_over_columns,
)
from pcaserve.pca.core.quadratic_form import QuadraticForm
from pcaserve.pca.core.spectrum import Spectrum
from pcaserve.pca.methods.base import DISTANCE, RECONSTRUCTION_ERROR, T2, Projection

_FLOAT64 = np.dtype(np.float64)
_SPARSE_CHUNK_CELLS = 2**21
_MAX_OFFSET_DEVIATIONS = 1_000
_MAX_CONTRIBUTION_MAP_FEATURES = 256  # a larger matrix would delay the first explanation


@dataclass(frozen=True)
class StandardPCA(Projection):
    components: Matrix

    method: ClassVar[str] = "standard"

    @classmethod
    def from_spectrum(cls, spectrum: Spectrum, n_components: int, whiten: bool = False) -> Self:
        """Build the model from the leading axes of `spectrum`, with each largest loading positive."""
        axes = spectrum.axes[: min(n_components, spectrum.rank)]
        components = axes * get_leading_signs(axes)[:, None]
        return cls(spectrum.truncate_axes(n_components), spectrum.eigenvalues[:n_components], whiten, components)

    def project_rows(self, rows: FloatArray | csr_array) -> Matrix:
        if not isinstance(rows, np.ndarray):
            return np.asarray(rows @ self._encoder - self.spectrum.mean @ self._encoder)
        if self._score_offset is None:
            return map_row_chunks(self._project_centered_rows, rows, rows.shape[1])
        flags = rows.flags
        if rows.dtype == _FLOAT64 and flags.forc and flags.aligned:  # BLAS reads these rows without a copy
            scores: Matrix = rows.dot(self._encoder)
        else:
            scores = map_row_chunks(self._encoder.__rmatmul__, rows, rows.shape[1])
        scores -= self._score_offset
        return scores

    def inverse_transform(self, scores: FloatArray) -> Matrix:
        rows: Matrix = scores @ self._decoder
        rows += self.spectrum.mean
        return rows

    def reconstruct_rows(self, rows: FloatArray) -> tuple[Matrix, Vector]:
        reconstruction = self.inverse_transform(self.project_rows(rows))
        return reconstruction, map_row_chunks(self._compute_reconstruction_error, rows, rows.shape[1])

    def compute_statistics(self, rows: FloatArray | csr_array) -> Matrix:
        return self._add_constant_penalty(self.compute_unpenalized_statistics(rows), rows)

    def compute_unpenalized_statistics(self, rows: FloatArray | csr_array) -> Matrix:
        """Return the statistics without the penalty for changing a constant column."""
        if isinstance(rows, np.ndarray):
            return map_row_chunks(self._compute_dense_statistics, rows, rows.shape[1])
        directions = self._directions_and_weights[0]
        chunk_size = max(_SPARSE_CHUNK_CELLS // directions.shape[1], 1)
        chunks = (rows[start : start + chunk_size] for start in range(0, rows.shape[0], chunk_size))
        return np.vstack([np.empty((0, 3)), *map(self._compute_sparse_statistics, chunks)])

    def compute_contributions(self, rows: Matrix, statistic_index: int) -> tuple[Matrix, Matrix]:
        """Return reconstruction-based contributions (Alcala and Qin, 2009) and the corrected values."""
        matrix, inverse_roots = self._contribution_maps[statistic_index]
        if matrix is None:
            form = self.quadratic_forms[statistic_index]
            normalized_gradient = form.multiply_rows(self.spectrum.standardize_rows(rows))
            normalized_gradient *= inverse_roots
        else:
            normalized_gradient = (rows - self.spectrum.mean) @ matrix
        correction = normalized_gradient * (inverse_roots * self.spectrum.scale)
        return np.square(normalized_gradient, out=normalized_gradient), np.subtract(rows, correction, out=correction)

    def impute_missing_values(self, rows: FloatArray) -> Matrix:
        missing_mask, scaled_rows = np.isnan(rows), self.spectrum.standardize_rows(rows)
        scaled_rows = self.quadratic_forms[DISTANCE].minimize_over_missing_values(scaled_rows, missing_mask)
        return np.where(missing_mask, self.spectrum.mean + scaled_rows * self.spectrum.scale, rows)

    def compute_imputed_statistics(self, imputed_rows: FloatArray, missing_mask: Mask) -> Matrix:
        """Minimize the distance and the error over the missing cells, and correct for the lost degrees of freedom."""
        statistics = self.compute_statistics(imputed_rows)
        form = self.quadratic_forms[RECONSTRUCTION_ERROR]
        scaled_rows = form.minimize_over_missing_values(self.spectrum.standardize_rows(imputed_rows), missing_mask)
        errors = np.maximum(np.vecdot(scaled_rows, form.multiply_rows(scaled_rows)), 0)
        feature_count, missing_counts = self.spectrum.feature_count, missing_mask.sum(axis=1)
        discarded_count = feature_count - self.n_components
        statistics[:, DISTANCE] *= distributions.compute_chi2_ratio(feature_count, missing_counts)
        statistics[:, RECONSTRUCTION_ERROR] = errors * distributions.compute_chi2_ratio(discarded_count, missing_counts)
        return statistics

    def flip_signs(self, signs: Vector) -> Self:
        return replace(self, components=self.components * signs[:, None])

    def get_linear_map(self) -> tuple[Matrix, Matrix]:
        return self.components, self._encoder

    def compute_textbook_limits(self, alpha: float) -> tuple[float, float] | None:
        if self.spectrum.is_truncated:
            return None
        q_limit = distributions.compute_q_limit(self.spectrum.eigenvalues[self.n_components :], alpha)
        return q_limit, distributions.compute_t2_limit(self.n_components, self.spectrum.row_count, alpha)

    @cached_property
    def quadratic_forms(self) -> tuple[QuadraticForm, QuadraticForm, QuadraticForm]:
        """The quadratic form of each of `STATISTICS`."""
        axes = self.spectrum.axes
        if len(axes) == self.spectrum.feature_count:
            # Summing the discarded directions avoids the cancellation of subtracting the retained ones.
            residual_form = QuadraticForm(axes[self.n_components :], np.ones(len(axes) - self.n_components))
        else:
            residual_form = QuadraticForm(self.components, -np.ones(self.n_components), 1.0)
        return self.spectrum.precision, residual_form, QuadraticForm(self.components, 1 / self.explained_variance)

    @cached_property
    def _contribution_maps(self) -> list[tuple[Matrix | None, Vector]]:
        return [_build_contribution_map(form, self.spectrum.scale) for form in self.quadratic_forms]

    @cached_property
    def _directions_and_weights(self) -> tuple[Matrix, Matrix]:
        """Directions (n_features, m) shared by the three forms, and their weights (m, 3) in each."""
        distance_form, residual_form, t2_form = self.quadratic_forms
        weights = np.zeros((len(distance_form.basis), 3))
        residual_slice = slice(self.n_components) if residual_form.isotropic else slice(self.n_components, None)
        weights[:, DISTANCE] = distance_form.weights
        weights[residual_slice, RECONSTRUCTION_ERROR] = residual_form.weights
        weights[: self.n_components, T2] = t2_form.weights
        return (distance_form.basis / self.spectrum.scale).T, weights

    @cached_property
    def _isotropic_weights(self) -> Vector | None:
        weights = np.array([form.isotropic for form in self.quadratic_forms])
        return weights if weights.any() else None

    def _compute_dense_statistics(self, rows: FloatArray) -> Matrix:
        centered_rows: Any = rows - self.spectrum.mean
        norms = None if self._isotropic_weights is None else compute_squared_norms(centered_rows / self.spectrum.scale)
        return self._combine_coordinates(centered_rows.dot(self._directions_and_weights[0]), norms)

    def _compute_sparse_statistics(self, rows: csr_array) -> Matrix:
        """Center implicitly, so that only the stored entries are read."""
        directions, mean, scale = self._sparse_directions, self.spectrum.mean, self.spectrum.scale
        norms = sum_over_columns(rows, lambda values, columns: ((values - mean[columns]) / scale[columns]) ** 2)
        return self._combine_coordinates(rows @ directions - mean @ directions, norms)

    def _combine_coordinates(self, coordinates: Matrix, squared_norms: Vector | None) -> Matrix:
        """Return the statistics from `coordinates` along the shared directions. `coordinates` is overwritten."""
        coordinates *= coordinates
        statistics: Matrix = coordinates.dot(self._directions_and_weights[1])
        if self._isotropic_weights is not None and squared_norms is not None:
            statistics += np.outer(squared_norms, self._isotropic_weights)
            np.maximum(statistics, 0, out=statistics)
        return statistics

    @cached_property
    def _sparse_directions(self) -> Matrix:
        """The shared directions in row-major order, which a sparse product would otherwise copy on every call."""
        return np.ascontiguousarray(self._directions_and_weights[0])

    def _project_centered_rows(self, rows: FloatArray) -> Matrix:
        scores: Matrix = (rows - self.spectrum.mean).dot(self._encoder)
        return scores

    @cached_property
    def _score_offset(self) -> Matrix | None:
        """The scores of the mean, whose subtraction replaces centering the rows; None if that would lose digits."""
        # The rounding error of an uncentered score is about machine epsilon times this magnitude.
        magnitudes = np.linalg.norm(self.spectrum.mean[:, None] * self._encoder, axis=0)
        deviations = np.sqrt(self._score_variance) / self._score_scale[:, 0]
        offset = self.spectrum.mean[None] @ self._encoder  # a row, so that one row of scores needs no broadcasting
        return offset if (magnitudes <= _MAX_OFFSET_DEVIATIONS * deviations).all() else None

    def _compute_reconstruction_error(self, rows: FloatArray) -> Vector:
        residual: Any = rows - self.spectrum.mean
        residual -= residual @ self._encoder @ self._decoder
        residual /= self.spectrum.scale
        return compute_squared_norms(residual)

    @property
    def _score_variance(self) -> Vector:
        return self.explained_variance

    @property
    def _inverse_components(self) -> Matrix:
        """The map from scores to scaled rows."""
        return self.components

    @cached_property
    def _score_scale(self) -> Matrix:
        return np.sqrt(self._score_variance)[:, None] if self.whiten else np.ones((1, 1))

    @cached_property
    def _encoder(self) -> Matrix:
        return np.ascontiguousarray((self.components / self.spectrum.scale / self._score_scale).T)

    @cached_property
    def _decoder(self) -> Matrix:
        return self._inverse_components * self.spectrum.scale * self._score_scale


def _build_contribution_map(form: QuadraticForm, scale: Vector) -> tuple[Matrix | None, Vector]:
    """Return the map from centered rows to (Mz)ⱼ / √Mⱼⱼ, or None if it is too large, and the factors 1 / √Mⱼⱼ."""
    # Correcting a feature that has no weight in the statistic cannot lower it.
    is_effective = form.diagonal > 1e-12 * max(form.diagonal.max(), 0)
    inverse_roots = is_effective / np.sqrt(np.where(is_effective, form.diagonal, 1))
    if len(scale) > _MAX_CONTRIBUTION_MAP_FEATURES:
        return None, inverse_roots
    return form.multiply_rows(np.diag(1 / scale)) * inverse_roots, inverse_roots
