"""Feature contributions to a row's statistic."""

import numpy as np

from pcaserve.pca.core.arrays import Indices, Matrix
from pcaserve.pca.methods.base import CONSTANT_VIOLATION_PENALTY, DISTANCE, Projection

_MAX_ARGMAX_COUNT = 16  # up to this count, repeated argmax is faster than sorting


def compute_cell_contributions(projection: Projection, rows: Matrix, statistic_index: int) -> tuple[Matrix, Matrix]:
    """Return each cell's contribution, including the constant penalty, and its expected value."""
    contributions, expected_values = projection.compute_contributions(rows, statistic_index)
    constant_indices = projection.spectrum.constant_indices
    if statistic_index == DISTANCE and len(constant_indices):
        contributions[:, constant_indices] += CONSTANT_VIOLATION_PENALTY * projection.find_constant_violations(rows)
        expected_values[:, constant_indices] = projection.spectrum.mean[constant_indices]
    return contributions, expected_values


def find_top_indices(values: Matrix, top_count: int) -> Indices:
    """Return the column indices of each row's `top_count` largest values, in descending order of value."""
    top_count = min(top_count, values.shape[1])
    if top_count > _MAX_ARGMAX_COUNT:
        return np.argsort(-values, kind="stable")[:, :top_count]
    remaining_values, row_indices = values.copy(), np.arange(len(values))
    top_indices = np.empty((len(values), top_count), np.intp)
    for column in top_indices.T:
        column[:] = remaining_values.argmax(axis=1)
        remaining_values[row_indices, column] = -np.inf
    return top_indices
