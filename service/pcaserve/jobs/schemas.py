"""The stored forms of a job: its specification, its result and its error. Aliases and dict keys are stored names."""

from typing import Any, Literal

from pydantic import ConfigDict, Field

from pcaserve import errors
from pcaserve.errors import PcaserveError
from pcaserve.schemas import Record

Operation = Literal["fit", "partial-fit", "transform", "reconstruct", "anomaly-score", "backtest"]


class Written(Record):
    """The result of a scoring job."""

    model: str
    version: int
    version_id: str | None = None
    destination: str
    files: int
    """The number of source files read."""
    rows: int
    flagged_rows: int | None = None
    """For `anomaly-score`: the number of rows with `is_anomaly`."""


class JobSpecification(Record):
    """The task payload: the request, and the state that one attempt leaves for the next."""

    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)

    operation: Operation
    model: str
    version: int | None = None  # resolved when a scoring job is submitted
    options: dict[str, Any]
    actor: str | None = None  # the name of the key that submitted the job

    # Attempts that ended because of a shutdown or a database outage.
    uncounted_attempts: int = Field(default=0, alias="excused")
    # The canonical destination and the handle of the last attempt's unpublished output.
    staged_output: tuple[str, str] | None = Field(default=None, alias="draft")
    # Saved just before publishing, so that a later attempt recognizes the destination as this job's output.
    output_fingerprint: str | None = Field(default=None, alias="mark")
    pending_result: dict[str, Any] | None = Field(default=None, alias="written")

    @classmethod
    def to_stored_fields(cls, **values: Any) -> dict[str, Any]:
        """Return `values` keyed by their stored names, for `Lease.update_payload`."""
        return {cls.model_fields[name].alias or name: value for name, value in values.items()}


def serialize_error(error: PcaserveError) -> dict[str, Any]:
    fields = error.to_dict()
    return {"kind": type(error).__name__, "code": fields.pop("code"), "detail": fields.pop("detail"), "fields": fields}


def deserialize_error(stored_error: dict[str, Any]) -> PcaserveError:
    error_class: type[PcaserveError] = getattr(errors, stored_error["kind"], PcaserveError)
    return error_class.from_dict(
        {"code": stored_error["code"], "detail": stored_error["detail"]} | stored_error["fields"]
    )
