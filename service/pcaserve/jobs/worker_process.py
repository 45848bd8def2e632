"""The entry point of a job's worker process."""

import signal
from collections.abc import Callable
from contextlib import closing, suppress
from multiprocessing.connection import Connection as Pipe

from pcaserve import logs
from pcaserve.database.task_queue import Lease, LeaseLostError
from pcaserve.datasets.executors import open_executor
from pcaserve.errors import PcaserveError, Unavailable
from pcaserve.jobs.backtest import run_backtest_job
from pcaserve.jobs.context import JobContext
from pcaserve.jobs.fitting import run_fit_job
from pcaserve.jobs.scoring import run_scoring_job
from pcaserve.operations.service import Service
from pcaserve.processes import initialize_child_process
from pcaserve.settings import Settings

_RUNNERS = {"fit": run_fit_job, "partial-fit": run_fit_job, "backtest": run_backtest_job}


def serve_attempts(settings: Settings, pipe: Pipe) -> None:
    """Run an attempt for each lease that `pipe` receives, until it is closed."""
    initialize_child_process()
    # SIGTERM to the process group is handled by the server, which requeues the job.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with suppress(EOFError):
        while True:
            pipe.send(_run_attempt(settings, pipe.recv(), pipe.send))


def _run_attempt(settings: Settings, lease: Lease, report_progress: Callable[[float], None]) -> PcaserveError | None:
    """Run the job, and return its error. Success is recorded in the database."""
    service = Service(settings)
    try:
        with closing(service.database), open_executor(settings.dask_scheduler) as executor:
            context = JobContext(service, lease, executor, report_progress)
            _RUNNERS.get(context.specification.operation, run_scoring_job)(context)
    except LeaseLostError:
        pass
    except PcaserveError as error:
        return error
    except MemoryError:
        return Unavailable("out_of_memory", "A memory allocation failed in the job's process.")
    except Exception as error:
        logs.log_failure("job_fault", error, job=lease.id)
        logs.flush_events()
        return PcaserveError("internal_error", f"An internal error occurred. The log has it under job {lease.id}.")
    return None
