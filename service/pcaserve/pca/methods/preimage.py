"""The learned map from kernel scores back to rows: linear regression plus an RBF correction."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pcaserve.pca.core.arrays import FloatArray, Matrix, Vector, map_row_chunks
from pcaserve.pca.methods.feature_map import compute_cluster_means, compute_rbf_kernel

_RIDGE = 1e-3


@dataclass(frozen=True)
class PreimageMap:
    intercept: Vector
    slope: Matrix
    centers: Matrix
    gamma: float
    correction: Matrix

    @classmethod
    def from_scores(cls, scores: Matrix, rows: Matrix) -> Self:
        """Fit the map from `scores` to the training `rows`."""
        score_mean, mean = scores.mean(axis=0), rows.mean(axis=0)
        slope = np.asarray(np.linalg.lstsq(scores - score_mean, rows - mean)[0])
        residual = rows - mean - (scores - score_mean) @ slope
        # A center at each row would memorize it, and repeated reconstruction would converge to training rows.
        centers = compute_cluster_means(scores)
        gamma = 1 / float(scores.var(axis=0).sum() or 1)
        basis_values = compute_rbf_kernel(scores, centers, gamma)
        normal_matrix = basis_values.T @ basis_values + _RIDGE * np.eye(len(centers))
        correction = np.linalg.solve(normal_matrix, basis_values.T @ residual)
        return cls(mean - score_mean @ slope, slope, centers, gamma, np.asarray(correction))

    def __call__(self, scores: FloatArray) -> Matrix:
        return map_row_chunks(self._predict_rows, scores, len(self.centers))

    def flip_signs(self, signs: Vector) -> Self:
        return replace(self, slope=self.slope * signs[:, None], centers=self.centers * signs)

    def _predict_rows(self, scores: FloatArray) -> Matrix:
        basis_values = compute_rbf_kernel(scores.astype(np.float64), self.centers, self.gamma)
        rows: Matrix = scores @ self.slope + basis_values @ self.correction + self.intercept
        return rows
