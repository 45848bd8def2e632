"""Selection of the number of components."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from pcaserve.errors import Invalid
from pcaserve.pca.core.arrays import Matrix, Vector
from pcaserve.pca.core.config import ComponentRule
from pcaserve.pca.core.spectrum import Spectrum


@dataclass(frozen=True)
class ComponentSelection:
    n_components: int
    curve: Vector | None = None  # the rule's criterion for 1, 2, ... components


def select_component_count(
    n_components: int | float | ComponentRule, spectrum: Spectrum, folds: Iterable[tuple[Spectrum, Matrix]]
) -> ComponentSelection:
    """Resolve `n_components` to a count. `folds`, used by `cv`, pairs a training spectrum with held-out rows."""
    if n_components == "elbow":
        return ComponentSelection(find_elbow(spectrum.eigenvalues), spectrum.eigenvalues)
    if n_components == "cv":
        curve = compute_cross_validation_errors(folds)
        return ComponentSelection(min(int(curve.argmin()) + 1, spectrum.rank), curve)
    if isinstance(n_components, float):
        return ComponentSelection(count_components_for_variance(spectrum, n_components))
    if n_components > spectrum.rank:
        raise Invalid(
            "too_many_components",
            f"n_components={n_components} must be at most the rank of the training data (rank={spectrum.rank}, "
            f"n_samples={spectrum.row_count}).",
            rank=spectrum.rank,
        )
    return ComponentSelection(n_components)


def count_components_for_variance(spectrum: Spectrum, fraction: float) -> int:
    """Return the smallest number of components that explain `fraction` of the variance."""
    cumulative_ratios = np.cumsum(spectrum.eigenvalues) / spectrum.total_variance
    return min(int(np.searchsorted(cumulative_ratios, fraction - 1e-12)) + 1, spectrum.rank)


def find_elbow(eigenvalues: Vector) -> int:
    """Return the number of components before the scree plot's knee or its last threefold drop, whichever is larger."""
    eigenvalue_count = len(eigenvalues)
    knee_index = int((np.linspace(eigenvalues[0], eigenvalues[-1], eigenvalue_count) - eigenvalues).argmax())
    # The smallest noise eigenvalues also drop steeply, so the last quarter is ignored.
    drop_indices = np.flatnonzero((eigenvalues[:-1] >= 3 * eigenvalues[1:])[: eigenvalue_count * 3 // 4]) + 1
    return max(knee_index, int(drop_indices.max(initial=1)))


def compute_cross_validation_errors(folds: Iterable[tuple[Spectrum, Matrix]]) -> Vector:
    """Return, per component count, the mean squared error of predicting each held-out cell from the rest of its row.

    The reconstruction error of whole rows cannot be used: it decreases with every added component.
    """
    errors, cell_count = [], 0
    for spectrum, rows in folds:
        axes = spectrum.axes[: min(spectrum.rank, max(spectrum.feature_count - 1, 1))]
        errors.append(_compute_cell_errors(spectrum.standardize_rows(rows), axes))
        cell_count += rows.size
    if not errors:
        raise Invalid("too_few_rows", "n_components=cv needs at least 3 distinct rows.", hint="Specify an integer.")
    min_length = min(map(len, errors))
    curve: Vector = np.sum([error[:min_length] for error in errors], axis=0) / cell_count
    return curve


def _compute_cell_errors(scaled_rows: Matrix, axes: Matrix) -> Vector:
    """Return the sum of squared cell errors (zR)ⱼ / Rⱼⱼ, with R = I − VᵀV, for each prefix V of `axes`."""
    scores = scaled_rows @ axes.T
    score_products = scores.T @ scores
    increments = axes * ((np.tril(score_products) + np.tril(score_products, -1)) @ axes - 2 * scores.T @ scaled_rows)
    residual_squares = np.maximum((scaled_rows**2).sum(axis=0) + np.cumsum(increments, axis=0), 0)
    residual_diagonal = np.maximum(1 - np.cumsum(axes**2, axis=0), 1e-6)
    errors: Vector = (residual_squares / residual_diagonal**2).sum(axis=1)
    return errors
