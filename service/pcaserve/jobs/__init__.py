"""Durable jobs on files: their submission, queue, supervisor and worker process."""

from collections.abc import Generator
from contextlib import closing, contextmanager
from functools import partial

from pcaserve.jobs.cleanup import discard_abandoned_outputs
from pcaserve.jobs.queue import delete_expired_jobs
from pcaserve.jobs.supervisor import Supervisor
from pcaserve.operations.service import Service
from pcaserve.periodic import PeriodicTask


@contextmanager
def run_job_supervisor(service: Service) -> Generator[None]:
    """Run jobs in the background. A server without data roots leaves them to other replicas."""
    if not service.settings.data_roots:
        yield
        return
    supervisor = Supervisor(service)
    with (
        closing(supervisor),
        PeriodicTask("jobs", 0.2, supervisor.run_due_jobs),
        PeriodicTask("job output cleanup", 1, partial(discard_abandoned_outputs, service.database)),
        PeriodicTask("job retention", 600, partial(delete_expired_jobs, service.database)),
    ):
        try:
            yield
        finally:
            supervisor.request_stop()
