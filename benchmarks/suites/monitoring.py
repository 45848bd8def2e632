"""The time to render `/metrics` for 1,000 models that all have traffic."""

import statistics
import time
from functools import partial

from benchmarks.harness import data
from benchmarks.harness.data import NPY
from benchmarks.harness.servers import Request, build_fit_request, pin_to_load_core, start_pcaserve
from benchmarks.results import Result, time_call

MODEL_COUNT = 1_000
LIMIT_SECONDS = 0.05


def run_suite(quick: bool) -> list[Result]:
    body = data.encode_table(data.generate_sensor_rows(101, 9), NPY)
    with start_pcaserve() as server, pin_to_load_core(), server.open_connection() as connection:
        send_request = partial(server.send_request, connection=connection)
        for index in range(MODEL_COUNT):
            send_request(build_fit_request(f"m{index}", 3, body, NPY))
            send_request(Request(f"/v1/models/m{index}/transform", body, NPY))
        scrape_metrics = partial(send_request, Request("/metrics"))
        while f'pcaserve_rows_total{{model="m{MODEL_COUNT - 1}"}} 101'.encode() not in scrape_metrics():
            time.sleep(0.5)
        seconds = statistics.median(time_call(scrape_metrics) for _ in range(3 if quick else 21))
    return [Result("/metrics with 1,000 models", "REST", "limit", seconds, LIMIT_SECONDS)]
