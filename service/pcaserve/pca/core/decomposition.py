"""The eigendecomposition of the covariance matrix, from moments."""

import numpy as np

from pcaserve.errors import Invalid
from pcaserve.pca.core.arrays import Mask, Matrix, Vector
from pcaserve.pca.core.moments import Moments
from pcaserve.pca.core.scaling import Scaling
from pcaserve.pca.core.spectrum import MAX_AXES, MIN_ACCURATE_RATIO, Spectrum

_GRAM_CHUNK_CELLS = 2**18


def has_variance(moments: Moments) -> bool:
    """Return whether any feature varies."""
    return moments.row_count > 1 and moments.degrees_of_freedom > 0 and bool((moments.sums_of_squares > 0).any())


def build_no_variance_error(row_count: int) -> Invalid:
    cause = "there is only one row" if row_count == 1 else f"all {row_count} rows are identical"
    return Invalid("no_variance", f"The training data has no variance: {cause}.")


def decompose_moments(moments: Moments, scaling: Scaling, is_approximate: bool = False) -> Spectrum:
    """Return the spectrum of `moments`. Variances, including the scaler's, divide by n − 1, as in R's `prcomp`.

    If `is_approximate`, eigenvalues far below the largest may lose precision, which saves an SVD.
    """
    return decompose_with_scores(moments, scaling, is_approximate)[0]


def decompose_with_scores(
    moments: Moments, scaling: Scaling, is_approximate: bool = False
) -> tuple[Spectrum, Matrix | None]:
    """Return the spectrum and, if `moments` hold a factor, the scores of its rows, which are a by-product."""
    if not has_variance(moments):
        raise build_no_variance_error(moments.row_count)
    degrees_of_freedom = moments.degrees_of_freedom
    scale = scaling.compute_scale(moments.mean, moments.sums_of_squares, moments.total_weight, degrees_of_freedom)
    if not scaling.center:
        moments = moments.remove_centering()
    variances = np.maximum(moments.sums_of_squares, 0) / degrees_of_freedom
    is_varying, matrix, scores = variances > 0, moments.scatter_or_factor, None
    divisor = scale[is_varying] * np.sqrt(degrees_of_freedom)
    if moments.is_factor:
        factor = matrix if is_varying.all() else matrix[:, is_varying]
        eigenvalues, axes, scores = _decompose_factor(factor, divisor, is_approximate)
        scores *= np.sqrt(degrees_of_freedom)
    else:
        scatter = matrix if is_varying.all() else matrix[np.ix_(is_varying, is_varying)]
        eigenvalues, axes = _decompose_covariance(scatter / np.outer(divisor, divisor), is_approximate)
    axes = insert_constant_columns(axes, is_varying)
    eigenvalues = eigenvalues[: moments.row_count - scaling.center]
    tolerance = scaling.get_constant_tolerance(len(scale))
    return Spectrum(moments.row_count, moments.mean, scale, variances / scale**2, eigenvalues, axes, tolerance), scores


def decompose_symmetric_matrix(matrix: Matrix) -> tuple[Vector, Matrix]:
    """Return the eigenvalues above rounding error, descending, and all eigenvectors as rows."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    noise_floor = eigenvalues[-1] * max(len(eigenvalues), 256) * np.finfo(float).eps
    return eigenvalues[eigenvalues > noise_floor][::-1].copy(), eigenvectors.T[::-1]


def insert_constant_columns(axes: Matrix, is_varying: Mask) -> Matrix:
    """Return `axes` with zero loadings for constant columns and, if they span all others, an axis for each of those."""
    constant_indices = np.flatnonzero(~is_varying)
    if not (constant_count := len(constant_indices)):
        return np.ascontiguousarray(axes)
    added_count = constant_count if len(axes) == axes.shape[1] and constant_count <= MAX_AXES else 0
    full_axes = np.zeros((len(axes) + added_count, len(is_varying)))
    full_axes[: len(axes), is_varying] = axes
    full_axes[len(axes) + np.arange(added_count), constant_indices[:added_count]] = 1
    return full_axes


def _decompose_covariance(covariance: Matrix, is_approximate: bool) -> tuple[Vector, Matrix]:
    deviations = np.sqrt(covariance.diagonal())
    if is_approximate or deviations.min() ** 2 > 1e3 * MIN_ACCURATE_RATIO * deviations.max() ** 2:
        return decompose_symmetric_matrix(covariance)
    # Columns with very different scales: take the rank from the correlation matrix, and decompose a square
    # root of the covariance, which preserves the small eigenvalues.
    eigenvalues, eigenvectors = decompose_symmetric_matrix(covariance / np.outer(deviations, deviations))
    factor = np.sqrt(eigenvalues)[:, None] * eigenvectors[: len(eigenvalues)] * deviations
    _, singular_values, axes = np.linalg.svd(factor)
    return singular_values[singular_values > 0] ** 2, axes


def _decompose_factor(factor: Matrix, divisor: Vector, is_approximate: bool) -> tuple[Vector, Matrix, Matrix]:
    """Return the eigenvalues and axes of FᵀF, and F @ axes.T, from the Gram matrix of F = `factor` / `divisor`."""
    gram_matrix, multiplier = np.zeros((len(factor), len(factor))), 1 / divisor
    chunk_size = max(_GRAM_CHUNK_CELLS // len(factor), 2 * len(factor))
    for start in range(0, len(divisor), chunk_size):  # scaling in chunks avoids a copy of the table
        chunk = factor[:, start : start + chunk_size] * multiplier[start : start + chunk_size]
        gram_matrix += chunk @ chunk.T
    eigenvalues, eigenvectors = decompose_symmetric_matrix(gram_matrix)
    if is_approximate:
        eigenvalues = eigenvalues[eigenvalues > 1e-3 * MIN_ACCURATE_RATIO * eigenvalues[0]]
    rank = len(eigenvalues)
    if is_approximate or eigenvalues[-1] > MIN_ACCURATE_RATIO * eigenvalues[0]:
        axes = (eigenvectors[:rank] / np.sqrt(eigenvalues)[:, None]) @ factor
        axes *= multiplier
        return eigenvalues, axes, eigenvectors[:rank].T * np.sqrt(eigenvalues)
    left_vectors, singular_values, axes = np.linalg.svd(factor / divisor, full_matrices=False)
    return singular_values[:rank] ** 2, axes[:rank], left_vectors[:, :rank] * singular_values[:rank]
