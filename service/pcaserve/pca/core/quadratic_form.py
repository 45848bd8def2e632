"""Quadratic forms zᵀMz, such as the statistics of a linear model and the exponent of a Gaussian."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pcaserve.pca.core.arrays import Indices, Mask, Matrix, Vector

MAX_DENSE_FEATURES = 2_048
_BATCH_CELLS = 2**20


@dataclass(frozen=True)
class QuadraticForm:
    """The matrix M = basisᵀ diag(weights) basis + isotropic · I, in factored form."""

    basis: Matrix
    weights: Vector
    isotropic: float = 0.0

    def multiply_rows(self, rows: Matrix) -> Matrix:
        """Return `rows` @ M."""
        coordinates = rows @ self.basis.T
        coordinates *= self.weights
        product = coordinates @ self.basis
        if self.isotropic:
            product += self.isotropic * rows
        return np.asarray(product)

    @cached_property
    def diagonal(self) -> Vector:
        diagonal: Vector = np.einsum("i,ij,ij->j", self.weights, self.basis, self.basis) + self.isotropic
        return diagonal

    def minimize_over_missing_values(
        self, rows: Matrix, missing_mask: Mask, covariance_sum: Matrix | None = None, weights: Vector | None = None
    ) -> Matrix:
        """Return `rows` with missing values set to minimize the form (the conditional mean, for a precision).

        If `covariance_sum` is given, each row's conditional covariance, times its weight, is added to it in place.
        """
        imputed_rows = np.where(missing_mask, 0.0, rows)
        negative_gradient = -self.multiply_rows(imputed_rows)
        if rows.shape[1] > MAX_DENSE_FEATURES:
            for row, is_missing, gradient in zip(imputed_rows, missing_mask, negative_gradient, strict=True):
                if is_missing.any():
                    row[is_missing] = self._solve_wide_system(is_missing, gradient[is_missing])
            return imputed_rows
        for row_indices, column_indices in _group_by_missing_count(missing_mask):
            cell_indices = (column_indices[:, :, None], column_indices[:, None, :])
            right_hand_side = negative_gradient[row_indices, column_indices][..., None]
            if covariance_sum is None:
                solution = np.linalg.solve(self._dense_matrix[cell_indices], right_hand_side)
            else:
                covariance = np.linalg.inv(self._dense_matrix[cell_indices])
                solution = covariance @ right_hand_side
                if weights is not None:
                    covariance *= weights[row_indices, None]
                flat_indices = cell_indices[0] * rows.shape[1] + cell_indices[1]
                np.add.at(covariance_sum.ravel(), flat_indices.ravel(), covariance.ravel())
            imputed_rows[row_indices, column_indices] = solution[..., 0]
        return imputed_rows

    @cached_property
    def _ridge(self) -> float:
        """The isotropic weight plus a negligible term that makes a singular form invertible."""
        return self.isotropic + 1e-12 * (float(np.abs(self.weights).max(initial=self.isotropic)) or 1.0)

    @cached_property
    def _dense_matrix(self) -> Matrix:
        return np.asarray((self.basis.T * self.weights) @ self.basis + self._ridge * np.eye(self.basis.shape[1]))

    def _solve_wide_system(self, missing_mask: Mask, right_hand_side: Vector) -> Vector:
        """Solve M[missing, missing] x = `right_hand_side` for one row, without forming M."""
        missing_basis = self.basis[:, missing_mask]
        weighted_basis = self.weights[:, None] * missing_basis
        if len(right_hand_side) <= len(missing_basis):
            matrix = missing_basis.T @ weighted_basis + self._ridge * np.eye(len(right_hand_side))
            return np.asarray(np.linalg.solve(matrix, right_hand_side))
        # By the Woodbury identity, the system is no larger than the basis for any number of missing values.
        matrix = weighted_basis @ missing_basis.T + self._ridge * np.eye(len(missing_basis))
        reduced_solution = np.linalg.solve(matrix, weighted_basis @ right_hand_side)
        return np.asarray((right_hand_side - missing_basis.T @ reduced_solution) / self._ridge)


def _group_by_missing_count(missing_mask: Mask) -> Iterator[tuple[Indices, Indices]]:
    """Yield row indices (n, 1) and missing columns (n, m) for batches of rows with m missing values each."""
    missing_counts = missing_mask.sum(axis=1)
    for missing_count in np.unique(missing_counts[missing_counts > 0]):
        row_indices = np.flatnonzero(missing_counts == missing_count)
        batch_size = max(1, _BATCH_CELLS // missing_count**2)
        for start in range(0, len(row_indices), batch_size):
            batch = row_indices[start : start + batch_size]
            yield batch[:, None], np.nonzero(missing_mask[batch])[1].reshape(len(batch), missing_count)
