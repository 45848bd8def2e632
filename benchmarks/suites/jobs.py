"""Jobs on each file format: throughput, memory, their effect on live scoring, and a fit on Dask against Dask-ML's."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import orjson
import pandas as pd
import polars as pl
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake

from benchmarks.harness import cluster, data
from benchmarks.harness.cluster import DASK_ML
from benchmarks.harness.data import JSON
from benchmarks.harness.load import measure_latencies
from benchmarks.harness.models import SENSORS
from benchmarks.harness.peers import PROGRAMS_DIRECTORY
from benchmarks.harness.report import format_quantity
from benchmarks.harness.servers import SERVER_CORE, Request, Server, pin_to_core, start_pcaserve
from benchmarks.results import Result, run_interleaved_trials, selection, time_pair
from benchmarks.suites.client import OPERATIONS, PEER_SCRIPT
from benchmarks.suites.fitting import check_variance_ratios
from benchmarks.suites.stalls import LIMIT_SECONDS, REQUESTS_PER_SECOND

FILE_COUNT, FILE_ROWS, COLUMN_COUNT, COMPONENT_COUNT = 40, 125_000, 100, 10
ROW_COUNT = FILE_COUNT * FILE_ROWS
FIT_PATH = f"/v1/models/large/fit?source=rows&n_components={COMPONENT_COUNT}"
SCORING_PATH = "/v1/models/large/{}?source=rows&destination=scores.parquet&overwrite=true"
MEMORY_CASES = {
    "memory of a fit job, 4 GB of Parquet": FIT_PATH,
    "memory of a transform job, 4 GB of Parquet": SCORING_PATH.format("transform"),
    "memory of an anomaly-score job, 4 GB of Parquet": SCORING_PATH.format("anomaly-score"),
}
LATENCY_CASE = "p99 of one row during a fit job"
# The first ten files: Dask-ML holds several copies of the rows, and on all forty its workers run out of memory.
SUBSET_GLOB, SUBSET_ROWS = "0?.parquet", 10 * FILE_ROWS
SUBSET_FIT_PATH = FIT_PATH.replace("rows", f"rows/{quote(SUBSET_GLOB)}")
DASK_CASE = f"fit job {data.format_shape(SUBSET_ROWS, COLUMN_COUNT)} on {cluster.WORKERS} Dask workers"
# Dask-ML's solvers, and the tolerance for their variance ratios.
SOLVERS = {"randomized": 0.5, "tsqr": 1e-9}
SCRIPTED_ROWS, SCRIPTED_COLUMNS = (2_003, 1_000_003), 41
FIT_SCRIPT = f"""
import {{}}
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler
PCA({COMPONENT_COUNT}).fit(StandardScaler().fit_transform({{}}))
"""


def write_delta_table(frame: pd.DataFrame, path: Path) -> None:
    """Write `frame` in ten appends, and delete one row."""
    for _, rows in frame.groupby(frame.index % 10):
        write_deltalake(path, rows.reset_index(drop=True), mode="append")
    DeltaTable(path).delete(f"c0 = {frame['c0'][0]}")


# The extension, the writer and, if PEER_SCRIPT cannot read the format, the module and expression that do.
FORMATS: dict[str, tuple[str, Callable[[pd.DataFrame, Path], object], tuple[str, str] | None]] = {
    "Parquet": ("parquet", pd.DataFrame.to_parquet, None),
    "CSV": ("csv", lambda frame, path: pl.from_pandas(frame).write_csv(path), None),
    "Arrow": ("arrow", pd.DataFrame.to_feather, ("pandas", "pandas.read_feather('rows.arrow')")),
    ".npy": (
        "npy",
        lambda frame, path: np.save(path, np.ascontiguousarray(frame)),
        ("numpy", "numpy.load('rows.npy')"),
    ),
    "Delta Lake": (
        "delta",
        write_delta_table,
        ("deltalake", "deltalake.DeltaTable('rows.delta').to_pandas(engine='datafusion')"),
    ),
}


@dataclass(frozen=True, slots=True)
class JobRun:
    result: Any
    seconds: float
    peak_bytes: int


def run_suite(quick: bool) -> list[Result]:
    cases = product(FORMATS, SCRIPTED_ROWS)
    results = [*compare_with_script(format_name, row_count, 1 if quick else 3) for format_name, row_count in cases]
    return results + measure_large_source(quick)


def compare_with_script(format_name: str, row_count: int, round_count: int) -> Iterator[Result]:
    """Time each job, and an equivalent script on the server's core. Only the first job starts a worker process."""
    extension, write_file, peer_reader = FORMATS[format_name]
    source, description = f"rows.{extension}", f"{data.format_shape(row_count, SCRIPTED_COLUMNS)} {format_name}"
    cases = {operation: f"{operation} job {description}" for operation in (["fit"] if peer_reader else OPERATIONS)}
    if not any(map(selection.includes_case, cases.values())):
        return
    with tempfile.TemporaryDirectory(prefix="benchmark-") as root, start_pcaserve(data_roots=root) as server:
        rows = data.generate_sensor_rows(row_count, SCRIPTED_COLUMNS).astype(np.float32)
        write_file(pd.DataFrame(rows).add_prefix("c"), Path(root, source))
        first_job_seconds = run_job(server, FIT_PATH.replace("=rows", f"={source}")).seconds
        for operation, case in cases.items():
            if operation != "fit" and not selection.includes_case(case):
                continue
            path = (
                FIT_PATH if operation == "fit" else SCORING_PATH.format(operation).replace(".parquet", f".{extension}")
            )
            arguments = [PEER_SCRIPT, operation, source, f"peer.{extension}", COMPONENT_COUNT]
            arguments = ["-c", FIT_SCRIPT.format(*peer_reader)] if peer_reader else arguments
            run_script = partial(
                subprocess.run, pin_to_core(SERVER_CORE, sys.executable, *arguments), cwd=root, check=True
            )
            seconds = time_pair(partial(run_job, server, path.replace("=rows", f"={source}")), run_script, round_count)
            yield Result(case, "REST", "scikit-learn script", *seconds)
            if operation == "fit":
                yield Result(f"{case}, new worker", "REST", "scikit-learn script", first_job_seconds, seconds[1])


