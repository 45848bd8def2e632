"""Loadings, correlations and communalities of a linear model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from pcaserve.pca.core.arrays import Indices, Matrix, Vector, get_leading_signs
from pcaserve.pca.core.component_selection import count_components_for_variance, find_elbow
from pcaserve.pca.core.rotation import compute_varimax_rotation
from pcaserve.pca.core.spectrum import Spectrum
from pcaserve.pca.methods.base import Projection


@dataclass(frozen=True)
class FactorStructure:
    """A subset of a model's components. Matrices have shape (n_features, n_components)."""

    spectrum: Spectrum
    directions: Matrix  # scaled rows times these are proportional to the scores
    loadings: Matrix

    @classmethod
    def from_projection(cls, projection: Projection, components: slice | list[int] = slice(None)) -> Self:
        """Select `components` from `projection`."""
        vectors = projection.get_linear_map()[0][components].T
        deviations = np.sqrt(projection.explained_variance[components])
        return cls(projection.spectrum, vectors / deviations, vectors * deviations)

    def rotate_varimax(self) -> tuple[Self, Matrix]:
        """Return the rotated structure, by descending variance with each largest loading positive, and the rotation."""
        # A constant feature would count as a row in the criterion and change the rotation.
        rotation = compute_varimax_rotation(self.loadings[self.spectrum.variances > 0])
        rotated_loadings = self.loadings @ rotation
        order = np.argsort(-(rotated_loadings**2).sum(axis=0), kind="stable")
        rotation = (rotation * get_leading_signs(rotated_loadings.T))[:, order]
        return type(self)(self.spectrum, self.directions @ rotation, self.loadings @ rotation), rotation

    @property
    def variance(self) -> Vector:
        variance: Vector = (self.loadings**2).sum(axis=0)
        return variance

    @property
    def contributions(self) -> Matrix:
        """Each feature's percentage of each component's variance."""
        return 100 * self.loadings**2 / self.variance

    @cached_property
    def correlations(self) -> Matrix:
        """The correlation of each feature with each score; 0 for a constant feature."""
        deviations = np.sqrt(self.spectrum.variances)[:, None]
        covariance = self._covariance_factor.T @ self._unit_scores
        ratios: Matrix = np.divide(covariance, deviations, out=np.zeros(covariance.shape), where=deviations > 0)
        return ratios.clip(-1, 1)

    @cached_property
    def score_correlations(self) -> Matrix:
        """The correlation matrix of the scores, which is the identity except for sparse components."""
        return np.asarray(self._unit_scores.T @ self._unit_scores)

    @cached_property
    def communality(self) -> Vector:
        """The fraction of each feature's variance that the scores jointly explain."""
        slopes = np.linalg.solve(self.score_correlations, self.correlations.T)
        communality: Vector = (self.correlations * slopes.T).sum(axis=1).clip(0, 1)
        return communality

    def get_top_features(self, max_count: int) -> list[Indices]:
        """Return, for each component, up to `max_count` features with non-zero loadings, by descending magnitude."""
        magnitudes = np.abs(self.loadings.T)
        orders = np.argsort(-magnitudes, axis=1, kind="stable")[:, :max_count]
        thresholds = 1e-9 * magnitudes.max(axis=1)
        return [order[magnitudes[index, order] > thresholds[index]] for index, order in enumerate(orders)]

    @cached_property
    def _covariance_factor(self) -> Matrix:
        return self.spectrum.compute_covariance_factor()

    @cached_property
    def _unit_scores(self) -> Matrix:
        scores = self._covariance_factor @ self.directions
        unit_scores: Matrix = scores / np.linalg.norm(scores, axis=0)
        return unit_scores


def get_scaled_encoder(projection: Projection) -> Matrix:
    """Return the matrix that maps scaled rows to the scores of `transform`."""
    return projection.get_linear_map()[1] * projection.spectrum.scale[:, None]


def compute_score_deviations(projection: Projection, components: list[int]) -> Vector:
    """Return the standard deviation of the scores of `components` on the training rows."""
    scores = projection.spectrum.compute_covariance_factor() @ get_scaled_encoder(projection)[:, components]
    deviations: Vector = np.linalg.norm(scores, axis=0)
    return deviations


def suggest_component_counts(spectrum: Spectrum) -> dict[str, int]:
    """Return the number of components that each common rule selects."""
    mean_variance = spectrum.total_variance / (spectrum.feature_count - len(spectrum.constant_indices))
    return {
        "elbow": find_elbow(spectrum.eigenvalues),
        "kaiser": max(int((spectrum.eigenvalues > mean_variance).sum()), 1),
        **{f"variance_{percent}": count_components_for_variance(spectrum, percent / 100) for percent in (80, 90, 95)},
    }


def map_weights_to_features(projection: Projection, weights: Vector, intercept: float) -> tuple[Vector, float]:
    """Convert a linear model on the scores to the equivalent weights and intercept on the raw features."""
    feature_weights = projection.get_linear_map()[1] @ weights
    return feature_weights, float(intercept - projection.spectrum.mean @ feature_weights)
