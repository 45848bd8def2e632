"""Removal of the staged output of failed and cancelled jobs."""

from contextlib import closing

from pcaserve.database import Database
from pcaserve.database.task_queue import claim_task
from pcaserve.errors import PcaserveError
from pcaserve.jobs.queue import CLEANUP_QUEUE
from pcaserve.jobs.schemas import serialize_error
from pcaserve.processes import ProcessPool
from pcaserve.storage import get_store

_LEASE_SECONDS = 60
_MAX_ATTEMPTS = 10


def discard_abandoned_outputs(database: Database) -> None:
    while lease := claim_task(database, CLEANUP_QUEUE, _LEASE_SECONDS):
        try:
            # A subprocess keeps the S3 client out of the server's memory.
            with closing(ProcessPool(1)) as pool:
                pool.run_function(discard_output, *lease.payload)
        except PcaserveError as error:
            if lease.attempt < _MAX_ATTEMPTS:
                raise  # the task is retried when its lease expires
            with database.write() as connection:
                lease.fail_task(connection, serialize_error(error))
        else:
            with database.write() as connection:
                lease.complete_task(connection)


def discard_output(path: str, handle: str) -> None:
    get_store(path).discard_output(path, handle)
