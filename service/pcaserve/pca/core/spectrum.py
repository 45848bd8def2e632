"""The fitted scaler and the eigenpairs of the covariance matrix."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from pcaserve.pca.core.arrays import FloatArray, Indices, Matrix, Vector
from pcaserve.pca.core.moments import Moments
from pcaserve.pca.core.quadratic_form import QuadraticForm

MAX_AXES = 2_048
RIDGE_FRACTION = 0.01  # of the mean variance
# Forming the covariance leaves about ten correct digits in an eigenvalue at this ratio to the largest.
MIN_ACCURATE_RATIO = 1e-6


@dataclass(frozen=True)
class Spectrum:
    """The scaler and the eigenpairs of the scaled features' covariance."""

    row_count: int
    mean: Vector
    scale: Vector
    variances: Vector  # of the scaled features; 0 for a constant one
    eigenvalues: Vector  # descending, up to the numerical rank
    axes: Matrix  # orthonormal rows; there may be more or fewer of them than eigenvalues
    constant_tolerance: Vector | None = None  # per feature: the rounding error of a constant column

    @property
    def feature_count(self) -> int:
        return len(self.mean)

    @property
    def rank(self) -> int:
        return len(self.eigenvalues)

    @cached_property
    def total_variance(self) -> float:
        return float(self.variances.sum())

    @cached_property
    def unresolved_variance(self) -> float:
        """The variance beyond `eigenvalues`, if a truncated solver computed only the leading ones."""
        variance = self.total_variance - float(self.eigenvalues.sum())
        return variance if len(self.axes) < self.feature_count and variance > 1e-6 * self.total_variance else 0.0

    @property
    def is_truncated(self) -> bool:
        return self.unresolved_variance > 0

    @property
    def ridge(self) -> float:
        """The regularizer added to every eigenvalue in `distance`, which stabilizes near-zero variances."""
        return RIDGE_FRACTION * self.total_variance / self.feature_count

    @cached_property
    def constant_indices(self) -> Indices:
        return np.flatnonzero(self.variances == 0)

    @cached_property
    def violation_tolerance(self) -> Vector:
        """For each constant column, the largest change that is rounding error, such as a conversion to float32."""
        values = self.mean[self.constant_indices]
        float32_values = values.clip(-3e38, 3e38).astype(np.float32)
        printed_values = float32_values.astype(str).astype(float)
        rounding_error = np.maximum(np.abs(float32_values - values), np.abs(printed_values - values))
        tolerance: Vector = 1.01 * np.clip(rounding_error, 1e-12 * np.abs(values), 2e-7 * np.abs(values))
        if self.constant_tolerance is None:
            return tolerance
        return np.maximum(tolerance, self.constant_tolerance[self.constant_indices])

    def standardize_rows(self, rows: FloatArray) -> Matrix:
        """Return `rows` centered and scaled, as float64."""
        scaled_rows: Matrix = np.subtract(rows, self.mean)
        scaled_rows /= self.scale
        return scaled_rows

    @cached_property
    def precision(self) -> QuadraticForm:
        """The inverse of the covariance plus the ridge. Directions outside `axes` share their mean variance."""
        axis_count = len(self.axes)
        variances = np.full(axis_count, self.ridge)
        variances[: self.rank] += self.eigenvalues[:axis_count]
        weights = 1 / variances
        if axis_count == self.feature_count:
            return QuadraticForm(self.axes, weights)
        remainder_weight = 1 / (self.compute_remainder_variance(axis_count) + self.ridge)
        return QuadraticForm(self.axes, weights - remainder_weight, remainder_weight)

    def compute_remainder_variance(self, axis_count: int) -> float:
        """Return the mean variance of the directions outside the first `axis_count` axes, or 0 if there are none."""
        remainder_variance = float(self.eigenvalues[axis_count:].sum()) + self.unresolved_variance
        return remainder_variance / max(self.feature_count - axis_count, 1)

    def compute_covariance_factor(self) -> Matrix:
        """Return R with RᵀR equal to the covariance of the scaled features."""
        axes = self.axes[: self.rank]
        return axes * np.sqrt(self.eigenvalues[: len(axes), None])

    def multiply_covariance(self, columns: Matrix) -> Matrix:
        """Return the covariance matrix times `columns`, without forming it."""
        axes = self.axes[: self.rank]
        return np.asarray(axes.T @ (self.eigenvalues[: len(axes), None] * (axes @ columns)))

    def truncate_axes(self, n_components: int) -> Self:
        """Return this spectrum with at most `max(MAX_AXES, n_components)` axes."""
        axis_count = max(MAX_AXES, n_components)
        return self if len(self.axes) <= axis_count else replace(self, axes=self.axes[:axis_count].copy())

    def refine_eigenpairs(
        self, rows: Matrix, n_components: int, weights: Vector | None, moments: Moments, center: bool
    ) -> Self:
        """Recompute the eigenpairs by an SVD of `rows` if a retained eigenvalue is too small to be accurate."""
        if self.eigenvalues[n_components - 1] > MIN_ACCURATE_RATIO * self.eigenvalues[0]:
            return self
        scaled_rows = self.standardize_rows(rows)
        if center:
            scaled_rows -= np.average(scaled_rows, axis=0, weights=weights)
        scores = scaled_rows @ self.axes[: self.rank].T
        if weights is not None:
            scores *= np.sqrt(weights)[:, None]
        _, singular_values, rotation = np.linalg.svd(np.linalg.qr(scores, mode="r"))
        axes = np.vstack([rotation @ self.axes[: self.rank], self.axes[self.rank :]])
        return replace(self, eigenvalues=singular_values**2 / moments.degrees_of_freedom, axes=axes)
