"""Sparse PCA by truncated power iteration with Schur deflation, with one total count of non-zero loadings."""

from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import ClassVar

import numpy as np

from pcaserve.errors import Invalid
from pcaserve.pca.core.arrays import Matrix, Vector, get_leading_signs
from pcaserve.pca.core.decomposition import decompose_symmetric_matrix
from pcaserve.pca.core.quadratic_form import QuadraticForm
from pcaserve.pca.core.rotation import compute_varimax_rotation
from pcaserve.pca.core.spectrum import Spectrum
from pcaserve.pca.methods.standard import StandardPCA

DEFAULT_SPARSITY = 0.75
_MAX_ITERATIONS = 200
_SPARSIFICATION_STEPS = 10


@dataclass(frozen=True)
class SparsePCA(StandardPCA):
    """Sparse PCA. Components are correlated, so `explained_variance` is the adjusted variance (Zou et al., 2006)."""

    method: ClassVar[str] = "sparse"

    def get_summary(self) -> dict[str, float | int | str]:
        return {"sparsity": float((self.components == 0).mean())}

    def compute_textbook_limits(self, alpha: float) -> None:
        return None

    @cached_property
    def quadratic_forms(self) -> tuple[QuadraticForm, QuadraticForm, QuadraticForm]:
        span_basis = np.linalg.qr(self.components.T)[0].T
        variances, rotation = decompose_symmetric_matrix(self._score_covariance)
        t2_form = QuadraticForm(rotation[: len(variances)] @ self.components, 1 / variances)
        return self.spectrum.precision, QuadraticForm(span_basis, -np.ones(len(span_basis)), 1.0), t2_form

    @cached_property
    def _directions_and_weights(self) -> tuple[Matrix, Matrix]:
        form_indices = np.repeat(np.arange(3), [len(form.basis) for form in self.quadratic_forms])
        weights = np.eye(3)[form_indices] * np.concatenate([form.weights for form in self.quadratic_forms])[:, None]
        return (np.vstack([form.basis for form in self.quadratic_forms]) / self.spectrum.scale).T, weights

    @cached_property
    def _score_covariance(self) -> Matrix:
        return np.asarray(self.components @ self.spectrum.multiply_covariance(self.components.T))

    @property
    def _score_variance(self) -> Vector:
        return self._score_covariance.diagonal()

    @property
    def _inverse_components(self) -> Matrix:
        """The least-squares map from scores to scaled rows."""
        return np.asarray(np.linalg.pinv(self.components.T))


def fit_sparse_pca(spectrum: Spectrum, n_components: int, whiten: bool, sparsity: float | None) -> SparsePCA:
    """Fit components in which a fraction `sparsity` of the loadings are zero."""
    n_components = min(n_components, spectrum.rank)
    spectrum = spectrum.truncate_axes(n_components)
    loading_count = n_components * spectrum.feature_count
    nonzero_count = round(loading_count * (1 - (DEFAULT_SPARSITY if sparsity is None else sparsity)))
    if sparsity is not None and nonzero_count < n_components:
        raise Invalid(
            "empty_component",
            f"sparsity={sparsity} leaves {nonzero_count} non-zero loadings for {n_components} components, so one "
            f"would be empty. With {spectrum.feature_count} features it can be "
            f"at most {1 - 1 / spectrum.feature_count:.4g}.",
        )
    # The iteration finds a local optimum, so it starts from both the dense and the varimax components.
    dense_loadings = spectrum.axes[:n_components].T * np.sqrt(spectrum.eigenvalues[:n_components])
    rotated_loadings = dense_loadings @ compute_varimax_rotation(dense_loadings, tolerance=1e-3, max_iterations=30)
    initial_loadings = dense_loadings, rotated_loadings[:, np.argsort(-(rotated_loadings**2).sum(axis=0))]
    nonzero_count = max(nonzero_count, n_components)
    candidates = [_run_power_iteration(spectrum, loadings, nonzero_count) for loadings in initial_loadings]
    components, variances = _sort_by_adjusted_variance(spectrum, max(candidates, key=itemgetter(0))[1])
    return SparsePCA(spectrum, variances, whiten, components * get_leading_signs(components)[:, None] + 0.0)


def _run_power_iteration(spectrum: Spectrum, initial_loadings: Matrix, nonzero_count: int) -> tuple[float, Matrix]:
    """Return the largest total adjusted variance of any iterate, and that iterate's components as columns."""
    gradients, best_iterate, previous_variance = initial_loadings, (-1.0, initial_loadings), 0.0
    nonzero_counts = np.geomspace(initial_loadings.size, nonzero_count, _SPARSIFICATION_STEPS).round().astype(int)[1:]
    for step in range(_MAX_ITERATIONS):
        columns = _keep_largest_entries(gradients, nonzero_counts[min(step, len(nonzero_counts) - 1)])
        covariance_products = spectrum.multiply_covariance(columns)
        jitter = 1e-13 * spectrum.total_variance * np.eye(columns.shape[1])
        factor = np.linalg.cholesky(columns.T @ covariance_products + jitter)
        # Each column is the covariance of the features with that component's residual on the earlier ones.
        gradients = covariance_products @ np.linalg.inv(factor).T
        variance = float((factor.diagonal() ** 2).sum())
        if step >= len(nonzero_counts) - 1:
            best_iterate = max(best_iterate, (variance, columns), key=itemgetter(0))
            if abs(variance - previous_variance) <= 1e-7 * variance:
                break
        previous_variance = variance
    return best_iterate


def _keep_largest_entries(gradients: Matrix, nonzero_count: int) -> Matrix:
    """Zero all but the `nonzero_count` largest entries of `gradients`, and normalize each column."""
    magnitudes = np.abs(gradients)
    # Each component first gets a distinct feature, so that none is empty or a duplicate.
    is_unassigned = np.ones(len(magnitudes), bool)
    for column in range(magnitudes.shape[1]):
        feature_index = np.where(is_unassigned, magnitudes[:, column], -1).argmax()
        magnitudes[feature_index, column], is_unassigned[feature_index] = np.inf, False
    largest_indices = np.argpartition(-magnitudes, nonzero_count - 1, axis=None)[:nonzero_count]
    columns = np.zeros(gradients.shape)
    columns.flat[largest_indices] = gradients.flat[largest_indices]
    return np.asarray(columns / np.maximum(np.linalg.norm(columns, axis=0), np.finfo(float).tiny))


def _sort_by_adjusted_variance(spectrum: Spectrum, columns: Matrix) -> tuple[Matrix, Vector]:
    """Return the `columns` with positive adjusted variance as rows, in greedy descending order, and the variances."""
    covariance = columns.T @ spectrum.multiply_covariance(columns)
    order, variances = [], []
    for _ in range(len(covariance)):
        pivot = int(covariance.diagonal().argmax())
        if covariance[pivot, pivot] <= 1e-12 * spectrum.total_variance:
            break
        order.append(pivot)
        variances.append(covariance[pivot, pivot])
        covariance = covariance - np.outer(covariance[pivot], covariance[pivot] / covariance[pivot, pivot])
    return columns.T[order], np.array(variances)
