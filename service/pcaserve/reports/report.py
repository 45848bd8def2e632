"""The template context of the HTML report. Its tables are bounded for any size of model."""

from typing import Any

import numpy as np

from pcaserve.model import AnomalyOptions, Model
from pcaserve.model.training.state import TrainingState
from pcaserve.pca.analysis.collinearity import compute_correlation_matrix
from pcaserve.pca.analysis.loadings import FactorStructure, suggest_component_counts
from pcaserve.registry.schemas import VersionDocument
from pcaserve.reports.analysis import compute_vif, list_top_features
from pcaserve.reports.plot_data import MIN_PLANE_COMMUNALITY, FeatureData, PlotData, RowSample
from pcaserve.reports.plot_data_builder import select_sampled_rows

_MAX_COMPONENTS = 20
_MAX_LOADING_COLUMNS = 6
_MAX_FEATURES = 60
_MAX_CORRELATION_FEATURES = 16
_MAX_FLAGGED_ROWS = 10


def build_report_context(
    model: Model, document: VersionDocument, state: TrainingState, plot_data: PlotData
) -> dict[str, Any]:
    projection = model.projection
    has_correlation_table = 1 < len(model.features) <= _MAX_CORRELATION_FEATURES
    return {
        "document": document.model_dump(),
        "feature_names": model.features,
        "explained": float(projection.explained_variance_ratio.sum()),
        "suggested": suggest_component_counts(projection.component_spectrum),
        "components": _build_component_table(model, plot_data),
        "features": plot_data.features and _build_feature_table(model, plot_data.features),
        "correlation": compute_correlation_matrix(projection.spectrum).tolist() if has_correlation_table else None,
        "flagged": plot_data.rows and _build_flagged_table(model, state, plot_data.rows),
        "sample_size": plot_data.rows and len(plot_data.rows.row_indices),
        "min_plane_communality": MIN_PLANE_COMMUNALITY,
    }


def _build_component_table(model: Model, plot_data: PlotData) -> list[dict[str, Any]]:
    projection = model.projection
    ratios = projection.explained_variance_ratio[:_MAX_COMPONENTS]
    top_features: list[list[dict[str, Any]]] = [[] for _ in ratios]
    if projection.is_linear:
        top_features = list_top_features(
            FactorStructure.from_projection(projection, slice(_MAX_COMPONENTS)), model.features, 4
        )
    names = map(plot_data.format_component, range(len(ratios)))
    rows = zip(names, projection.explained_variance, ratios, ratios.cumsum(), top_features, strict=False)
    return [dict(zip(("name", "variance", "ratio", "cumulative", "top"), row, strict=True)) for row in rows]


def _build_feature_table(model: Model, plane_features: FeatureData) -> list[dict[str, Any]]:
    """Return a record for each feature, or for the `_MAX_FEATURES` that rank highest in any leading component."""
    spectrum, structure = model.projection.spectrum, FactorStructure.from_projection(model.projection)
    loadings = structure.loadings[:, :_MAX_LOADING_COLUMNS]
    ranks = np.argsort(np.argsort(-np.abs(loadings), axis=0), axis=0).min(axis=1)
    deviations, vif = np.sqrt(spectrum.variances), compute_vif(model)
    return [
        {
            "name": model.features[index],
            "mean": spectrum.mean[index],
            "deviation": spectrum.scale[index] * deviations[index],
            "loadings": loadings[index].tolist(),
            "correlations": structure.correlations[index, :_MAX_LOADING_COLUMNS].tolist(),
            "communality": structure.communality[index],
            "plane_communality": plane_features.communality[index],
            "vif": vif and vif[index],
        }
        for index in np.sort(np.argsort(ranks, kind="stable")[:_MAX_FEATURES])
    ]


def _build_flagged_table(model: Model, state: TrainingState, rows: RowSample) -> list[dict[str, Any]]:
    indices = np.argsort(-rows.statistics["distance"])[: min(int(rows.is_flagged.sum()), _MAX_FLAGGED_ROWS)]
    table = select_sampled_rows(model, state, rows.row_indices[indices])
    result = model.anomaly_score(table, AnomalyOptions(missing="impute")).to_fields()
    return [
        entry | {"name": rows.get_row_name(indices[entry["row"]]), "score": result["score"][entry["row"]]}
        for entry in result["explanations"]
    ]
