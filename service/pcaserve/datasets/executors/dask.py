"""The executor that runs tasks on a Dask cluster. Dask reschedules the tasks of a lost worker."""

import pickle
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

from distributed import Client, KilledWorker

from pcaserve.datasets.executors.base import Task
from pcaserve.datasets.progress import ProgressCallback
from pcaserve.errors import Unavailable

_CONNECT_TIMEOUT_SECONDS = 10
# Long enough for an autoscaling cluster to start its first worker.
_NO_WORKER_TIMEOUT_SECONDS = 300
_TASKS_PER_THREAD = 3


class DaskExecutor:
    def __init__(self, client: Any) -> None:
        self._client = client

    def map[Item, T](self, task: Task[Item, T], items: Iterable[Item], on_progress: ProgressCallback) -> Iterator[T]:
        with _translate_dask_errors():
            # Sent once, as a Dask task: scattered data would be lost with the worker that held it.
            shared_task = self._client.submit(pickle.loads, pickle.dumps(task), pure=False)
        remaining_items = iter(items)
        futures: deque[Any] = deque()
        while True:
            with _translate_dask_errors():
                free_slot_count = _TASKS_PER_THREAD * max(self._count_threads(), 1) - len(futures)
                for item in islice(remaining_items, max(free_slot_count, 0)):
                    futures.append(self._client.submit(_run_task, shared_task, item, pure=False))
                if not futures:
                    return
                step_count, results = self._wait_for_result(futures.popleft())
            on_progress(step_count)
            yield from results

    def _count_threads(self) -> int:
        return int(sum(self._client.nthreads().values()))

    def _wait_for_result(self, future: Any) -> Any:
        while True:
            with suppress(TimeoutError):
                return future.result(_NO_WORKER_TIMEOUT_SECONDS)
            if not self._count_threads():
                raise Unavailable("dask_unavailable", "The Dask cluster has no workers.")


@contextmanager
def connect_to_cluster(scheduler_address: str) -> Generator[DaskExecutor]:
    with _translate_dask_errors():
        client = Client(scheduler_address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    with client:
        yield DaskExecutor(client)


def _run_task[Item, T](task: Task[Item, T], item: Item) -> tuple[int, list[T]]:
    step_counts: list[int] = []
    results = list(task(item, step_counts.append))
    return sum(step_counts), results


@contextmanager
def _translate_dask_errors() -> Generator[None]:
    try:
        yield
    except KilledWorker:
        message = "Dask workers repeatedly crashed on one partition of the source. They may need more memory."
        raise Unavailable("dask_unavailable", message) from None
    except OSError, CancelledError:
        raise Unavailable("dask_unavailable", "The scheduler at PCASERVE_DASK_SCHEDULER does not respond.") from None
