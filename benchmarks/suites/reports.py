"""Analysis, plots and the report over HTTP: against their budgets, and against the plain library call."""

from collections.abc import Iterator
from functools import partial
from typing import get_args

import numpy as np
import orjson
import vl_convert
from threadpoolctl import threadpool_limits

from benchmarks.harness import data
from benchmarks.harness.data import JSON, NPY, Matrix
from benchmarks.harness.load import measure_latencies
from benchmarks.harness.servers import Request, Server, build_fit_request, pin_to_load_core, start_pcaserve
from benchmarks.results import InvalidMeasurement, Result, selection, time_call, time_pair
from pcaserve.reports.plot_data import Plot

SHAPES = ((178, 13), (1_000_000, 100), (5_000, 926))
COMPONENT_COUNT = 10
MODEL_PATH = "/v1/models/plotted"
REPORT_SECONDS, REPORT_MEGABYTES, STALL_SECONDS = 3, 5, 0.05
PLOTS = get_args(Plot)
SUBJECTS = ("first report", "report", "size of report", "p99 of one row during reports", "analysis", *PLOTS)


def run_suite(quick: bool) -> list[Result]:
    results: list[Result] = []
    for row_count, column_count in SHAPES:
        shape = data.format_shape(row_count, column_count)
        if not any(selection.includes_case(f"{subject}, {shape}") for subject in SUBJECTS):
            continue
        values, rounds = data.generate_sensor_rows(row_count, column_count), 1 if quick else 5
        with start_pcaserve() as server, pin_to_load_core(), threadpool_limits(1):
            server.send_request(build_fit_request("plotted", COMPONENT_COUNT, data.encode_table(values, NPY), NPY))
            results += measure_report(server, shape, values, rounds)
            results.append(measure_analysis(server, shape, values, rounds))
            results += [
                measure_plot(server, shape, plot, rounds)
                for plot in PLOTS
                if selection.includes_case(f"{plot}, {shape}")
            ]
    return results


def measure_report(server: Server, shape: str, values: Matrix, rounds: int) -> Iterator[Result]:
    fetch_report = partial(server.send_request, Request(f"{MODEL_PATH}/report"))
    note = "starts the render process"
    yield Result(f"first report, {shape}", "REST", "limit", time_call(fetch_report, 1e-9), REPORT_SECONDS, note=note)
    seconds = float(np.median([time_call(fetch_report) for _ in range(rounds)]))
    yield Result(f"report, {shape}", "REST", "limit", seconds, REPORT_SECONDS)
    yield Result(f"size of report, {shape}", "REST", "limit", len(fetch_report()) / 1e6, REPORT_MEGABYTES, unit="MB")
    scoring_request = Request(f"{MODEL_PATH}/transform", data.encode_table(values[:1], JSON))
    latencies = measure_latencies(lambda: [fetch_report() for _ in range(2 * rounds)], server, scoring_request, 200)
    p99 = float(np.quantile(latencies, 0.99))
    yield Result(f"p99 of one row during reports, {shape}", "REST", "limit", p99, STALL_SECONDS)


def measure_analysis(server: Server, shape: str, values: Matrix, rounds: int) -> Result:
    def analyze_with_numpy() -> Matrix:
        correlation = np.corrcoef(values, rowvar=False)
        np.linalg.inv(correlation)
        return np.linalg.eigh(correlation)[0][::-1]

    call_pcaserve = partial(server.send_request, Request(f"{MODEL_PATH}/analysis"))
    if not np.allclose(orjson.loads(call_pcaserve())["eigenvalues"], analyze_with_numpy()):
        raise InvalidMeasurement(f"analysis, {shape}: the eigenvalues differ from NumPy's")
    seconds = time_pair(call_pcaserve, analyze_with_numpy, rounds)
    note = "NumPy starts from the rows, in process, and writes no JSON"
    return Result(f"analysis, {shape}", "REST", "NumPy: corrcoef, eigh, inv", *seconds, target=None, note=note)


def measure_plot(server: Server, shape: str, plot: Plot, rounds: int) -> Result:
    call_pcaserve = partial(server.send_request, Request(f"{MODEL_PATH}/plots/{plot}.svg"))
    call_peer = partial(
        vl_convert.vegalite_to_svg, server.send_request(Request(f"{MODEL_PATH}/plots/{plot}.json")).decode()
    )
    if call_pcaserve().count(b"<path") != call_peer().count("<path"):
        raise InvalidMeasurement(f"{plot}, {shape}: the two images differ in their marks")
    note = "as SVG; vl-convert starts from the finished specification"
    return Result(
        f"{plot}, {shape}", "REST", "vl-convert", *time_pair(call_pcaserve, call_peer, rounds), target=None, note=note
    )
