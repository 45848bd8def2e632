"""Leave-one-out statistics in closed form, which replace the folds if the rows are independent.

Removing a row with scores t changes the scatter matrix S = diag(s) to S − c t tᵀ. By the Sherman-Morrison formula, the
row's quadratic form with the resolvent of the new matrix is G(z) = g(z) / (1 − c g(z)), where g(z) = Σ tⱼ² / (sⱼ − z).
`distance` is G at minus the ridge. By interlacing, the circle |z| = sₖ₊₁ separates the new matrix's k retained
eigenvalues from the others for every row, so T² and the reconstruction error are integrals of G along it.
"""

import numpy as np
from numpy.typing import NDArray

from pcaserve.pca.core.arrays import FloatArray, Matrix, Vector, compute_squared_norms, map_row_chunks
from pcaserve.pca.core.moments import Moments
from pcaserve.pca.core.spectrum import Spectrum
from pcaserve.pca.methods.base import DISTANCE, RECONSTRUCTION_ERROR, T2

_BLOCK_COUNT = 20
_MAX_DEPENDENCE_Z_SCORE = 4
_MAX_DOMINANT_ROW_FRACTION = 0.005
_MIN_RADIUS_RATIO = 1e-6  # to the last retained eigenvalue


def _build_quadrature() -> tuple[NDArray[np.complex128], Vector]:
    """Return nodes on the upper unit semicircle and weights that sum to 1, for a relative error of about 1e-3.

    The trapezoidal rule on a grid x, with angle 2 arctan(exp(x)), resolves poles at any distance from z = 1.
    """
    grid = np.arange(-12, 7.5, 0.9)
    nodes, weights = np.exp(2j * np.arctan(np.exp(grid))), 1 / np.cosh(grid)
    # Make the rule exact for an eigenvalue of 0, along which a wide table's held-out row has most of its norm.
    weights *= 1 - nodes.real * (weights @ nodes.real) / (weights @ nodes.real**2)
    return nodes, weights / weights.sum()


_NODES, _NODE_WEIGHTS = _build_quadrature()


def compute_statistics(
    scores: Matrix, weights: Vector, spectrum: Spectrum, moments: Moments, n_components: int, center: bool
) -> tuple[Matrix, Vector]:
    """Return each row's statistics under the model fitted without it, at the same scale, and its in-sample distance.

    `scores` has one row per fitted row, with its total weight in `weights`, and one column per eigenvalue.
    """
    total_weight, eigenvalues = moments.total_weight, spectrum.eigenvalues
    # Removing a row moves the mean away from it.
    centering_factors = total_weight / (total_weight - weights) if center else np.ones(len(weights))
    downdate_factors = (weights * centering_factors / moments.degrees_of_freedom)[:, None]
    radius = max(eigenvalues[n_components:].max(initial=0), _MIN_RADIUS_RATIO * eigenvalues[n_components - 1])
    remaining_fraction = 1 - weights / moments.degrees_of_freedom
    evaluation_points = np.append(radius * _NODES, -spectrum.ridge * remaining_fraction.mean())
    resolvents = (scores**2 @ (1 / (eigenvalues[:, None] - evaluation_points)).view(float)).view(complex)
    held_out_resolvents = resolvents / (1 - downdate_factors * resolvents)
    statistics = np.empty((len(scores), 3))
    statistics[:, DISTANCE] = held_out_resolvents[:, -1].real * remaining_fraction
    statistics[:, RECONSTRUCTION_ERROR] = -(held_out_resolvents[:, :-1] @ (evaluation_points[:-1] * _NODE_WEIGHTS)).real
    statistics[:, T2] = (held_out_resolvents[:, :-1] @ _NODE_WEIGHTS).real * remaining_fraction
    statistics *= centering_factors[:, None] ** 2
    return np.maximum(statistics, 0, out=statistics), resolvents[:, -1].real


def compute_rescaling_factors(rows: Matrix, weights: Vector, spectrum: Spectrum, moments: Moments) -> Vector | None:
    """Return the factor by which each row's squared norm grows if the scaler is also fitted without it.

    To first order, each squared cell z² grows by the fraction (z² − 1) · weight / degrees of freedom. Return None if
    that approximation fails, because many rows hold most of some column's variance.
    """

    def summarize_squares(chunk: FloatArray) -> Matrix:
        squares = spectrum.standardize_rows(chunk).astype(np.float32)
        squared_norms = np.vecdot(squares, squares)
        squares *= squares
        self_weighted_means = np.vecdot(squares, squares) / np.maximum(squared_norms, 1e-30)
        return np.column_stack([self_weighted_means, squares.max(axis=1)])

    means, maxima = map_row_chunks(summarize_squares, rows, rows.shape[1], min_row_count=1).T
    fractions = weights / moments.degrees_of_freedom
    if np.count_nonzero(maxima * fractions > 0.5) > max(_MAX_DOMINANT_ROW_FRACTION * len(rows), 1):
        return None
    return np.asarray(1 + (means - 1) * fractions)


def are_rows_independent(scores: Matrix, eigenvalues: Vector, fitted_fraction: float) -> bool:
    """Return whether rows in the same contiguous block are no more correlated than others, by a permutation z-test.

    `scores` are those of `fitted_fraction` of the fitted rows. They are partly whitened, so that slow variation is
    found in directions of any variance.
    """
    row_count = len(scores)
    axis_weights = 1 / (eigenvalues + eigenvalues[len(eigenvalues) // 2])
    block_edges = np.arange(_BLOCK_COUNT + 1)[:, None] * row_count // _BLOCK_COUNT
    block_sums = np.diff(np.arange(row_count) < block_edges, axis=0) @ scores  # faster than `np.add.reduceat`
    squares = scores**2
    squared_norms = squares @ axis_weights
    pair_fraction = (row_count / _BLOCK_COUNT - 1) / (row_count - 1)
    within_block_sum = compute_squared_norms(block_sums.T) @ axis_weights - squared_norms.sum()
    expected_sum = pair_fraction * (block_sums.sum(axis=0) ** 2 @ axis_weights - squared_norms.sum())
    axis_totals = squares.sum(axis=0) * axis_weights
    squared_products = axis_totals @ axis_totals - fitted_fraction * squared_norms @ squared_norms
    standard_deviation = np.sqrt(2 * pair_fraction * max(squared_products, 0))
    return bool(within_block_sum - expected_sum <= _MAX_DEPENDENCE_Z_SCORE * standard_deviation)
