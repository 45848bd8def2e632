"""Routes that list, get and cancel jobs."""

from typing import Annotated, Literal

from fastapi import APIRouter, Path, Query

from pcaserve.api.context import CurrentCaller, CurrentService
from pcaserve.api.job_submission import Job
from pcaserve.database.pagination import Page, PageRequest
from pcaserve.database.task_queue import TaskState
from pcaserve.jobs import queue

router = APIRouter(prefix="/v1/jobs", tags=["Jobs"])

JobId = Annotated[str, Path(description="The job's `id`.", json_schema_extra={"pattern": f"^{queue.ID_PATTERN}$"})]


class JobFilter(PageRequest):
    order: Literal["asc", "desc"] = "desc"
    """`asc` starts from the oldest."""
    state: TaskState | None = None
    """Only jobs in this state."""


@router.get("", operation_id="listJobs", summary="List the jobs, newest first")
def list_jobs(service: CurrentService, caller: CurrentCaller, query: Annotated[JobFilter, Query()]) -> Page[Job]:
    rows, cursor = queue.list_jobs(service.database, query, query.state, caller.models)
    return Page(items=[Job.from_row(row) for row in rows], next=cursor)


@router.get("/{id}", operation_id="getJob", summary="Get a job's state, and its result or error")
def get_job(id: JobId, service: CurrentService, caller: CurrentCaller) -> Job:
    job = Job.from_row(queue.get_job(service.database, id, caller.models))
    if job.state == "succeeded":
        service.cache.refresh_entries()  # a caller that sees the result must also see any alias that the job moved
    return job


@router.delete("/{id}", operation_id="cancelJob", summary="Cancel a job")
def cancel_job(id: JobId, service: CurrentService, caller: CurrentCaller) -> Job:
    """Cancel a job, so that it stores no version and writes no file. Return 409 if it has succeeded or failed."""
    return Job.from_row(queue.cancel_job(service.database, id, caller.models))
