"""The supervisor, which claims one job at a time, runs it in a subprocess, and renews its lease."""

import multiprocessing
import threading
import time
from contextlib import closing, suppress
from multiprocessing.connection import Connection as Pipe

from sqlalchemy import Connection

from pcaserve.database.task_queue import Lease, LeaseLostError, claim_task
from pcaserve.errors import PcaserveError, StorageFull, Unavailable
from pcaserve.jobs.queue import JOB_QUEUE, get_job, schedule_output_cleanup
from pcaserve.jobs.schemas import JobSpecification, serialize_error
from pcaserve.jobs.worker_process import serve_attempts
from pcaserve.logs import log_event
from pcaserve.operations.service import Service
from pcaserve.settings import Settings

LEASE_SECONDS = 10
MAX_ATTEMPTS = 3
_RENEW_INTERVAL_SECONDS = 0.25
_RETRY_DELAY_SECONDS = 2
_COMPLETION_TIMEOUT_SECONDS = 10
# Starting a worker takes longer than a small job, so it is reused until it has been idle for this long.
_IDLE_TIMEOUT_SECONDS = 30

_WORKER_LOST = Unavailable(
    "worker_lost",
    f"The job's process or its server crashed in each of {MAX_ATTEMPTS} attempts, most likely for lack of memory.",
    hint="Give the server more memory, or fit fewer columns.",
)
_SERVER_STOPPING = Unavailable("server_stopping", "The server was stopped.")
# These errors are not caused by the job, so they do not count toward `MAX_ATTEMPTS`.
_UNCOUNTED_ERROR_CODES = (_SERVER_STOPPING.code, "database_unavailable")


class _Worker:
    """A worker process, and the pipe through which it receives leases and sends progress and outcomes."""

    def __init__(self, settings: Settings) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, child_pipe = context.Pipe()
        self.process = context.Process(target=serve_attempts, args=(settings, child_pipe), daemon=True)
        self.last_used_at = time.monotonic()
        with closing(child_pipe):
            self.process.start()

    def close(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()


class Supervisor:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._database = service.database
        self._stop_event = threading.Event()
        self._idle_worker: _Worker | None = None

    def request_stop(self) -> None:
        self._stop_event.set()

    def close(self) -> None:
        """End the idle worker, if there is one."""
        if worker := self._idle_worker:
            self._idle_worker = None
            worker.close()

    def run_due_jobs(self) -> None:
        if self._idle_worker and time.monotonic() > self._idle_worker.last_used_at + _IDLE_TIMEOUT_SECONDS:
            self.close()
        while not self._stop_event.is_set() and (lease := claim_task(self._database, JOB_QUEUE, LEASE_SECONDS)):
            log_event("job_started", job=lease.id, attempt=lease.attempt)
            # The lease is lost if the job was cancelled or claimed by another worker, or succeeded before a crash.
            with suppress(LeaseLostError):
                if error := self._run_attempt(lease) if _count_remaining_attempts(lease) >= 0 else _WORKER_LOST:
                    self._save_failure(lease, error)
            log_event("job_attempt_ended", job=lease.id, state=get_job(self._database, lease.id).state)

    def _run_attempt(self, lease: Lease) -> PcaserveError | None:
        """Run one attempt, and return its error. The worker is killed unless the attempt ends without one."""
        if self._idle_worker and not self._idle_worker.process.is_alive():
            self.close()
        worker, self._idle_worker = self._idle_worker or _Worker(self._service.settings), None
        try:
            worker.pipe.send(lease)
            if not (error := self._wait_for_outcome(lease, worker.pipe)):
                self._idle_worker, worker.last_used_at = worker, time.monotonic()
            return error
        except EOFError, ConnectionError:
            return _WORKER_LOST
        finally:
            if worker is not self._idle_worker:
                worker.close()

    def _wait_for_outcome(self, lease: Lease, pipe: Pipe) -> PcaserveError | None:
        progress = 0.0
        while not self._stop_event.is_set():
            renew_at = time.monotonic() + _RENEW_INTERVAL_SECONDS
            while (timeout := renew_at - time.monotonic()) > 0 and pipe.poll(timeout):
                message: float | PcaserveError | None = pipe.recv()
                if not isinstance(message, float):
                    return message
                progress = message
            try:
                # The work continues during a database outage. If the lease expires, fencing rejects this attempt.
                with suppress(Unavailable, StorageFull), self._database.write() as connection:
                    lease.renew_lease(connection, LEASE_SECONDS, progress)
            except LeaseLostError:
                # After its success, the worker may still be reporting its rows to the monitor.
                if get_job(self._database, lease.id).state != "succeeded" or not pipe.poll(_COMPLETION_TIMEOUT_SECONDS):
                    raise
        return _SERVER_STOPPING

    def _save_failure(self, lease: Lease, error: PcaserveError) -> None:
        """Record a failed attempt, retrying until the database accepts the write or the server stops."""
        while True:
            with suppress(Unavailable, StorageFull), self._database.write() as connection:
                _requeue_or_fail_job(connection, lease, error)
                break
            if self._stop_event.wait(_RETRY_DELAY_SECONDS):
                return
        log_event("job_attempt_failed", "warning", job=lease.id, code=error.code)


def _requeue_or_fail_job(connection: Connection, lease: Lease, error: PcaserveError) -> None:
    if error.code in _UNCOUNTED_ERROR_CODES:
        uncounted_attempts = JobSpecification.model_validate(lease.payload).uncounted_attempts + 1
        lease.update_payload(connection, **JobSpecification.to_stored_fields(uncounted_attempts=uncounted_attempts))
        lease.postpone_task(connection, 0)
    elif isinstance(error, Unavailable) and _count_remaining_attempts(lease) > 0:
        lease.postpone_task(connection, 0 if error is _WORKER_LOST else _RETRY_DELAY_SECONDS * lease.attempt**2)
    else:
        lease.fail_task(connection, serialize_error(error))
        schedule_output_cleanup(connection, lease.id)


def _count_remaining_attempts(lease: Lease) -> int:
    return MAX_ATTEMPTS + JobSpecification.model_validate(lease.payload).uncounted_attempts - lease.attempt
