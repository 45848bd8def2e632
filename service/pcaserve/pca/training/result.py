"""The result of a fit."""

from dataclasses import dataclass, replace

import numpy as np

from pcaserve.pca.calibration import Calibration
from pcaserve.pca.core.arrays import Indices, Mask, Matrix, Vector, get_strided_slice
from pcaserve.pca.core.moments import Moments
from pcaserve.pca.methods.base import Projection

_MAX_ALIGNMENT_ROWS = 500


@dataclass(frozen=True)
class TrainingSummary:
    """The training data that is stored for incremental fits and plots. Scoring does not use it."""

    row_count: int  # including dropped rows
    moments: Moments | None  # None if the solver computed no scatter matrix, which rules out incremental fits
    sample: Matrix  # as received, in row order
    sample_indices: Indices
    fitted_mask: Mask  # which rows of the sample were fitted
    held_out_statistics: Matrix
    sample_weights: Vector | None = None

    def select_fitted_rows(self, max_count: int) -> Matrix:
        """Return at most `max_count` fitted rows of the sample."""
        indices = np.flatnonzero(self.fitted_mask)
        return self.sample[indices[get_strided_slice(len(indices), max_count)]]


@dataclass(frozen=True)
class RowSummary:
    """The digest of the training rows, and the rows that were dropped or are outlier candidates."""

    digest: int
    dropped_count: int  # dropped for missing values
    outlier_count: int
    outlier_indices: Indices  # the first of the dropped outliers
    outlier_candidate_indices: Indices  # fitted rows with extreme distances


@dataclass(frozen=True)
class TrainingResult:
    projection: Projection
    calibration: Calibration
    training_state: TrainingSummary
    row_summary: RowSummary
    selection_curve: Vector | None = None


def align_signs(result: TrainingResult, previous_projection: Projection, column_indices: Indices) -> TrainingResult:
    """Flip each component to correlate positively with the same component of `previous_projection`.

    `column_indices` holds the index of each previous feature among the new features, or -1.
    """
    projection, rows = result.projection, result.training_state.select_fitted_rows(_MAX_ALIGNMENT_ROWS)
    if np.isnan(rows).any():
        rows = projection.impute_missing_values(rows)
    shared_count = min(projection.n_components, previous_projection.n_components)
    with np.errstate(all="ignore"):
        previous_rows = np.where(column_indices >= 0, rows[:, column_indices], previous_projection.spectrum.mean)
        previous_scores = previous_projection.project_rows(previous_rows)[:, :shared_count]
        previous_scores -= previous_scores.mean(axis=0)
        scores = projection.project_rows(rows)[:, :shared_count]
        products = np.vecdot(scores.T, previous_scores.T)
        correlations = products / np.linalg.norm(scores, axis=0) / np.linalg.norm(previous_scores, axis=0)
    signs = np.ones(projection.n_components)
    signs[np.flatnonzero(correlations < -1e-9)] = -1
    return replace(result, projection=projection.flip_signs(signs))
