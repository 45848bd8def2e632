"""The options of each request with a table: those of the model, of the reader and of the service."""

from typing import Annotated

from pydantic import Field

from pcaserve.model import AnomalyOptions, FitOptions, ReconstructOptions, ScoreOptions, TransformOptions
from pcaserve.model.serialization.archive import VERSION_ID_PATTERN
from pcaserve.schemas import Options
from pcaserve.tables import Dtype, ReadOptions

Location = Annotated[str, Field(min_length=1, max_length=4_096)]


class TableRequest(ReadOptions, Options):
    source: Location | None = None
    """A file, directory or glob under `PCASERVE_DATA_ROOTS`, instead of a body. The call becomes a job."""


class TrainingRequest(TableRequest):
    promote: bool = False
    """Move the alias `default` to the new version."""
    force: bool = False
    """With `promote`: move it even if the new version needs features that the current `default` does not."""


class PartialFitRequest(TrainingRequest):
    allow_small_batch: bool = False
    """Accept fewer than 10 distinct rows although client keys exist, which can then recover them. Admin only."""


class FitRequest(TrainingRequest, FitOptions):
    def to_fit_options(self) -> FitOptions:
        return FitOptions.model_validate(self.model_dump(include=set(FitOptions.model_fields)))


class ScoreRequest(TableRequest, ScoreOptions):
    monitor: bool = True
    """`false` excludes this request, such as a backfill, from monitoring and alerts."""
    dtype: Dtype = "float64"
    """The type of the numbers in a binary response."""
    destination: Location | None = None
    """With `source`: the file under `PCASERVE_DATA_ROOTS` that the job writes."""
    overwrite: bool = False
    """Allow a job to replace its `destination`."""


class TransformRequest(ScoreRequest, TransformOptions):
    pass


class ReconstructRequest(ScoreRequest, ReconstructOptions):
    version_id: Annotated[str, Field(pattern=VERSION_ID_PATTERN)] | None = None
    """With `input=scores`: the identifier of the version that computed them. Any other version rejects them."""


class AnomalyRequest(ScoreRequest, AnomalyOptions):
    pass
