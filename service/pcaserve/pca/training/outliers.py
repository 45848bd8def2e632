"""Detection of outliers among the training rows."""

from dataclasses import dataclass

import numpy as np

from pcaserve.pca.calibration import MIN_SCORE_COUNT, Calibration
from pcaserve.pca.core.arrays import (
    FloatArray,
    Indices,
    Mask,
    Matrix,
    Vector,
    compute_medians,
    compute_squared_norms,
    get_strided_slice,
)
from pcaserve.pca.core.decomposition import decompose_moments, has_variance
from pcaserve.pca.core.moments import Moments
from pcaserve.pca.core.scaling import STANDARDIZED
from pcaserve.pca.core.spectrum import RIDGE_FRACTION
from pcaserve.pca.methods.base import DISTANCE, Projection
from pcaserve.pca.methods.standard import StandardPCA
from pcaserve.pca.training.data import TrainingData, compute_statistics_with_missing
from pcaserve.pca.training.imputation import fit_full_covariance_imputer

OUTLIER_ALPHA = 0.0002
CORE_FRACTION = 0.9
_MIN_ROW_COUNT = 20
_MAX_CORE_ROWS = 1_000


@dataclass(frozen=True)
class OutlierDetector:
    """A predicate for rows whose distance under a model of the inliers exceeds the limit for `OUTLIER_ALPHA`."""

    projection: Projection
    calibration: Calibration

    def __call__(self, rows: FloatArray) -> Mask:
        limit = float(self.calibration.compute_limits(OUTLIER_ALPHA)[DISTANCE])
        return compute_statistics_with_missing(self.projection, rows)[:, DISTANCE] > limit


def fit_outlier_detector(rows: Matrix) -> OutlierDetector | None:
    """Fit a detector on a robust core of `rows`, iteratively adding rows below its limit. Return None if too few."""
    if (distances := compute_core_distances(rows)) is None:
        return None
    is_inlier = _select_core(rows, distances)
    while True:
        training_data = TrainingData.from_matrix(rows[is_inlier], fit_full_covariance_imputer)
        fold_statistics = [
            compute_statistics_with_missing(StandardPCA.from_spectrum(spectrum, 1), training_data.sample[indices])
            for spectrum, indices in training_data.iter_folds(STANDARDIZED)
        ]
        if sum(map(len, fold_statistics)) < MIN_SCORE_COUNT:
            return None
        projection = StandardPCA.from_spectrum(decompose_moments(training_data.moments, STANDARDIZED), 1)
        detector = OutlierDetector(projection, Calibration.from_statistics(np.vstack(fold_statistics), projection))
        is_readmitted = ~is_inlier & ~detector(rows)
        if not is_readmitted.any():
            return detector
        is_inlier |= is_readmitted


def find_outlier_candidates(
    sample: Matrix, projection: Projection, scored_indices: Indices, distances: Vector, calibration: Calibration
) -> Indices:
    """Return the indices of the rows of `sample` whose held-out `distances` are far beyond the fitted tail.

    Outliers in different folds mask each other, so a narrow table is also checked by distances from its core.
    """
    is_candidate = np.zeros(len(sample), bool)
    is_candidate[scored_indices] = find_extreme_distances(distances, calibration)
    row_count, feature_count = sample.shape
    if projection.is_linear and 5 * feature_count <= min(row_count, _MAX_CORE_ROWS):
        row_slice = get_strided_slice(row_count, _MAX_CORE_ROWS)
        rows = sample[row_slice]
        rows = projection.impute_missing_values(rows) if np.isnan(rows).any() else rows
        if (core_distances := compute_core_distances(rows, step_count=1)) is not None:
            # Trimming reduces the core's variance, which inflates every distance.
            is_candidate[row_slice] |= find_extreme_distances(core_distances / 2, calibration)
    return np.flatnonzero(is_candidate)


def find_extreme_distances(distances: Vector, calibration: Calibration) -> Mask:
    """Return a mask of the `distances` above the tail limit that no calibration row is expected to exceed."""
    if calibration.score_count < _MIN_ROW_COUNT:
        return np.zeros(len(distances), bool)
    alpha = min(OUTLIER_ALPHA, 0.1 / calibration.score_count)
    return distances > float(calibration.compute_tail_limits(alpha)[DISTANCE])


def compute_core_distances(rows: Matrix, step_count: int = 3) -> Vector | None:
    """Return each row's distance from the core after `step_count` concentration steps, which resist masking."""
    if len(rows) < _MIN_ROW_COUNT:
        return None
    scaled_rows = rows - compute_medians(rows.T)
    deviations = np.sqrt(compute_squared_norms(scaled_rows.T))
    scaled_rows /= np.where(deviations > 0, deviations, 1)
    distances = compute_squared_norms(scaled_rows)
    for _ in range(step_count):
        moments = Moments.from_rows(scaled_rows[_select_core(scaled_rows, distances)])
        if not has_variance(moments):
            return None
        distances = _compute_distances(scaled_rows, moments)
    return distances


def _compute_distances(rows: Matrix, moments: Moments) -> Vector:
    """Return `distance` under `moments`, by a matrix inverse where that can replace the eigendecomposition."""
    if moments.is_factor or not (moments.sums_of_squares > 0).all():
        projection = StandardPCA.from_spectrum(decompose_moments(moments, STANDARDIZED), 1)
        return projection.compute_statistics(rows)[:, DISTANCE]
    precision = np.linalg.inv(moments.scatter + np.diag(RIDGE_FRACTION * moments.sums_of_squares))
    centered_rows = rows - moments.mean
    return np.asarray(moments.degrees_of_freedom * np.vecdot(centered_rows @ precision, centered_rows))


def _select_core(rows: Matrix, distances: Vector) -> Mask:
    """Return a mask of the `CORE_FRACTION` of rows with the smallest `distances`."""
    is_core: Mask = distances <= np.sort(distances)[int(CORE_FRACTION * (len(distances) - 1))]
    # A rarely set binary feature must not be constant in the core, or every row that sets it would be an outlier.
    difference_mask = rows != rows[is_core.argmax()]
    difference_mask = difference_mask[:, ~difference_mask[is_core].any(axis=0)]
    is_core |= difference_mask[:, difference_mask.mean(axis=0) > 0.01].any(axis=1)
    return is_core
