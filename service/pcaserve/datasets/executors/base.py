"""The interface of an executor, which runs a task on each of a sequence of items."""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

from pcaserve.datasets.progress import ProgressCallback

# Returns the results for one item, and reports its progress as it runs.
type Task[Item, T] = Callable[[Item, ProgressCallback], Iterable[T]]


class Executor(Protocol):
    def map[Item, T](self, task: Task[Item, T], items: Iterable[Item], on_progress: ProgressCallback) -> Iterator[T]:
        """Yield the results of all items in order, holding only a bounded number in memory."""
