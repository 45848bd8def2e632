"""Incremental fits, which give the same axes as one fit of all rows."""

from dataclasses import replace

import numpy as np

from pcaserve.errors import Invalid, TooLarge
from pcaserve.limits import MAX_FIT_DIMENSION
from pcaserve.memory_budget import reserve_memory
from pcaserve.pca.calibration import Calibration, resample_statistics
from pcaserve.pca.core.arrays import Indices, Matrix
from pcaserve.pca.core.config import FitConfig
from pcaserve.pca.core.moments import Moments
from pcaserve.pca.methods.base import DISTANCE, Projection
from pcaserve.pca.training.data import TrainingData, compute_statistics_with_missing
from pcaserve.pca.training.fit import ESTIMATORS, estimate_working_bytes, fit_pca
from pcaserve.pca.training.folds import SAMPLE_ROWS, FoldSplit
from pcaserve.pca.training.outliers import CORE_FRACTION, OutlierDetector, find_extreme_distances
from pcaserve.pca.training.result import RowSummary, TrainingResult, TrainingSummary
from pcaserve.pca.training.rounding import NoisyConstants
from pcaserve.pca.training.row_order import hash_rows
from pcaserve.pca.training.row_source import ChainedRows, InMemoryRows, RowSource, TransformedRows
from pcaserve.pca.training.statistics import MAX_LISTED_OUTLIERS, DatasetStatistics, RowPolicy

# An incomplete sample is used only for plots, and every version stores a copy of it.
_PLOT_SAMPLE_ROWS = 2_000
_MAX_REPEATED_FRACTION = 0.25
_RESCALING_ROW_COUNT = 500


def fit_pca_incrementally(rows: RowSource, config: FitConfig, parent: TrainingResult) -> TrainingResult:
    """Extend `parent` with `rows`. The row summary covers all rows, with indices that continue from the parent's."""
    parent_state, spectrum = parent.training_state, parent.projection.spectrum
    if parent_state.moments is None or not ESTIMATORS[config.method].supports_partial_fit:
        fit_type = f"method={config.method}" if parent_state.moments else "an imported, sparse or randomized fit"
        message = f"partial-fit is not supported after {fit_type}, which has no scatter matrix to extend."
        raise Invalid("not_supported", message, hint="Fit again on all rows.")
    config = replace(config, n_components=parent.projection.n_components)
    constants = NoisyConstants.from_spectrum(spectrum)
    if len(parent_state.sample) == parent_state.row_count:
        all_rows = ChainedRows(InMemoryRows.from_matrix(parent_state.sample, parent_state.sample_weights), rows)
        return fit_pca(all_rows, spectrum.feature_count, config, constants)

    total_count = parent_state.row_count + rows.row_count
    if min(total_count, spectrum.feature_count) > MAX_FIT_DIMENSION:
        message = (
            f"partial-fit with more than {MAX_FIT_DIMENSION:,} features takes at most that many rows in total, "
            f"not {total_count:,}."
        )
        raise TooLarge("fit_too_large", message, hint="Fit again on all rows, which uses the randomized solver.")
    reserve_memory(estimate_working_bytes(total_count, spectrum.feature_count, config))
    rows = TransformedRows(rows, constants.remove_rounding_error) if constants else rows
    split = FoldSplit.from_shape(rows.row_count, spectrum.feature_count)
    batch_data = TrainingData.from_rows(rows, split, _build_row_policy(config, parent, parent_state.moments))
    if batch_data.statistics.outlier_count > (1 - CORE_FRACTION) * total_count:
        # A single fit of all rows would include this many rows in its core, so they are not outliers.
        batch_data = TrainingData.from_rows(rows, split, replace(batch_data.policy, outlier_detector=None))
    batch_data = replace(batch_data, previous_moments=parent_state.moments)
    estimator = ESTIMATORS[config.method](batch_data, config, constants)
    projection, batch_scores = estimator.fit_projection(min(parent.projection.n_components, estimator.spectrum.rank))
    if _is_repeated_batch(batch_data, parent_state):
        held_out_statistics = _rescale_statistics(parent, projection)
    else:
        weights = batch_data.distinct_weights[batch_scores.indices]
        batch_statistics = resample_statistics(batch_scores.corrected_statistics, weights, SAMPLE_ROWS)
        weight_fraction = 1 - parent_state.moments.total_weight / batch_data.moments.total_weight
        held_out_statistics = _append_statistics(parent_state, batch_statistics, weight_fraction)
    calibration = Calibration.from_statistics(held_out_statistics, projection)
    is_extreme = find_extreme_distances(batch_scores.raw_statistics[:, DISTANCE], calibration)
    candidate_indices = batch_data.row_indices[batch_scores.indices[is_extreme & (config.outliers == "keep")]]
    row_summary = _merge_row_summaries(parent, batch_data.statistics, candidate_indices)
    summary = _merge_summaries(parent_state, batch_data, held_out_statistics)
    return TrainingResult(projection, calibration, summary, row_summary)