def measure_large_source(quick: bool) -> list[Result]:
    includes_local_cases = any(map(selection.includes_case, (*MEMORY_CASES, LATENCY_CASE)))
    includes_dask_case = selection.includes_case(DASK_CASE) and selection.includes_peer(DASK_ML.name)
    if not (includes_local_cases or includes_dask_case):
        return []
    with tempfile.TemporaryDirectory(prefix="benchmark-") as root:
        write_source(Path(root, "rows"), FILE_COUNT if includes_local_cases else SUBSET_ROWS // FILE_ROWS)
        results = list(measure_on_one_core(root)) if includes_local_cases else []
        return [*results, compare_with_dask_ml(root, round_count=1 if quick else 3)] if includes_dask_case else results


def write_source(directory: Path, file_count: int) -> None:
    directory.mkdir()
    names = [f"c{number}" for number in range(COLUMN_COUNT)]
    for seed in range(file_count):
        table = pa.table(list(data.generate_correlated_rows(FILE_ROWS, COLUMN_COUNT, seed).T), names)
        pq.write_table(table, directory / f"{seed:02}.parquet", use_dictionary=False)


def run_job(server: Server, path: str) -> JobRun:
    """Submit a job and poll until it ends, recording its duration and peak memory."""
    start, peak_bytes = time.perf_counter(), 0
    job = orjson.loads(server.send_request(Request(path, b"")))
    while job["state"] in ("queued", "running"):
        time.sleep(0.03)
        with suppress(psutil.NoSuchProcess):
            peak_bytes = max(peak_bytes, server.get_resident_bytes())
        job = orjson.loads(server.send_request(Request(f"/v1/jobs/{job['id']}")))
    if job["state"] != "succeeded":
        raise server.build_error(f"ended {path} with {job['error']}")
    return JobRun(job["result"], time.perf_counter() - start, peak_bytes)


def measure_on_one_core(root: str) -> Iterator[Result]:
    """Measure memory and scoring latency while the server and its job share one core."""
    with start_pcaserve(data_roots=root) as server:
        for case, path in MEMORY_CASES.items():
            if path == FIT_PATH or selection.includes_case(case):
                job_run = run_job(server, path)
                note = f"with the server; {job_run.seconds:.1f} s, {ROW_COUNT / job_run.seconds:,.0f} rows/s"
                yield Result(case, "REST", "limit", job_run.peak_bytes / 1e6, 600, "MB", note=note)
        if selection.includes_case(LATENCY_CASE):
            SENSORS.fit_on_server(server)
            scoring_request = Request(
                f"/v1/models/{SENSORS.name}/anomaly-score", data.encode_table(SENSORS.generate_rows(1), JSON)
            )
            server.send_request(scoring_request)
            idle_latencies, job_latencies = (
                np.quantile(
                    measure_latencies(background_work, server, scoring_request, REQUESTS_PER_SECOND), [0.5, 0.99]
                ).tolist()
                for background_work in (partial(time.sleep, 5), partial(run_job, server, FIT_PATH))
            )
            note = "median {}; with no job, median {} and p99 {}".format(
                *(format_quantity(latency, "s") for latency in (job_latencies[0], *idle_latencies))
            )
            yield Result(LATENCY_CASE, "REST", "limit", job_latencies[1], LIMIT_SECONDS, note=note)


def compare_with_dask_ml(root: str, round_count: int) -> Result:
    """Time both fits. Only pcaserve's time includes connecting to the cluster and storing the result."""
    with cluster.start_dask_cluster() as scheduler, start_pcaserve(data_roots=root, dask_scheduler=scheduler) as server:
        ratios = run_job(server, SUBSET_FIT_PATH).result["explained_variance_ratio"]
        errors = {}

        def time_peer(solver: str) -> float:
            command = [
                DASK_ML.python,
                PROGRAMS_DIRECTORY / "daskml.py",
                scheduler,
                f"{root}/rows/{SUBSET_GLOB}",
                COMPONENT_COUNT,
                solver,
            ]
            output = orjson.loads(subprocess.check_output(list(map(str, command)), env=cluster.build_environment()))
            check_variance_ratios(f"{DASK_CASE}, {solver}", ratios, output["ratios"], SOLVERS[solver])
            errors[solver] = np.abs(np.divide(output["ratios"], ratios) - 1).max()
            return float(output["seconds"])

        trials = {solver: partial(time_peer, solver) for solver in SOLVERS}
        seconds = run_interleaved_trials(
            {"pcaserve": lambda: run_job(server, SUBSET_FIT_PATH).seconds, **trials}, round_count
        )
    note = "; ".join(
        f"{name} {format_quantity(seconds[name], 's')}, variances off by {errors[name]:.0e}" for name in SOLVERS
    )
    fastest_seconds = min(seconds[solver] for solver in SOLVERS)
    return Result(
        DASK_CASE, "REST", "Dask-ML StandardScaler + PCA", seconds["pcaserve"], fastest_seconds, target=2, note=note
    )
