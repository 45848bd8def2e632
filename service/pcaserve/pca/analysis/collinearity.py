"""Feature correlations and multicollinearity."""

import numpy as np
lazy from scipy.sparse.csgraph import connected_components

from pcaserve.pca.core.arrays import Indices, Matrix, Vector
from pcaserve.pca.core.spectrum import MAX_AXES, Spectrum

MIN_COLLINEAR_CORRELATION = 0.95  # absolute Pearson correlation
MIN_INFLATION_FACTOR = 100  # the other features explain 99% of the variance
_MIN_PARTIAL_CORRELATION = 0.5


def compute_correlation_matrix(spectrum: Spectrum) -> Matrix:
    """Return the feature correlations. A constant feature has correlation 0 with every other."""
    # Rounding error can far exceed 1 if unscaled features differ by more than 16 orders of magnitude.
    factor = (spectrum.compute_covariance_factor() * _compute_inverse_deviations(spectrum)).clip(-1, 1)
    correlations: Matrix = (factor.T @ factor).clip(-1, 1)
    np.fill_diagonal(correlations, 1)
    return correlations


def compute_inflation_factors(spectrum: Spectrum) -> Vector | None:
    """Return the variance inflation factors (very large under exact collinearity), or None for too few rows."""
    factor = _compute_precision_factor(spectrum)
    return None if factor is None else np.maximum((factor**2).sum(axis=0), 1)


def find_collinear_groups(spectrum: Spectrum) -> list[Indices]:
    """Return groups of features that are strongly correlated or in a near-exact linear relation, such as a sum."""
    if spectrum.feature_count > MAX_AXES:
        return []
    adjacency_matrix = np.abs(compute_correlation_matrix(spectrum)) >= MIN_COLLINEAR_CORRELATION
    if (factor := _compute_precision_factor(spectrum)) is not None:
        inflation_factors = (factor**2).sum(axis=0)
        inflated_indices = np.flatnonzero(inflation_factors > MIN_INFLATION_FACTOR)
        unit_columns = factor[:, inflated_indices] / np.sqrt(inflation_factors[inflated_indices])
        is_related = np.abs(unit_columns.T @ unit_columns) >= _MIN_PARTIAL_CORRELATION
        adjacency_matrix[np.ix_(inflated_indices, inflated_indices)] |= is_related
    if np.count_nonzero(adjacency_matrix) == len(adjacency_matrix):
        return []
    labels = connected_components(adjacency_matrix, directed=False)[1]
    return [np.flatnonzero(labels == label) for label in np.flatnonzero(np.bincount(labels) > 1)]


def _compute_inverse_deviations(spectrum: Spectrum) -> Vector:
    is_varying = spectrum.variances > 0
    return np.divide(1, np.sqrt(spectrum.variances), out=np.zeros(spectrum.feature_count), where=is_varying)


def _compute_precision_factor(spectrum: Spectrum) -> Matrix | None:
    """Return R with RᵀR equal to the inverse of the correlation matrix, or None for too few rows."""
    if len(spectrum.axes) < spectrum.feature_count or spectrum.row_count <= spectrum.feature_count + 1:
        return None
    min_eigenvalue = 1e-12 * spectrum.variances[spectrum.variances > 0].min()
    eigenvalues = np.full(spectrum.feature_count, min_eigenvalue)
    eigenvalues[: spectrum.rank] = np.maximum(spectrum.eigenvalues, min_eigenvalue)
    factor: Matrix = spectrum.axes / np.sqrt(eigenvalues)[:, None] * np.sqrt(spectrum.variances)
    return factor.clip(-1e100, 1e100)
