"""Request counts and durations, summed over the workers of one server.

Each worker counts in a list and writes it to a file once a second. The multiprocess counters of prometheus-client
cost several times as much per request.
"""

import os
import secrets
import tempfile
import threading
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import orjson

DURATION_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
_DIRECTORY_VARIABLE = "_PCASERVE_WORKER_DIRECTORY"

# A route, a status code and their histogram: one count per bucket, the overflow count, and the sum in seconds.
type RouteHistogram = tuple[str, int, list[float]]


class RequestMetrics:
    def __init__(self) -> None:
        self._histograms: dict[tuple[str, int], list[float]] = defaultdict(lambda: [0] * (len(DURATION_BUCKETS) + 2))
        directory = os.environ.get(_DIRECTORY_VARIABLE)
        # The file of a terminated worker is kept, so that counters never decrease.
        self._path = Path(directory, f"{secrets.token_hex(8)}.json") if directory else None
        self._snapshot: list[RouteHistogram] = []
        self._snapshot_lock = threading.Lock()

    def count_request(self, route: str, status_code: int, duration_seconds: float) -> None:
        """Count one request. Only the event loop calls this method, so it takes no lock."""
        histogram = self._histograms[route, status_code]
        histogram[bisect_left(DURATION_BUCKETS, duration_seconds)] += 1
        histogram[-1] += duration_seconds

    def write_snapshot(self) -> None:
        """Copy this worker's histograms, and write them to its file if they have changed."""
        with self._snapshot_lock:
            snapshot = [(route, status, counts.copy()) for (route, status), counts in self._histograms.copy().items()]
            if self._path and snapshot != self._snapshot:
                self._path.parent.mkdir(mode=0o700, exist_ok=True)  # systemd-tmpfiles may have deleted it
                temporary_path = self._path.with_suffix(".tmp")
                temporary_path.write_bytes(orjson.dumps(snapshot))
                temporary_path.replace(self._path)
            self._snapshot = snapshot

    def read_worker_histograms(self) -> list[RouteHistogram]:
        """Return the histograms of every worker."""
        # Written first, so that a later scrape of another worker cannot report lower counts.
        self.write_snapshot()
        if not self._path:
            return self._snapshot
        return [*orjson.loads(path.read_bytes()) for path in self._path.parent.glob("*.json")]


@contextmanager
def create_worker_directory() -> Iterator[None]:
    """Create the temporary directory for the workers' files, and pass its path to them in the environment."""
    with tempfile.TemporaryDirectory(prefix="pcaserve-", ignore_cleanup_errors=True) as directory:
        os.environ[_DIRECTORY_VARIABLE] = directory
        try:
            yield
        finally:
            del os.environ[_DIRECTORY_VARIABLE]
