"""Coordinates in a kernel's feature space, spanned by landmarks: exact if all rows are landmarks, otherwise Nyström."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from pcaserve.errors import Invalid
from pcaserve.pca.core.arrays import FloatArray, Matrix, Vector, compute_squared_norms, map_row_chunks
from pcaserve.pca.core.config import FitConfig
from pcaserve.pca.core.moments import Moments
from pcaserve.pca.core.spectrum import Spectrum

# Client keys can read imputed values and explanations, so these are means of at least this many landmarks.
MIN_CLUSTER_SIZE = 10


def compute_squared_distances(rows: Matrix, other_rows: Matrix) -> Matrix:
    """Return the squared Euclidean distance between each of `rows` and each of `other_rows`."""
    distances = rows @ (-2 * other_rows.T)
    distances += compute_squared_norms(other_rows)
    distances += compute_squared_norms(rows)[:, None]
    return np.asarray(distances)


def compute_rbf_kernel(rows: Matrix, other_rows: Matrix, gamma: float) -> Matrix:
    """Return exp(−`gamma` · squared distance) between each of `rows` and each of `other_rows`."""
    exponent = compute_squared_distances(rows, other_rows)
    exponent *= -gamma
    # The lower bound avoids the slow path of floating-point underflow.
    return np.exp(exponent.clip(-300, 0, out=exponent), out=exponent)


def compute_cluster_means(rows: Matrix) -> Matrix:
    """Return the means of clusters of at least `MIN_CLUSTER_SIZE` rows, or of all rows if there are fewer.

    Clusters come from recursive splits at the median of the first principal component.
    """
    mean = rows.mean(axis=0)
    if len(rows) < 2 * MIN_CLUSTER_SIZE:
        return np.atleast_2d(mean)
    centered_rows = rows - mean
    centered_rows /= np.abs(centered_rows).max() or 1  # avoids overflow
    scores = centered_rows @ centered_rows[compute_squared_norms(centered_rows).argmax()]
    for _ in range(5):  # power iteration; with entries of at most 1, five steps cannot overflow
        scores = centered_rows.dot(scores.dot(centered_rows))
    order = scores.argsort(kind="stable")
    cluster_count = len(rows) // MIN_CLUSTER_SIZE
    split_index = len(rows) * (cluster_count // 2) // cluster_count
    return np.vstack([compute_cluster_means(rows[indices]) for indices in (order[:split_index], order[split_index:])])


@dataclass(frozen=True)
class FeatureMap:
    """The map from rows to orthonormal coordinates in feature space. The kernel is applied to standardized rows."""

    mean: Vector
    scale: Vector
    kernel: str
    gamma: float
    degree: int
    coef0: float
    landmarks: Matrix  # standardized
    normalizer: Matrix  # from kernel values to orthonormal coordinates

    @classmethod
    def from_landmarks(cls, spectrum: Spectrum, landmarks: Matrix, config: FitConfig) -> tuple[Self, Matrix]:
        """Return a map without a normalizer for `landmarks` in original units, and their kernel matrix."""
        # The mean squared distance between rows is twice the total variance.
        gamma = config.gamma or (0.25 if config.kernel == "rbf" else 1) / spectrum.total_variance
        scaled_landmarks = spectrum.standardize_rows(landmarks)
        kernel_parameters = config.kernel, gamma, config.degree, config.coef0
        feature_map = cls(spectrum.mean, spectrum.scale, *kernel_parameters, scaled_landmarks, scaled_landmarks)
        with np.errstate(over="ignore"):
            gram_matrix = feature_map.evaluate_kernel(scaled_landmarks)
        if not 1e-100 < max(gram_matrix.max(), -gram_matrix.min()) < 1e100:
            message = f"The kernel values for gamma={gamma:.3g} and degree={config.degree} are outside [1e-100, 1e100]."
            raise Invalid("kernel_range", message, hint="Change gamma or degree.")
        return feature_map, gram_matrix

    @property
    def dimension(self) -> int:
        return int(self.normalizer.shape[1])

    def standardize_rows(self, rows: FloatArray) -> Matrix:
        scaled_rows: Matrix = np.subtract(rows, self.mean) / self.scale
        return scaled_rows

    def evaluate_kernel(self, scaled_rows: Matrix) -> Matrix:
        """Return the kernel between each standardized row and each landmark."""
        if self.kernel == "rbf":
            return compute_rbf_kernel(scaled_rows, self.landmarks, self.gamma)
        return self._apply_kernel_function(scaled_rows @ self.landmarks.T)

    def evaluate_rows(self, rows: FloatArray) -> tuple[Matrix, Vector]:
        """Return the kernel of each row with each landmark, and with itself (its squared norm in feature space)."""
        scaled_rows = self.standardize_rows(rows)
        if self.kernel == "rbf":
            return self.evaluate_kernel(scaled_rows), np.ones(len(scaled_rows))
        return self.evaluate_kernel(scaled_rows), self._apply_kernel_function(compute_squared_norms(scaled_rows))

    def compute_moments(self, rows: FloatArray, weights: Vector | None) -> Moments:
        return Moments.from_rows(self.compute_coordinates(rows), weights)

    def compute_coordinates(self, rows: FloatArray) -> Matrix:
        """Return the orthonormal coordinates of `rows`, which may have missing values."""
        return map_row_chunks(
            lambda chunk: self.evaluate_rows(self.impute_missing_values(chunk))[0] @ self.normalizer,
            rows,
            len(self.landmarks),
        )

    def impute_missing_values(self, rows: FloatArray) -> FloatArray:
        """Impute `rows` from the nearest cluster mean, since a linear prediction can lie far from nonlinear data."""
        missing_mask = np.isnan(rows)
        return np.where(missing_mask, self.find_nearest_cluster_means(rows), rows) if missing_mask.any() else rows

    def find_nearest_cluster_means(self, rows: FloatArray) -> Matrix:
        """Return the cluster mean nearest to each row's observed cells, in original units."""
        scaled_rows, means = self.standardize_rows(rows), self._cluster_means
        missing_mask = np.isnan(scaled_rows)
        distances = ~missing_mask @ means.T**2 - 2 * np.where(missing_mask, 0, scaled_rows) @ means.T
        nearest_means: Matrix = means[distances.argmin(axis=1)] * self.scale + self.mean
        return nearest_means

    @cached_property
    def _cluster_means(self) -> Matrix:
        return compute_cluster_means(np.unique(self.landmarks, axis=0))

    def _apply_kernel_function(self, products: Matrix) -> Matrix:
        return (self.gamma * products + self.coef0) ** self.degree if self.kernel == "poly" else products
