"""The fit: clean the rows, select the components and calibrate the limits."""

import numpy as np

from pcaserve.limits import MAX_FIT_DIMENSION
from pcaserve.memory_budget import reserve_memory
from pcaserve.pca.calibration import Calibration, resample_statistics
from pcaserve.pca.core.component_selection import select_component_count
from pcaserve.pca.core.config import FitConfig, Method
from pcaserve.pca.core.spectrum import Spectrum
from pcaserve.pca.methods.base import DISTANCE
from pcaserve.pca.training.cleaning import DataCleaner
from pcaserve.pca.training.estimators import ProbabilisticEstimator, SparseEstimator, StandardEstimator
from pcaserve.pca.training.folds import SAMPLE_ROWS, get_sample_size
from pcaserve.pca.training.kernel_estimator import MAX_EXACT_KERNEL_ROWS, KernelEstimator
from pcaserve.pca.training.outliers import find_outlier_candidates
from pcaserve.pca.training.result import RowSummary, TrainingResult, TrainingSummary
from pcaserve.pca.training.rounding import NoisyConstants
from pcaserve.pca.training.row_source import RowSource
from pcaserve.pca.training.truncated import fit_truncated_pca

ESTIMATORS: dict[Method, type[StandardEstimator]] = {
    "standard": StandardEstimator,
    "probabilistic": ProbabilisticEstimator,
    "sparse": SparseEstimator,
    "kernel": KernelEstimator,
}
# Products in float32 leave an error of about 1e-7 of the largest eigenvalue in every eigenvalue.
_MIN_FLOAT32_EIGENVALUE_RATIO = 5e-5


def fit_pca(
    rows: RowSource, feature_count: int, config: FitConfig, constants: NoisyConstants | None = None
) -> TrainingResult:
    """Fit `config` to dense `rows`. `constants` are columns that are known to be constant up to rounding error."""
    if min(rows.row_count, feature_count) > MAX_FIT_DIMENSION:
        return fit_truncated_pca(rows, feature_count, config)
    reserve_memory(estimate_working_bytes(rows.row_count, feature_count, config))
    estimator_class = ESTIMATORS[config.method]
    fixed_n_components = config.n_components if isinstance(config.n_components, int) else None
    for is_exact in (config.method == "kernel", True):
        cleaner = DataCleaner(rows, feature_count, config, constants, is_exact)
        cleaned_data = cleaner.clean_rows(estimator_class.get_imputer_factory(config, fixed_n_components))
        estimator = estimator_class(cleaned_data.data, config, cleaner.constants)
        if not cleaned_data.data.statistics.used_float32 or _is_float32_sufficient(estimator.spectrum):
            break
    selection = select_component_count(config.n_components, estimator.spectrum, estimator.iter_validation_folds())
    n_components = estimator.limit_component_count(selection.n_components)
    if cleaner.is_imputing and not fixed_n_components and estimator_class.imputer_needs_n_components:
        cleaned_data = cleaner.clean_rows(estimator_class.get_imputer_factory(config, n_components))
        estimator = estimator_class(cleaned_data.data, config, cleaner.constants)

    projection, held_out_scores = estimator.fit_projection(min(n_components, estimator.spectrum.rank))
    training_data, statistics = cleaned_data.data, cleaned_data.statistics
    weights = training_data.distinct_weights[held_out_scores.indices]
    scores = resample_statistics(held_out_scores.corrected_statistics, weights, SAMPLE_ROWS)
    calibration = Calibration.from_statistics(scores, projection)
    candidate_indices = np.empty(0, np.intp)
    if config.outliers == "keep":
        indices, distances = held_out_scores.indices, held_out_scores.raw_statistics[:, DISTANCE]
        candidate_indices = find_outlier_candidates(training_data.sample, projection, indices, distances, calibration)
    summary = TrainingSummary(
        rows.row_count,
        training_data.moments,
        statistics.sample,
        statistics.row_indices,
        cleaned_data.fitted_mask,
        np.random.default_rng(0).permutation(scores),  # shuffled, so that later batches evict a random subset
        statistics.weights,
    )
    row_summary = RowSummary(
        statistics.digest,
        statistics.dropped_count,
        statistics.outlier_count,
        statistics.outlier_indices,
        statistics.row_indices[cleaned_data.fitted_mask][candidate_indices],
    )
    return TrainingResult(projection, calibration, summary, row_summary, selection.curve)


def estimate_working_bytes(row_count: int, feature_count: int, config: FitConfig) -> int:
    """Return the bytes needed in addition to the table: fold scatter matrices, eigensolver workspace and the sample."""
    uses_default_options = config.method == "standard" and config.missing != "impute" and config.outliers == "keep"
    sample_cells = (2 if uses_default_options else 14) * min(row_count, get_sample_size(feature_count)) * feature_count
    landmark_count = min(config.landmarks or MAX_EXACT_KERNEL_ROWS, row_count) if config.method == "kernel" else 0
    return 8 * (14 * min(row_count, feature_count) * feature_count + sample_cells + 20 * landmark_count**2)


def _is_float32_sufficient(spectrum: Spectrum) -> bool:
    """Return whether the covariance has full rank and a condition number that float32 products can resolve."""
    has_full_rank = spectrum.rank == spectrum.feature_count - len(spectrum.constant_indices)
    return has_full_rank and spectrum.eigenvalues[-1] > _MIN_FLOAT32_EIGENVALUE_RATIO * spectrum.eigenvalues[0]
