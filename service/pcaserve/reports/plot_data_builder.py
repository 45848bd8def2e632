"""Construction of `PlotData` from a stored version."""

import numpy as np

from pcaserve.model import AnomalyOptions, Model, ScoreOptions
from pcaserve.model.training.state import TrainingState
from pcaserve.pca.analysis.loadings import FactorStructure, compute_score_deviations
from pcaserve.pca.core.arrays import Indices, Vector
from pcaserve.pca.methods.base import STATISTICS, Projection
from pcaserve.reports.memory_estimate import reserve_analysis_memory
from pcaserve.reports.plot_data import FeatureData, PlotData, RowSample
from pcaserve.tables import Table

_MAX_ROWS = 2_000
_MIN_ROWS = 200
_MAX_CELLS = 2**20
_MAX_OUTLIER_CANDIDATES = 50


def build_plot_data(
    model: Model,
    plane: list[int],
    component_names: dict[str, str],
    state: TrainingState | None,
    includes_features: bool,
) -> PlotData:
    """Collect the data to plot the components in `plane`. Training rows are included only if `state` is given."""
    projection = model.projection
    sample_cells = min(state.training.sample.size, _get_row_limit(model) * len(model.features)) if state else 0
    reserve_analysis_memory(model, 6 * sample_cells)
    features = _build_feature_data(model, plane) if includes_features else None
    # If nearly all rows were dropped for missing values, the stored sample may contain no fitted row.
    rows = _build_row_sample(model, plane, state) if state and state.training.fitted_mask.sum() > 1 else None
    ratios = _compute_variance_ratios(projection)
    return PlotData(ratios, projection.n_components, projection.is_linear, plane, component_names, features, rows)


def select_sampled_rows(model: Model, state: TrainingState, row_indices: Indices) -> Table:
    """Return the stored sample's rows whose indices in the training table are `row_indices`."""
    training = state.training
    return Table(training.sample[np.searchsorted(training.sample_indices, row_indices)], model.features)


def _compute_variance_ratios(projection: Projection) -> Vector:
    spectrum, retained_variances = projection.component_spectrum, projection.explained_variance
    # Sparse components are not eigenvectors, so the remaining eigenvalues do not continue their sequence.
    leading_eigenvalues = spectrum.eigenvalues[: len(retained_variances)]
    are_eigenvalues = np.allclose(retained_variances, leading_eigenvalues, rtol=1e-9, atol=0)
    return (spectrum.eigenvalues if are_eigenvalues else retained_variances) / spectrum.total_variance


def _build_feature_data(model: Model, plane: list[int]) -> FeatureData:
    structure = FactorStructure.from_projection(model.projection, plane)
    return FeatureData(
        names=model.features,
        loadings=structure.loadings,
        correlations=structure.correlations,
        communality=structure.communality,
        score_deviations=compute_score_deviations(model.projection, plane),
        score_correlation=float(structure.score_correlations[0, 1]) if len(plane) > 1 else 0.0,
        is_scaled=model.metadata.options["scale"],
    )


def _build_row_sample(model: Model, plane: list[int], state: TrainingState) -> RowSample:
    metadata, projection = model.metadata, model.projection
    indices = _select_sample_indices(state, _get_row_limit(model))
    row_indices = state.training.sample_indices[indices]
    table = select_sampled_rows(model, state, row_indices)
    scores = model.transform(table, ScoreOptions(missing="impute")).rows
    statistics = model.anomaly_score(table, AnomalyOptions(missing="impute", explain=0)).statistics
    ids, labels = (cells and [cells[index] for index in indices] for cells in (state.ids, state.labels))
    return RowSample(
        total_row_count=metadata.n_samples,
        row_indices=row_indices,
        ids=ids,
        labels=labels,
        label_column=metadata.options.get("label_column"),
        scores=scores[:, plane],
        statistics=dict(zip(STATISTICS, statistics, strict=True)),
        limits=model.default_limits,
        alpha=metadata.alpha,
        has_residual=bool(projection.explained_variance_ratio.sum() < 1 - 1e-9),
    )


def _get_row_limit(model: Model) -> int:
    return min(max(_MAX_CELLS // len(model.features), _MIN_ROWS), _MAX_ROWS)


def _select_sample_indices(state: TrainingState, max_count: int) -> Indices:
    """Return up to `max_count` indices into the sample, including the outlier candidates.

    The order is shuffled, so that the points of one label do not hide the others.
    """
    training = state.training
    indices = np.random.default_rng(0).permutation(np.flatnonzero(training.fitted_mask))
    candidate_rows = state.row_summary.outlier_candidate_indices[:_MAX_OUTLIER_CANDIDATES]
    is_candidate = np.isin(training.sample_indices[indices], candidate_rows)
    return np.concatenate([indices[~is_candidate][: max_count - is_candidate.sum()], indices[is_candidate]])
