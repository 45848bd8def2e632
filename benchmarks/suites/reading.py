"""Reading tables in process, against the usual libraries, and its scaling with size."""

import io
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import orjson
import pandas as pd
import polars as pl

from benchmarks.harness import data
from benchmarks.results import Result, measure_peak_megabytes, selection, time_pair
from pcaserve.limits import Limits
from pcaserve.tables import ARROW, CSV, JSON, PARQUET, XLSX, ExpectedColumns, ReadOptions, read_table

TimedFunction = Callable[[], object]
EXCEL_CASE = "read Excel 20,000x20"
NAMES = [f"sensor_{index}" for index in range(52)]


def run_suite(quick: bool) -> list[Result]:
    results = []
    for case, peer, target, read_with_pcaserve, read_with_peer in list_cases():
        if selection.includes_case(case):
            read_with_pcaserve(), read_with_peer()
            seconds = time_pair(read_with_pcaserve, read_with_peer, 3 if quick else 15)
            results.append(Result(case, "in process", peer, *seconds, target=target))
            if "tenth" in peer and "JSON" in case:
                peak_megabytes = measure_peak_megabytes(read_with_pcaserve), measure_peak_megabytes(read_with_peer)
                results.append(Result(f"{case}, allocated", "in process", peer, *peak_megabytes, "MB", target))
    return results


def list_cases() -> Iterator[tuple[str, str, float, TimedFunction, TimedFunction]]:
    frame = pl.DataFrame(np.random.default_rng(0).normal(size=(100_000, 52)), schema=NAMES)
    csv_body = frame.write_csv().encode()
    read_csv = build_reader(csv_body, CSV)
    yield "read CSV 100,000x52", "pandas.read_csv", 2, read_csv, lambda: pd.read_csv(io.BytesIO(csv_body))
    for name, media_type, body, read_frame in (
        ("Arrow", ARROW, frame.write_ipc_stream(None).getvalue(), pl.read_ipc_stream),
        ("Parquet", PARQUET, frame.to_pandas().to_parquet(), pl.read_parquet),
    ):
        read_with_polars = partial(lambda read, source: read(source).to_numpy(), read_frame, body)
        yield f"read {name} 100,000x52", "Polars to NumPy", 1 / 1.3, build_reader(body, media_type), read_with_polars

    workbook = io.BytesIO()
    if selection.includes_case(EXCEL_CASE):
        frame[:20_000, :20].to_pandas().round(4).to_excel(workbook, index=False)
    yield EXCEL_CASE, "pandas.read_excel", 2, build_reader(workbook.getvalue(), XLSX), lambda: pd.read_excel(workbook)

    def build_array_reader(row_count: int) -> TimedFunction:
        return build_reader(data.encode_table(frame.head(row_count).to_numpy(order="c"), JSON), JSON)

    read_objects = build_reader(orjson.dumps({"rows": frame.head(1_000).to_dicts()}), JSON)
    yield "read JSON objects 1,000x52", "pcaserve as arrays", 1 / 3, read_objects, build_array_reader(1_000)
    read_small_csv = build_reader(frame.head(10_000).write_csv().encode(), CSV)
    baseline = "pcaserve at a tenth of the size"
    yield "read CSV 100,000x52", baseline, 1 / 12, read_csv, read_small_csv
    yield "read JSON 100,000x52", baseline, 1 / 12, build_array_reader(100_000), build_array_reader(10_000)


def build_reader(body: bytes, media_type: str) -> TimedFunction:
    return partial(read_table, body, media_type, ReadOptions(), ExpectedColumns(tuple(NAMES)), Limits())
