"""Mergeable sufficient statistics: row count, mean and centered scatter matrix.

The fit, its folds, incremental updates and the distributed fit are all merges of these.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Self

import numpy as np

from pcaserve.pca.core.arrays import FloatArray, Matrix, Vector, compute_squared_norms, get_strided_slice


@dataclass(frozen=True)
class Moments:
    """The moments of the rows with positive weights. The weight sums are None if every weight is 1."""

    row_count: int
    # The mean is stored as a typical row plus a small offset: a mean near 1e9 has too few significant digits
    # for an accurate merge, and a constant column stays exactly constant.
    shift: Vector
    offset: Vector
    # The scatter matrix or, if there are fewer rows than features, a factor F with FᵀF equal to it.
    scatter_or_factor: Matrix
    weight_sum: float | None = None
    squared_weight_sum: float | None = None

    @classmethod
    def from_rows(cls, rows: FloatArray, weights: Vector | None = None) -> Self:
        """Compute the moments of `rows`, of shape (n_samples, n_features), in the precision of their dtype."""
        row_count, feature_count = rows.shape
        shift = rows[0]
        if rows.dtype == np.float32:  # insufficient precision for an offset as large as the deviation
            shift = rows[get_strided_slice(row_count, 32)].mean(axis=0, dtype=np.float64).astype(np.float32)
        centered_rows = rows - shift
        row_weights = np.ones(row_count, rows.dtype) if weights is None else weights
        offset = row_weights @ centered_rows / row_weights.sum()
        if needs_centering := row_count < feature_count or weights is not None:
            centered_rows -= offset
        if weights is not None:
            centered_rows *= np.sqrt(weights)[:, None]
        matrix = centered_rows if row_count < feature_count else centered_rows.T @ centered_rows
        matrix = matrix.astype(np.float64, copy=False)
        if not needs_centering:
            matrix -= row_count * np.outer(offset, offset)
        weight_sums = () if weights is None else (float(weights.sum()), float(weights @ weights))
        return cls(row_count, shift.astype(np.float64), offset.astype(np.float64), matrix, *weight_sums)

    @property
    def mean(self) -> Vector:
        return self.shift + self.offset

    @property
    def total_weight(self) -> float:
        return self.weight_sum or self.row_count

    @property
    def degrees_of_freedom(self) -> float:
        return compute_degrees_of_freedom(self.total_weight, self.squared_weight_sum or self.row_count)

    @property
    def is_factor(self) -> bool:
        return len(self.scatter_or_factor) < len(self.shift)

    @property
    def scatter(self) -> Matrix:
        return self.scatter_or_factor.T @ self.scatter_or_factor if self.is_factor else self.scatter_or_factor

    @cached_property
    def sums_of_squares(self) -> Vector:
        return compute_squared_norms(self.scatter_or_factor.T) if self.is_factor else self.scatter_or_factor.diagonal()

    def add_scatter(self, scatter: Matrix) -> Self:
        """Return these moments with `scatter` added to the scatter matrix."""
        return replace(self, scatter_or_factor=self.scatter + scatter)

    def remove_centering(self) -> Self:
        """Return the moments about the origin, with a mean of zero."""
        zeros = np.zeros(len(self.shift))
        matrix = _sum_scatters([self], np.sqrt(self.total_weight) * self.mean[None])
        return replace(self, shift=zeros, offset=zeros, scatter_or_factor=matrix)


def compute_degrees_of_freedom(weight_sum: float, squared_weight_sum: float) -> float:
    """Return the divisor of a variance: the weight sum minus 1, as for repeated rows.

    Weights that are mostly below 1 cannot be frequencies, and get the correction for reliability weights instead.
    """
    return weight_sum - min(1, squared_weight_sum / weight_sum)


def merge_moments(*parts: Moments) -> Moments:
    """Return the moments of the union of the rows of `parts`."""
    if len(parts) == 1:
        return parts[0]
    shift = parts[0].shift
    weights = np.array([part.total_weight for part in parts], dtype=float)
    offsets = np.array([part.shift - shift + part.offset for part in parts])
    offset = weights @ offsets / weights.sum()
    matrix = _sum_scatters(parts, np.sqrt(weights)[:, None] * (offsets - offset))
    merged_moments = Moments(sum(part.row_count for part in parts), shift, offset, matrix)
    if all(part.weight_sum is None for part in parts):
        return merged_moments
    squared_weight_sum = float(sum(part.squared_weight_sum or part.row_count for part in parts))
    return replace(merged_moments, weight_sum=float(weights.sum()), squared_weight_sum=squared_weight_sum)


def _sum_scatters(parts: Sequence[Moments], extra_factor: Matrix) -> Matrix:
    """Return the sum of the scatter matrices of `parts` and `extra_factor`, as a factor if that is smaller."""
    factor = np.vstack([*(part.scatter_or_factor for part in parts if part.is_factor), extra_factor])
    scatters = [part.scatter_or_factor for part in parts if not part.is_factor]
    if scatters or len(factor) >= factor.shape[1]:
        return np.asarray(reduce(np.ndarray.__iadd__, scatters, factor.T @ factor))
    return factor
