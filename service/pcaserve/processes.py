"""Subprocesses for work that would hold the GIL and delay scoring."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from pcaserve.errors import Unavailable
from pcaserve.memory_budget import describe_address_space_limit


class ProcessPool:
    """A process pool that starts on first use, and restarts after a process dies."""

    def __init__(self, process_count: int) -> None:
        self._process_count = process_count
        self._lock = threading.Lock()
        self._executor: ProcessPoolExecutor | None = None

    def run_function[T](self, function: Callable[..., T], *arguments: Any) -> T:
        """Return `function(*arguments)`, computed in a subprocess. Block until it finishes."""
        with self._lock:
            context = multiprocessing.get_context("spawn")
            executor = self._executor or ProcessPoolExecutor(self._process_count, context, initialize_child_process)
            self._executor = executor
        try:
            return executor.submit(function, *arguments).result()
        except BrokenProcessPool:
            with self._lock:
                if self._executor is executor:
                    self._executor = None
            hint = describe_address_space_limit() or "Retry the request."
            raise Unavailable("worker_lost", f"The worker process exited unexpectedly. {hint}") from None

    def close(self) -> None:
        if self._executor:
            self._executor.shutdown(cancel_futures=True)


def initialize_child_process() -> None:
    """Lower the process's priority, ignore SIGINT, which the parent handles, and exit when the parent does."""
    if hasattr(os, "nice"):
        os.nice(10)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
