"""The contribution of a categorical feature: the largest decrease of a statistic from replacing its category.

Contributions of single indicator columns do not measure this, because changing one indicator alone leaves the
subspace in which the indicators sum to 1.
"""

import numpy as np

from pcaserve.pca.core.arrays import Indices, Matrix, Vector
from pcaserve.pca.methods.base import Projection
from pcaserve.pca.methods.standard import StandardPCA

# Without a quadratic form, each candidate costs as much as scoring the rows, so only the most frequent are tried.
_MAX_CANDIDATES = 16


def compute_category_contributions(
    projection: Projection, rows: Matrix, indicators: slice, indicator_values: Vector, statistic_index: int
) -> tuple[Vector, Indices]:
    """Return each row's decrease in the statistic, and the index of the category that achieves it.

    `indicator_values` is the value of an active indicator in each row: 1, unless the rows are normalized.
    """
    cleared_rows = rows.copy()
    cleared_rows[:, indicators] = 0
    spectrum = projection.spectrum
    if isinstance(projection, StandardPCA):
        # For a step d from the cleared row, zᵀMz changes by dᵀ(2Mz + Md).
        form, scale = projection.quadratic_forms[statistic_index], spectrum.scale[indicators]
        gradient = form.multiply_rows(spectrum.standardize_rows(cleared_rows))[:, indicators]
        steps, observed_steps = indicator_values[:, None] / scale, rows[:, indicators] / scale
        candidates = np.arange(len(scale))
        statistics = steps * (2 * gradient + steps * form.diagonal[indicators])
        observed_statistics = np.vecdot(observed_steps, 2 * gradient + observed_steps * form.diagonal[indicators])
    else:
        candidates = np.argsort(-spectrum.mean[indicators], kind="stable")[:_MAX_CANDIDATES]
        statistics = np.empty((len(rows), len(candidates)))
        for index, column in enumerate(indicators.start + candidates):
            cleared_rows[:, column] = indicator_values
            statistics[:, index] = projection.compute_statistics(cleared_rows)[:, statistic_index]
            cleared_rows[:, column] = 0
        observed_statistics = projection.compute_statistics(rows)[:, statistic_index]
    return np.maximum(observed_statistics - statistics.min(axis=1), 0), candidates[statistics.argmin(axis=1)]
