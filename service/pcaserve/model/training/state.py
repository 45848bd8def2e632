"""The result of a fit: the model that scores, and the training state for `partial-fit` and plots."""

from dataclasses import dataclass

from pcaserve.model.model import Model
from pcaserve.model.time_series.detector import Detector
from pcaserve.pca.core.arrays import Matrix
from pcaserve.pca.training.result import RowSummary, TrainingSummary


@dataclass(frozen=True)
class TrainingState:
    """Readable by admin keys only, because it contains training rows."""

    training: TrainingSummary
    row_summary: RowSummary
    # One for each row of `training.sample`, or None if the table had no such column.
    labels: list[str | None] | None
    ids: list[str | None] | None
    time_series: Detector | None = None
    # The sample of `Model.feature_statistics`, if preprocessing makes them differ from `training.sample`.
    feature_sample: Matrix | None = None


@dataclass(frozen=True)
class FitResult:
    model: Model
    training_state: TrainingState
