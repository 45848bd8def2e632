"""Memory measurement of a server and its child processes."""

import re
import threading
from contextlib import suppress

import psutil

from tests.system.production.support import get_process_tree, get_shell_blocks


def read_small_machine_settings():
    (block,) = get_shell_blocks("limits.md", "A machine with 2 GB")
    return {name.lower(): int(value) for name, value in re.findall(r"PCASERVE_(\w+)=(\d+)", block)}


def get_resident_bytes(processes):
    total_bytes = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total_bytes += process.memory_info().rss
    return total_bytes


class MemoryCap:
    """A memory limit that kills the server once its processes together exceed `max_bytes`, as a container does.

    It polls every few milliseconds, which needs no privileges. Shared pages count once per process.
    """

    def __init__(self, server, max_bytes):
        self.server, self.max_bytes, self.peak_bytes = server, max_bytes, 0
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._poll_memory)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop_event.set()
        self._thread.join()

    def _poll_memory(self):
        while not self._stop_event.is_set():
            processes = get_process_tree(self.server.process.pid)
            for _ in range(50):
                self.peak_bytes = max(self.peak_bytes, get_resident_bytes(processes))
                if self.peak_bytes > self.max_bytes:
                    self.server.kill()
                    return
                self._stop_event.wait(0.004)
