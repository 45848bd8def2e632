"""Jobs as rows of the task queue."""

import re
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from sqlalchemy import Connection, select
from sqlalchemy.exc import IntegrityError

from pcaserve.database import Database
from pcaserve.database.globs import match_globs
from pcaserve.database.pagination import PageRequest, fetch_page
from pcaserve.database.schema.base import AnyRow
from pcaserve.database.schema.tasks import tasks
from pcaserve.database.task_queue import TaskState, cancel_task, delete_finished_tasks, enqueue_task
from pcaserve.errors import Conflict, NotFound
from pcaserve.jobs.schemas import JobSpecification
from pcaserve.registry.idempotency import IdempotencyKey
from pcaserve.schemas import Record

JOB_QUEUE = "jobs"
# Its tasks discard the staged output of jobs that will not be attempted again.
CLEANUP_QUEUE = "job-leftovers"
RETENTION_DAYS = 7
ID_PATTERN = "[0-9a-f]{24}"

type JobRow = AnyRow
# The models whose jobs a caller may access, or None for all.
ModelGlobs = Sequence[str] | None


class _JobReference(Record):
    """The response that is stored under a job's idempotency key."""

    job: str


def enqueue_job(
    database: Database,
    specification: JobSpecification,
    key: IdempotencyKey | None,
    validate_request: Callable[[], object],
) -> JobRow:
    """Validate and add a job. A retry is not validated, because the first job may have created its destination."""
    if first_job := _find_job_by_key(database, key):
        return first_job
    validate_request()
    # The timestamp prefix makes ids sort by age.
    job_id = f"{time.time_ns() // 1_000:014x}{secrets.token_hex(5)}"
    with suppress(IntegrityError), database.write() as connection:
        if key:
            key.save_response(connection, _JobReference(job=job_id))
        enqueue_task(connection, JOB_QUEUE, specification.model_dump(mode="json"), job_id, specification.model)
        return _read_job(connection, job_id)
    # A concurrent request with the same key committed first.
    return _find_job_by_key(database, key) or get_job(database, job_id)


def get_job(database: Database, job_id: str, globs: ModelGlobs = None) -> JobRow:
    with database.read() as connection:
        return _read_job(connection, job_id, globs)


def list_jobs(
    database: Database, page_request: PageRequest, state: TaskState | None, globs: ModelGlobs = None
) -> tuple[Sequence[JobRow], str | None]:
    query = select(tasks).filter_by(queue=JOB_QUEUE).where(match_globs(tasks.c.model, globs))
    with database.read() as connection:
        return fetch_page(connection, query.filter_by(state=state) if state else query, tasks.c.id, page_request)


def cancel_job(database: Database, job_id: str, globs: ModelGlobs = None) -> JobRow:
    with database.write() as connection:
        was_open = cancel_task(connection, JOB_QUEUE, _read_job(connection, job_id, globs).id)
        job = _read_job(connection, job_id)
        if was_open:
            schedule_output_cleanup(connection, job_id)
    if job.state != "cancelled":
        raise Conflict("job_finished", f"The job has already {job.state}, so it cannot be cancelled.")
    return job


def schedule_output_cleanup(connection: Connection, job_id: str) -> None:
    """Queue the removal of a failed or cancelled job's staged output, in case its process was killed first."""
    if staged_output := JobSpecification.model_validate(_read_job(connection, job_id).payload).staged_output:
        enqueue_task(connection, CLEANUP_QUEUE, staged_output)


def delete_expired_jobs(database: Database) -> None:
    with database.write() as connection:
        for queue in (JOB_QUEUE, CLEANUP_QUEUE):
            delete_finished_tasks(connection, queue, RETENTION_DAYS * 86_400)


def _find_job_by_key(database: Database, key: IdempotencyKey | None) -> JobRow | None:
    if key is None:
        return None
    with database.read() as connection:
        reference = key.load_response(connection, _JobReference)
        return _read_job(connection, reference.job) if reference else None


def _read_job(connection: Connection, job_id: str, globs: ModelGlobs = None) -> JobRow:
    query = select(tasks).filter_by(id=job_id, queue=JOB_QUEUE).where(match_globs(tasks.c.model, globs))
    if re.fullmatch(ID_PATTERN, job_id) and (job := connection.execute(query).first()):
        return job
    message = f"Job {job_id[:40]!r} does not exist. Jobs expire {RETENTION_DAYS} days after they end."
    raise NotFound("job_not_found", message)
