"""The executor that runs tasks sequentially in the current process."""

from collections.abc import Iterable, Iterator

from pcaserve.datasets.executors.base import Task
from pcaserve.datasets.progress import ProgressCallback


class LocalExecutor:
    def map[Item, T](self, task: Task[Item, T], items: Iterable[Item], on_progress: ProgressCallback) -> Iterator[T]:
        for item in items:
            yield from task(item, on_progress)
