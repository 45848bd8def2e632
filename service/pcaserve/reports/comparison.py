"""Comparison of two versions, with their features matched by name."""

from typing import Any

import numpy as np

from pcaserve.errors import Invalid
from pcaserve.model import Model
from pcaserve.model.features.matching import find_column_indices
from pcaserve.model.messages import format_names
from pcaserve.pca.analysis.comparison import ProjectionPair
from pcaserve.pca.core.arrays import Indices
from pcaserve.reports.encoded_view import build_encoded_view, reject_normalized_model
from pcaserve.reports.memory_estimate import reserve_analysis_memory
from pcaserve.tables import get_positional_names


def compare_models(model: Model, other_model: Model) -> dict[str, Any]:
    """Return the fields of `schemas.Comparison`."""
    for version in (model, other_model):
        reject_normalized_model(version, "compare")
    model, other_model = build_encoded_view(model), build_encoded_view(other_model)
    indices = _match_features(model.features, other_model.features)
    reserve_analysis_memory(model, len(model.features) * other_model.projection.n_components)
    reserve_analysis_memory(other_model)
    common_indices = np.flatnonzero(indices >= 0)
    pair = ProjectionPair(model.projection, other_model.projection, common_indices, indices[common_indices])
    closest_indices = np.abs(pair.cosines).argmax(axis=1)
    with np.errstate(all="ignore"):
        mean_shift, scale_ratio = pair.compute_feature_shifts()
        mapping = pair.fit_score_map()
    if not np.isfinite([*mapping.offset, mapping.variance.sum()]).all():
        raise Invalid("incomparable", "The ratio of the two versions' feature scales overflows float64.")
    return {
        "principal_angles": pair.compute_principal_angles(),
        "similarity": pair.cosines.diagonal(),
        "closest_component": [other_model.score_columns[index] for index in closest_indices],
        "closest_similarity": pair.cosines[np.arange(len(closest_indices)), closest_indices],
        "features": [model.features[index] for index in common_indices],
        "only_here": np.delete(np.array(model.features, object), common_indices),
        "only_in_other": np.delete(np.array(other_model.features, object), pair.second_indices),
        "mean_shift": mean_shift,  # NaN is written as null
        "scale_ratio": scale_ratio,
        "matrix": mapping.matrix,
        "offset": mapping.offset,
        "residual": mapping.residual,
        "component_residuals": mapping.residuals,
    }


def _match_features(features: tuple[str, ...], other_features: tuple[str, ...]) -> Indices:
    """Return each feature's index in `other_features`, or −1. A model without column names is matched by position."""
    indices = np.array(find_column_indices(features, other_features))
    if (indices >= 0).any():
        return indices
    if len(features) == len(other_features) and get_positional_names(len(features)) in (features, other_features):
        return np.arange(len(features))
    detail = f"The versions have no common feature: {format_names(features)} versus {format_names(other_features)}."
    raise Invalid("incomparable", detail)
