"""Background tasks that run at a fixed interval."""

import threading
from collections.abc import Callable

from pcaserve.errors import PcaserveError
from pcaserve.logs import log_event, log_failure


class PeriodicTask:
    """A thread that calls `function` until the `with` block ends. Only the first of consecutive failures is logged."""

    def __init__(self, name: str, interval_seconds: float, function: Callable[[], object]) -> None:
        self._interval_seconds = interval_seconds
        self._function = function
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._run_until_stopped, name=name, daemon=True)

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()
        self._thread.join(timeout=5)

    def _run_until_stopped(self) -> None:
        is_failing = False
        while not self._stop_event.wait(self._interval_seconds):
            try:
                self._function()
            except Exception as error:
                if not is_failing:
                    code = error.code if isinstance(error, PcaserveError) else None
                    log_failure("background_failed", error, task=self._thread.name, code=code)
                is_failing = True
            else:
                if is_failing:
                    log_event("background_recovered", task=self._thread.name)
                is_failing = False