def _append_statistics(summary: TrainingSummary, batch_statistics: Matrix, weight_fraction: float) -> Matrix:
    """Append `batch_statistics` in proportion to `weight_fraction`, so that a small batch cannot set the limits."""
    rng, parent_statistics = np.random.default_rng(summary.row_count), summary.held_out_statistics
    total_count = round(min(len(parent_statistics) / max(1 - weight_fraction, 1e-9), SAMPLE_ROWS))
    new_statistics = rng.permutation(batch_statistics)[: rng.binomial(total_count, weight_fraction)]
    return np.vstack([parent_statistics, new_statistics])[-SAMPLE_ROWS:]


def _merge_row_summaries(
    parent: TrainingResult, statistics: DatasetStatistics, candidate_indices: Indices
) -> RowSummary:
    parent_summary, offset = parent.row_summary, parent.training_state.row_count
    return RowSummary(
        (3 * parent_summary.digest + statistics.digest) % 2**128,
        parent_summary.dropped_count + statistics.dropped_count,
        parent_summary.outlier_count + statistics.outlier_count,
        np.concatenate([parent_summary.outlier_indices, statistics.outlier_indices + offset])[:MAX_LISTED_OUTLIERS],
        np.concatenate([parent_summary.outlier_candidate_indices, candidate_indices + offset])[:MAX_LISTED_OUTLIERS],
    )


def _is_repeated_batch(batch_data: TrainingData, summary: TrainingSummary) -> bool:
    """Return whether a large fraction of the batch was fitted before, as estimated from `summary.sample`."""
    match_count = np.isin(hash_rows(summary.sample), hash_rows(batch_data.sample)).sum()
    return bool(match_count > _MAX_REPEATED_FRACTION * len(batch_data.sample) * len(summary.sample) / summary.row_count)


def _rescale_statistics(parent: TrainingResult, projection: Projection) -> Matrix:
    """Return the held-out statistics of `parent`, scaled by the increase of its sample's statistics in `projection`.

    Repeated rows cannot be held out, but they take weight from the others, which makes new rows less typical.
    """
    state = parent.training_state
    rows = state.select_fitted_rows(_RESCALING_ROW_COUNT)
    parent_statistics = np.maximum(compute_statistics_with_missing(parent.projection, rows), 1e-100)
    ratios = compute_statistics_with_missing(projection, rows) / parent_statistics
    rescaled_statistics: Matrix = state.held_out_statistics * np.median(ratios, axis=0).clip(1, 2)
    return rescaled_statistics


def _build_row_policy(config: FitConfig, parent: TrainingResult, moments: Moments) -> RowPolicy:
    projection = parent.projection
    detector = OutlierDetector(projection, parent.calibration) if config.outliers == "drop" else None
    if config.missing == "impute":
        imputer_factory = ESTIMATORS[config.method].get_imputer_factory(config, projection.n_components)
        return RowPolicy("impute", detector, imputer_factory(moments).compute_moments, config.weighted)
    return RowPolicy(config.missing, detector, weighted=config.weighted)


def _merge_summaries(summary: TrainingSummary, batch_data: TrainingData, scores: Matrix) -> TrainingSummary:
    """Merge the batch into `summary`, keeping the sample a uniform draw from all rows."""
    statistics, rng = batch_data.statistics, np.random.default_rng(summary.row_count)
    batch_fraction = batch_data.rows.row_count / (summary.row_count + batch_data.rows.row_count)
    new_count = min(rng.binomial(_PLOT_SAMPLE_ROWS, batch_fraction), len(statistics.sample))
    new_indices = np.sort(rng.choice(len(statistics.sample), new_count, replace=False))
    evicted_count = max(0, len(summary.sample) + new_count - _PLOT_SAMPLE_ROWS)
    evicted_indices = rng.choice(len(summary.sample), evicted_count, replace=False)
    old_indices = np.delete(np.arange(len(summary.sample)), evicted_indices)
    sample = np.empty((len(old_indices) + new_count, statistics.sample.shape[1]))
    summary.sample.take(old_indices, axis=0, out=sample[: len(old_indices)], mode="clip")
    sample[len(old_indices) :] = statistics.sample[new_indices]
    weights = None
    if summary.sample_weights is not None and statistics.weights is not None:
        weights = np.concatenate([summary.sample_weights[old_indices], statistics.weights[new_indices]])
    return TrainingSummary(
        summary.row_count + batch_data.rows.row_count,
        batch_data.moments,
        sample,
        np.concatenate([summary.sample_indices[old_indices], statistics.row_indices[new_indices] + summary.row_count]),
        np.concatenate([summary.fitted_mask[old_indices], batch_data.fitted_mask[new_indices]]),
        scores,
        weights,
    )
