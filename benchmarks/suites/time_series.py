"""Observations and backtests of 40 features, as Arrow over HTTP, on one core and SQLite. Each is committed to disk."""

import io
import time
from collections.abc import Iterator

import numpy as np
import polars as pl

from benchmarks.harness.data import generate_sensor_rows
from benchmarks.harness.servers import Request, Server, start_pcaserve
from benchmarks.results import Result, selection
from pcaserve.pca.core.arrays import Vector
from pcaserve.tables import ARROW

FEATURE_COUNT = 40


def build_request(path: str, series_count: int, first_step: int, step_count: int) -> Request:
    """Build a request with one row per series and minute."""
    values = generate_sensor_rows(series_count * step_count, FEATURE_COUNT, seed=first_step)
    steps, hosts = np.divmod(np.arange(len(values)), series_count)
    frame = pl.DataFrame(values, [f"metric_{index}" for index in range(FEATURE_COUNT)]).with_columns(
        time=pl.Series((first_step + steps) * 60_000).cast(pl.Datetime("ms", "UTC")),
        host="host-" + pl.Series(hosts).cast(pl.String),
    )
    body = io.BytesIO()
    frame.write_ipc_stream(body)
    return Request(f"/v1/models/{path}", body.getvalue(), ARROW)


def time_request(server: Server, request: Request) -> tuple[float, float]:
    """Return the elapsed seconds and the server's CPU seconds."""
    cpu_start, start = server.get_cpu_seconds(), time.perf_counter()
    server.send_request(request)
    return time.perf_counter() - start, server.get_cpu_seconds() - cpu_start


def measure_fleet(server: Server, series_count: int, step_count: int, operation: str, round_count: int) -> Vector:
    """Fit a fleet, and return the median rows per second and per CPU second, at `step_count` rows per series."""
    model, training_steps = f"{operation}-{series_count}", max(10_000 // series_count, 20)
    server.send_request(
        build_request(f"{model}/fit?time_column=time&series_column=host", series_count, 0, training_steps)
    )
    first_steps = (training_steps + index * step_count for index in range(round_count + 1))
    requests = (
        build_request(f"{model}/{operation}", series_count, first_step, step_count) for first_step in first_steps
    )
    seconds = [time_request(server, request) for request in requests]
    return series_count * step_count / np.median(seconds[1:], axis=0)


def run_suite(quick: bool) -> Iterator[Result]:
    cases = (
        ("observations, 10,000 rows of one series", 1, 10_000, "observations", 50_000),
        ("observations, 500 rows each of 20 series", 20, 500, "observations", 50_000),
        ("observations, one row each of 10,000 series", 10_000, 1, "observations", 10_000 / 60),
        ("backtest, 200,000 rows of one series", 1, 200_000, "backtest", 200_000),
        ("backtest, 10,000 rows each of 20 series", 20, 10_000, "backtest", 200_000),
    )
    with start_pcaserve() as server:
        for case, series_count, step_count, operation, required_rate in cases:
            if selection.includes_case(case):
                rate, cpu_rate = measure_fleet(
                    server, series_count, step_count, operation, round_count=2 if quick else 7
                )
                note = f"{cpu_rate:,.0f} per CPU second, {server.get_resident_bytes() / 1e6:,.0f} MB resident"
                yield Result(case, "REST", "limit", rate, required_rate, "rows/s", note=note)
