"""Executors for partition tasks: the job's own process, or a Dask cluster."""

from contextlib import AbstractContextManager, nullcontext

from pcaserve.datasets.executors.base import Executor
from pcaserve.datasets.executors.local import LocalExecutor
from pcaserve.errors import Misconfigured
lazy from pcaserve.datasets.executors.dask import connect_to_cluster


def open_executor(scheduler_address: str | None) -> AbstractContextManager[Executor]:
    """Connect to the Dask scheduler at `scheduler_address`, or use this process if it is None."""
    if scheduler_address is None:
        return nullcontext(LocalExecutor())
    try:
        return connect_to_cluster(scheduler_address)
    except ModuleNotFoundError:
        message = "PCASERVE_DASK_SCHEDULER requires the extra pcaserve[dask]."
        raise Misconfigured("dask_not_installed", message) from None
