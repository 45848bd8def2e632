"""Varimax rotation."""

import numpy as np

from pcaserve.pca.core.arrays import Matrix


def compute_varimax_rotation(loadings: Matrix, tolerance: float = 1e-10, max_iterations: int = 2_000) -> Matrix:
    """Return the rotation R that maximizes the varimax criterion of `loadings` (features × components) @ R.

    Rows are first scaled to unit norm (Kaiser normalization), as in R's `varimax`.
    """
    norms = np.linalg.norm(loadings, axis=1, keepdims=True)
    unit_loadings = loadings / np.where(norms > 0, norms, 1)
    rotation = np.eye(loadings.shape[1])
    for _ in range(max_iterations):
        rotated_loadings = unit_loadings @ rotation
        squares = rotated_loadings * rotated_loadings
        gradient = unit_loadings.T @ (rotated_loadings * (squares - squares.mean(axis=0)))
        left_vectors, _, right_vectors = np.linalg.svd(gradient)
        previous_rotation, rotation = rotation, left_vectors @ right_vectors
        if np.abs(rotation - previous_rotation).max() < tolerance:
            break
    return rotation
