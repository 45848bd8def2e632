"""Loadings, contributions and collinearity of a model, labelled with its feature names."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from pcaserve.errors import Invalid
from pcaserve.model import Model
from pcaserve.model.options import Count
from pcaserve.pca.analysis import collinearity
from pcaserve.pca.analysis.loadings import FactorStructure, map_weights_to_features, suggest_component_counts
from pcaserve.pca.core.spectrum import MAX_AXES
from pcaserve.reports.encoded_view import build_encoded_view, reject_normalized_model
from pcaserve.reports.memory_estimate import reserve_analysis_memory
from pcaserve.reports.plot_data import MIN_PLANE_COMMUNALITY
from pcaserve.schemas import Options

MAX_MATRIX_CELLS = 2**18
MAX_ROTATED_COMPONENTS = 64


class PlaneOptions(Options):
    x: Count | None = None
    """The component on the horizontal axis, from 1. By default the first."""
    y: Count | None = None
    """The component on the vertical axis. By default the second."""

    def select_components(self, n_components: int) -> list[int]:
        """Return the zero-based indices of `x` and `y`, or of `x` alone if `n_components` is 1."""
        x = self.x or (2 if self.y == 1 and n_components > 1 else 1)
        y = self.y or (None if n_components == 1 else 1 if x == 2 else 2)
        for option, number in (("x", x), ("y", y)):
            if number and number > n_components:
                detail = f"{option}={number} must be at most the number of components ({n_components})."
                raise Invalid("invalid_option", detail, option=option)
        if x == y:
            raise Invalid("invalid_option", f"x={x} and y={y} must be different components.", option="y")
        return [x - 1, y - 1] if y else [x - 1]


class AnalysisOptions(PlaneOptions):
    n_components: Count | None = None
    """The number of leading components to analyze and rotate. By default all, up to 262,144 features × components."""
    rotation: Literal["varimax"] | None = None
    """Rotate the components so that each has a few large loadings. Scoring calls are never rotated."""
    top: Annotated[int, Field(ge=1, le=100)] = 5
    """The number of features that `top_features` lists for each component."""


def analyze_model(model: Model, options: AnalysisOptions) -> dict[str, Any]:
    """Return the fields of `schemas.Analysis`."""
    model = build_encoded_view(model)
    projection, spectrum, features = model.projection, model.projection.spectrum, model.features
    eigenvectors = projection.get_linear_map()[0]
    component_count = _resolve_component_count(model, options)
    plane = options.select_components(component_count if options.rotation else projection.n_components)
    reserve_analysis_memory(model, 3 * spectrum.feature_count**2 if spectrum.feature_count <= MAX_AXES else 0)
    structure, rotation = FactorStructure.from_projection(projection, slice(component_count)), None
    if options.rotation:
        structure, rotation = structure.rotate_varimax()
        plane_structure = FactorStructure(spectrum, structure.directions[:, plane], structure.loadings[:, plane])
    else:
        plane_structure = FactorStructure.from_projection(projection, plane)
    prefix = "RC" if options.rotation else "PC"
    has_correlation_matrix = spectrum.feature_count**2 <= MAX_MATRIX_CELLS
    return {
        "features": features,
        "components": [f"{prefix}{index + 1}" for index in range(component_count)],
        "eigenvalues": spectrum.eigenvalues,
        "suggested_components": suggest_component_counts(spectrum),
        "explained_variance": structure.variance,
        "explained_variance_ratio": structure.variance / spectrum.total_variance,
        "eigenvectors": eigenvectors[:component_count].T,
        "loadings": structure.loadings,
        "contributions": structure.contributions,
        "cos2": structure.correlations**2,
        "top_features": list_top_features(structure, features, options.top),
        "communality": structure.communality,
        "plane": [f"{prefix}{index + 1}" for index in plane],
        "plane_communality": plane_structure.communality,
        "poorly_shown": [
            features[index] for index in np.flatnonzero(plane_structure.communality < MIN_PLANE_COMMUNALITY)
        ],
        "collinear_groups": _find_collinear_groups(model),
        "vif": compute_vif(model),
        "correlation": collinearity.compute_correlation_matrix(spectrum) if has_correlation_matrix else None,
        "rotation_matrix": rotation,
    }


def list_top_features(
    structure: FactorStructure, features: tuple[str, ...], top_count: int
) -> list[list[dict[str, Any]]]:
    """Return, for each component, the `top_count` features with the largest absolute loadings."""
    columns = zip(structure.get_top_features(top_count), structure.loadings.T, structure.contributions.T, strict=True)
    return [
        [{"name": features[i], "loading": float(loadings[i]), "contribution": float(contributions[i])} for i in indices]
        for indices, loadings, contributions in columns
    ]


def compute_vif(model: Model) -> list[float | None] | None:
    """Return each feature's variance inflation factor (None if it is constant), or None if they are undefined."""
    spectrum = model.projection.spectrum
    if (factors := collinearity.compute_inflation_factors(spectrum)) is None:
        return None
    return [factor if variance else None for factor, variance in zip(factors.tolist(), spectrum.variances, strict=True)]


def compute_feature_weights(model: Model, weights: list[float], intercept: float) -> dict[str, Any]:
    """Express a linear model on the scores in the raw features. Return the fields of `schemas.FeatureWeights`."""
    reject_normalized_model(model, "feature-weights")
    model = build_encoded_view(model)
    projection, spectrum = model.projection, model.projection.spectrum
    component_count = len(projection.get_linear_map()[0])
    if len(weights) != component_count:
        detail = f"weights has length {len(weights)}, and must have one value for each of {component_count} components."
        raise Invalid("wrong_width", f"{detail} Use 0 for an unused component.")
    with np.errstate(all="ignore"):
        raw_weights, offset = map_weights_to_features(projection, np.array(weights), intercept)
        standardized_weights = raw_weights * spectrum.scale * np.sqrt(spectrum.variances)
    if not np.isfinite([*standardized_weights, offset]).all():
        raise Invalid("invalid_option", "weights overflow float64 when converted to raw features.", option="weights")
    return {
        "features": model.features,
        "weights": raw_weights,
        "intercept": offset,
        "standardised_weights": standardized_weights,
    }


def _resolve_component_count(model: Model, options: AnalysisOptions) -> int:
    n_components, n_features = model.projection.n_components, len(model.features)
    max_count = min(n_components, max(MAX_MATRIX_CELLS // n_features, 2))
    if options.rotation:
        max_count = min(max_count, MAX_ROTATED_COMPONENTS)
    # A rotation of fewer components changes every loading, so the count is never reduced implicitly.
    requested_count = options.n_components or (n_components if options.rotation else max_count)
    if requested_count > max_count:
        raise Invalid(
            "invalid_option",
            f"n_components={requested_count} exceeds the limit of {max_count} for this "
            f"{'rotation' if options.rotation else 'analysis'} ({n_components} components, {n_features:,} features). "
            f"Send n_components={max_count} or fewer; /parameters returns all components.",
            option="n_components",
        )
    return requested_count


def _find_collinear_groups(model: Model) -> list[list[str]] | None:
    spectrum = model.projection.spectrum
    if spectrum.feature_count > MAX_AXES:
        return None
    return [[model.features[index] for index in group] for group in collinearity.find_collinear_groups(spectrum)]
