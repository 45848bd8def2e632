"""Startup time and memory of a worker, on one core, including the migration of an empty database."""

import statistics

from benchmarks.harness.servers import pin_to_load_core, start_pcaserve
from benchmarks.results import Result, selection

READY_CASE, MEMORY_CASE = "start until ready", "memory of a fresh worker"


def run_suite(quick: bool) -> list[Result]:
    if not (selection.includes_case(READY_CASE) or selection.includes_case(MEMORY_CASE)):
        return []
    seconds, megabytes = [], []
    for _ in range(3 if quick else 7):
        with pin_to_load_core(), start_pcaserve() as server:
            seconds.append(server.seconds_to_ready)
            megabytes.append(server.get_resident_bytes() / 1e6)
    return [
        Result(READY_CASE, "REST", "limit", statistics.median(seconds), 2),
        Result(MEMORY_CASE, "REST", "limit", statistics.median(megabytes), 150, "MB", note="resident, all processes"),
    ]
