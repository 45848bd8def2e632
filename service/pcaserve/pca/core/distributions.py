"""Limits of the statistics under normal theory. SciPy is imported lazily, to keep worker startup short."""

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.special import chdtri, fdtri, ndtri

from pcaserve.pca.core.arrays import Indices, Vector


def compute_chi2_limit(degrees_of_freedom: ArrayLike, alpha: float) -> Vector:
    """Return the 1 − `alpha` quantile of the χ² distribution."""
    return np.asarray(chdtri(np.maximum(degrees_of_freedom, 1), alpha))


def compute_chi2_ratio(degrees_of_freedom: int, missing_counts: Indices) -> Vector:
    """Return the factors that restore the 1% limit of a χ² statistic that lost `missing_counts` degrees of freedom."""
    unique_counts, inverse_indices = np.unique(missing_counts, return_inverse=True)
    reduced_limits = compute_chi2_limit(degrees_of_freedom - unique_counts, 0.01)
    return (compute_chi2_limit(degrees_of_freedom, 0.01) / reduced_limits)[inverse_indices]


def compute_q_limit(discarded_eigenvalues: Vector, alpha: float) -> float:
    """Return Jackson and Mudholkar's (1979) limit for Q from `discarded_eigenvalues`."""
    if not len(discarded_eigenvalues):
        return 0.0
    fractions = discarded_eigenvalues / discarded_eigenvalues.sum()
    theta2, theta3 = (fractions**2).sum(), (fractions**3).sum()
    power = max(1 - 2 * theta3 / (3 * theta2**2), 0.001)  # the approximation fails at or below 0
    base = 1 - ndtri(alpha) * power * np.sqrt(2 * theta2) + theta2 * power * (power - 1)
    return float(discarded_eigenvalues.sum() * max(base, 0) ** (1 / power))


def compute_t2_limit(n_components: int, row_count: int, alpha: float) -> float:
    """Return the limit for Hotelling's T² from the F distribution, for `row_count` training rows."""
    degrees_of_freedom = row_count - n_components
    f_quantile = fdtri(n_components, degrees_of_freedom, 1 - alpha)
    return float(n_components * (row_count - 1) / degrees_of_freedom * f_quantile)
