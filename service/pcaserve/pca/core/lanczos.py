"""The leading eigenpairs of a symmetric operator, by a randomized block Lanczos method with thick restarts."""

from collections.abc import Callable

import numpy as np

from pcaserve.cancellation import raise_if_cancelled
from pcaserve.errors import Invalid
from pcaserve.pca.core.arrays import Matrix, Vector

_MAX_PRODUCTS = 1_000


def get_basis_size(eigenpair_count: int, block_size: int) -> int:
    """Return the number of basis vectors at which the iteration restarts."""
    return 3 * eigenpair_count + 6 * block_size


def find_leading_eigenpairs(
    apply_operator: Callable[[Matrix], Matrix], dimension: int, eigenpair_count: int, block_size: int, tolerance: float
) -> tuple[Vector, Matrix]:
    """Return the `eigenpair_count` largest eigenvalues, descending, and their eigenvectors as rows.

    `apply_operator` applies a positive semidefinite operator to each row of its argument. The iteration ends when every
    residual norm is at most `tolerance` times its eigenvalue; the eigenvalue's error is about the square of that.
    """
    max_basis_size = get_basis_size(eigenpair_count, block_size)
    basis, basis_size = np.empty((max_basis_size, dimension)), 0
    projected_matrix = np.zeros((max_basis_size, max_basis_size))
    block = np.linalg.qr(np.random.default_rng(0).standard_normal((dimension, block_size)))[0].T
    for _ in range(_MAX_PRODUCTS):
        raise_if_cancelled()
        start, basis_size = basis_size, basis_size + block_size
        basis[start:basis_size] = block
        product = apply_operator(block)
        projected_matrix[start:basis_size, :basis_size] = product @ basis[:basis_size].T
        residual = product - projected_matrix[start:basis_size, :basis_size] @ basis[:basis_size]
        block, coupling_matrix = _orthonormalize_residual(residual, basis[:basis_size])
        if basis_size <= eigenpair_count:
            continue
        eigenvalues, eigenvectors = np.linalg.eigh(projected_matrix[:basis_size, :basis_size], UPLO="L")
        eigenvalues, eigenvectors = eigenvalues[::-1], eigenvectors[:, ::-1]
        residual_norms = np.linalg.norm(coupling_matrix @ eigenvectors[start:basis_size, :eigenpair_count], axis=0)
        if (residual_norms <= tolerance * eigenvalues[:eigenpair_count] + 1e-12 * eigenvalues[0]).all():
            return eigenvalues[:eigenpair_count], eigenvectors[:, :eigenpair_count].T @ basis[:basis_size]
        if basis_size + block_size > max_basis_size:
            retained_count = 3 * eigenpair_count // 2 + block_size
            basis[:retained_count] = eigenvectors[:, :retained_count].T @ basis[:basis_size]
            projected_matrix[:retained_count, :retained_count] = np.diag(eigenvalues[:retained_count])
            basis_size = retained_count
    message = f"The solver did not converge for n_components={eigenpair_count}."
    raise Invalid("not_converged", message, hint="Reduce n_components.")


def _orthonormalize_residual(residual: Matrix, basis: Matrix) -> tuple[Matrix, Matrix]:
    """Return orthonormal rows Q that are orthogonal to `basis`, and R with `residual` = Rᵀ Q."""
    block, coupling_matrix = np.linalg.qr(residual.T)
    # A residual that is mostly rounding error is no longer orthogonal to the basis once it is normalized.
    overlap = basis @ block
    if np.abs(overlap).max() > 1e-10:
        block, correction = np.linalg.qr(block - basis.T @ overlap)
        coupling_matrix = correction @ coupling_matrix
    return block.T, coupling_matrix
