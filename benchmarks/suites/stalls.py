"""One-row latency while the same worker, on one core, receives and runs a large fit."""

from functools import partial

import numpy as np

from benchmarks.harness import data
from benchmarks.harness.data import JSON, NPY
from benchmarks.harness.load import measure_latencies
from benchmarks.harness.models import SENSORS
from benchmarks.harness.report import format_quantity
from benchmarks.harness.servers import Request, build_fit_request, start_pcaserve
from benchmarks.results import Result, selection

REQUESTS_PER_SECOND = 200
LIMIT_SECONDS = 0.05
# Rows of 100 columns, and their format.
UPLOADS = {
    "p99 of one row during a fit of 800 MB of .npy": (1_000_000, NPY),
    "p99 of one row during a fit of 200 MB of JSON": (285_000, JSON),
}


def run_suite(quick: bool) -> list[Result]:
    return [measure_stall(case, 1 if quick else 3) for case in UPLOADS if selection.includes_case(case)]


def measure_stall(case: str, fit_count: int) -> Result:
    row_count, media_type = UPLOADS[case]
    fit_body = data.encode_table(data.generate_sensor_rows(row_count, 100), media_type)
    fit_request = build_fit_request("large", 10, fit_body, media_type)
    score_body = data.encode_table(SENSORS.generate_rows(1), JSON)
    score_request = Request(f"/v1/models/{SENSORS.name}/anomaly-score", score_body)
    latencies = []
    with start_pcaserve() as server:
        SENSORS.fit_on_server(server)
        server.send_request(score_request)
        for _ in range(fit_count):
            latencies += measure_latencies(
                partial(server.send_request, fit_request), server, score_request, REQUESTS_PER_SECOND
            )
    median, p99, maximum = np.quantile(latencies, [0.5, 0.99, 1]).tolist()
    note = f"{len(latencies):,} requests; median {format_quantity(median, 's')}, max {format_quantity(maximum, 's')}"
    return Result(case, "REST", "limit", p99, LIMIT_SECONDS, note=note)
