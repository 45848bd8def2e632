"""Load generation from a second core: closed-loop for throughput, open-loop for latency."""

import json
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from statistics import geometric_mean

from benchmarks.harness.servers import (
    LOAD_CORE,
    RESPONSE_TIMEOUT_SECONDS,
    Request,
    Server,
    pin_to_core,
    pin_to_load_core,
)

WRK_SCRIPT = Path(__file__).with_name("wrk.lua")


@dataclass(slots=True)
class Load:
    """A load generator that repeats one request against one server."""

    server: Server
    # Builds, from seconds and connections, a command whose last output line is JSON: `responses`, `seconds`, `errors`.
    build_command: Callable[[int, int], list[object]]
    # The fraction of its core that the server used in each round. If low, the server was not the bottleneck.
    cpu_utilization: list[float] = field(default_factory=list)

    def measure_throughput(self, seconds: int, connection_count: int) -> float:
        initial_cpu_seconds = self.server.get_cpu_seconds()
        output = subprocess.check_output(
            pin_to_core(LOAD_CORE, *self.build_command(seconds, connection_count)),
            timeout=seconds + RESPONSE_TIMEOUT_SECONDS,
        )
        counts = json.loads(output.splitlines()[-1])
        self.cpu_utilization.append((self.server.get_cpu_seconds() - initial_cpu_seconds) / counts["seconds"])
        if counts["errors"] or not counts["responses"]:
            raise self.server.build_error(f"returned {counts['errors']} errors and {counts['responses']} responses")
        wait_until_idle(self.server)
        return float(counts["responses"] / counts["seconds"])


def wait_until_idle(server: Server) -> None:
    """Wait for requests still in progress after a round, which would slow the next server."""
    for _ in range(100):
        cpu_seconds = server.get_cpu_seconds()
        time.sleep(0.05)
        if server.get_cpu_seconds() == cpu_seconds:
            return


def build_http_load(server: Server, request: Request) -> Load:
    body_path = server.directory / f"body-{abs(hash(request.body))}"
    body_path.write_bytes(request.body or b"")
    headers = [f"--header={name}: {value}" for name, value in server.build_headers(request).items()]
    options = ["--threads=1", f"--timeout={RESPONSE_TIMEOUT_SECONDS}", f"--script={WRK_SCRIPT}", *headers]

    def build_command(seconds: int, connection_count: int) -> list[object]:
        return ["wrk", f"-d{seconds}", f"-c{connection_count}", *options, server.url + request.path, "--", body_path]

    return Load(server, build_command)


def measure_concurrent_throughput(
    servers: list[Server], requests: list[Request], connection_count: int, quick: bool
) -> list[float]:
    """Return each request's responses per CPU second, from two servers that share a core and then swap requests.

    Interleaved rounds cannot resolve a difference of a few percent against machine drift.
    """

    def measure_rate_per_cpu_second(load: Load) -> float:
        return load.measure_throughput(1 if quick else 4, connection_count) / load.cpu_utilization[-1]

    with ThreadPoolExecutor(len(servers)) as pool:
        rounds = [
            list(pool.map(measure_rate_per_cpu_second, map(build_http_load, server_order, requests, strict=True)))
            for server_order in (servers, servers[::-1])
        ]
    return [geometric_mean(rates) for rates in zip(*rounds, strict=True)]


def measure_latencies(
    workload: Callable[[], object],
    server: Server,
    request: Request,
    requests_per_second: int,
    connection_count: int = 32,
) -> list[float]:
    """Send `request` at a fixed rate while `workload` runs, and return latencies from each scheduled send time.

    Timing from the actual send time would count a long stall as one slow response (coordinated omission).
    """

    def send_scheduled_requests(connection_index: int) -> list[float]:
        latencies = []
        with server.open_connection() as connection:
            for request_index in count(connection_index, connection_count):
                send_time = start_time + request_index / requests_per_second
                time.sleep(max(0.0, send_time - time.perf_counter()))
                if send_time > end_time:
                    break
                server.send_request(request, connection)
                latencies.append(time.perf_counter() - send_time)
        return latencies

    start_time, end_time = time.perf_counter() + 0.05, float("inf")
    with pin_to_load_core(), ThreadPoolExecutor(connection_count) as pool:
        futures = [
            pool.submit(send_scheduled_requests, connection_index) for connection_index in range(connection_count)
        ]
        try:
            time.sleep(max(0.0, start_time - time.perf_counter()))
            workload()
        finally:
            end_time = time.perf_counter()
    return [latency for future in futures for latency in future.result()]
