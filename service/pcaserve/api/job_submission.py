"""The representation of a job, and the 202 response of any route that is given a `source`."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, Self

from fastapi.concurrency import run_in_threadpool

from pcaserve.api.context import RequestContext
from pcaserve.api.error_handlers import Problem, build_problem
from pcaserve.api.idempotency import get_idempotency_key
from pcaserve.api.responses import BufferResponse
from pcaserve.api.security import require_role
from pcaserve.database.task_queue import TaskState
from pcaserve.jobs.queue import JobRow
from pcaserve.jobs.schemas import JobSpecification, Operation, Written, deserialize_error
from pcaserve.jobs.submission import submit_backtest_job, submit_fit_job, submit_scoring_job
from pcaserve.operations.options import ScoreRequest, TrainingRequest
from pcaserve.operations.scoring import ScoringOperation
from pcaserve.operations.time_series import BacktestRequest
from pcaserve.registry import LoadedModel, Reference
from pcaserve.registry.idempotency import IdempotencyKey
from pcaserve.registry.schemas import VersionDocument
from pcaserve.schemas import Record
from pcaserve.tables import JSON
from pcaserve.timeseries.schemas import BacktestSummary


class JobProblem(Problem):
    """The error that the same request would have returned with a body."""

    file: str | None = None
    """The source file that `row` and `line` refer to."""


class Job(Record):
    id: str
    state: TaskState
    progress: float
    """From 0 to 1."""
    operation: Operation
    model: str
    version: int | None
    """The version that a scoring job uses, or that a fit created."""
    source: str
    destination: str | None
    attempts: int
    """The number of times the job was started. It restarts if its process or its server exits."""
    created_at: datetime
    updated_at: datetime
    result: VersionDocument | Written | BacktestSummary | None
    """After success: the new version's metadata, a summary of the output, or a backtest's alerts and metrics."""
    error: JobProblem | None
    """After failure: its cause."""

    @classmethod
    def from_row(cls, row: JobRow) -> Self:
        specification = JobSpecification.model_validate(row.payload)
        result = row.outcome if row.state == "succeeded" else None
        fields = {
            "source": specification.options["source"],
            "destination": specification.options.get("destination"),
            "version": result["version"] if result else specification.version,
            "attempts": row.attempt,
            "result": result,
            "error": build_problem(deserialize_error(row.outcome)) if row.state == "failed" else None,
        }
        return cls.model_validate(dict(row._mapping) | dict(specification) | fields)


JOB_ACCEPTED_RESPONSE: dict[int | str, dict[str, Any]] = {
    202: {
        "model": Job,
        "description": "With `source`: the queued job. Requires an admin key.",
        "headers": {"Location": {"description": "The URL of the job.", "schema": {"type": "string"}}},
    }
}


async def start_fitting_job(
    context: RequestContext, name: str, request: TrainingRequest, key: IdempotencyKey | None
) -> BufferResponse:
    return await _submit_job(context, submit_fit_job, name, request, key, context.caller.name)


async def start_scoring_job(
    context: RequestContext,
    reference: Reference,
    loaded_model: LoadedModel,
    operation: ScoringOperation,
    request: ScoreRequest,
) -> BufferResponse:
    key = get_idempotency_key(context, f"{reference}/{operation.name}", request, b"")
    return await _submit_job(context, submit_scoring_job, reference, loaded_model, operation, request, key)


async def start_backtest_job(
    context: RequestContext, reference: Reference, loaded_model: LoadedModel, request: BacktestRequest
) -> BufferResponse:
    key = get_idempotency_key(context, str(reference), request, b"")
    return await _submit_job(context, submit_backtest_job, loaded_model, request, key)


async def _submit_job(context: RequestContext, submit: Callable[..., JobRow], *arguments: object) -> BufferResponse:
    """Call `submit` with the service and `arguments` in a thread, and return the job as a 202 response."""
    require_role(context, "admin", "The option source")
    row = await run_in_threadpool(submit, context.service, *arguments)
    location = f"/v1/jobs/{row.id}".encode()
    return BufferResponse([Job.from_row(row).model_dump_json().encode()], JSON, [(b"location", location)], 202)
