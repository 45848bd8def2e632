"""Each format and call through REST, one request at a time, on shapes not used for tuning."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from benchmarks.harness import data
from benchmarks.harness.data import Matrix
from benchmarks.harness.models import BenchmarkModel
from benchmarks.harness.peers import ROWS_PROTOCOL, Peer
from benchmarks.harness.servers import Request, Server, pin_to_load_core, start_pcaserve
from benchmarks.results import Result, selection, time_pair
from pcaserve.limits import Limits
from pcaserve.tables import ARROW, CSV, JSON, NDJSON, NPY, PARQUET, XLSX, ExpectedColumns, ReadOptions, read_table

PEER = Peer("FastAPI + pandas + scikit-learn", "pandas_calls", ROWS_PROTOCOL)
NARROW = BenchmarkModel("narrow", data.generate_sensor_rows, column_count=37, component_count=7)
WIDE = BenchmarkModel("wide", data.generate_sensor_rows, column_count=1_201, component_count=23)
# The media types of the request and the response.
FORMATS = {
    "JSON objects": (JSON, JSON),
    "JSON Lines": (NDJSON, JSON),
    "CSV": (CSV, CSV),
    "float32 .npy": (NPY, NPY),
    "Arrow": (ARROW, ARROW),
    "Parquet": (PARQUET, PARQUET),
    "Excel": (XLSX, JSON),
}


def run_suite(quick: bool) -> list[Result]:
    results = []
    with tempfile.TemporaryDirectory() as directory, start_pcaserve() as server, ExitStack() as stack:
        for model in (NARROW, WIDE):
            model.fit_on_server(server)
            model.save_for_peers(Path(directory))
        peer = stack.enter_context(PEER.start_server(Path(directory))).server
        stack.enter_context(pin_to_load_core())
        for model, operation, row_count, format_name in list_cases():
            is_flagged = operation == "anomaly-score"
            shape = data.format_shape(row_count, model.column_count)
            case = f"{operation} {shape} {format_name}" + (", all flagged" if is_flagged else "")
            if selection.includes_case(case):
                rows = model.generate_rows(row_count) * (1.2 if is_flagged else 1)
                body = encode_body(rows, FORMATS[format_name][0])
                request = Request(f"/v1/models/{model.name}/{operation}", body, *FORMATS[format_name])
                send_request = partial(server.send_request, request, stack.enter_context(server.open_connection()))
                send_peer_request = partial(peer.send_request, request, stack.enter_context(peer.open_connection()))
                check_response(model, server, request, rows), send_peer_request()
                note = "the peer returns Q, T² and the indices of three residuals" if is_flagged else ""
                target = 2 if is_flagged and len(rows) > 3 else 1
                seconds = time_pair(send_request, send_peer_request, 1 if quick else 5)
                results.append(Result(case, "REST", PEER.name, *seconds, target=target, note=note))
    return results


def list_cases() -> Iterator[tuple[BenchmarkModel, str, int, str]]:
    """Yield the model, operation, row count and format name of each case."""
    for format_name in FORMATS:
        yield NARROW, "transform", 3, format_name
        yield NARROW, "transform", 2_003 if format_name == "Excel" else 30_011, format_name
    for format_name in ("JSON objects", "CSV", "Arrow", "Parquet"):
        yield WIDE, "transform", 17, format_name
    for row_count in (3, 30_011):
        for format_name in ("JSON objects", "Arrow"):
            yield NARROW, "reconstruct", row_count, format_name
            yield NARROW, "anomaly-score", row_count, format_name


def encode_body(rows: Matrix, media_type: str) -> bytes:
    if media_type == NPY:
        return data.encode_table(rows.astype(np.float32), NPY)
    frame, file = pd.DataFrame(rows).add_prefix("x"), io.BytesIO()
    writers = {
        JSON: lambda: file.write(data.dump_json({"rows": frame.to_dict("records")})),
        NDJSON: lambda: frame.to_json(file, orient="records", lines=True),
        CSV: lambda: frame.to_csv(file, index=False),
        ARROW: lambda: pl.from_pandas(frame).write_ipc_stream(file),
        PARQUET: lambda: frame.to_parquet(file),
        XLSX: lambda: frame.to_excel(file, index=False),
    }
    writers[media_type]()
    return file.getvalue()


def check_response(model: BenchmarkModel, server: Server, request: Request, rows: Matrix) -> None:
    response = server.send_request(request)
    if request.path.endswith("transform"):
        sent_rows = rows.astype(np.float32).astype(float) if request.media_type == NPY else rows
        scores = read_table(response, request.accept, ReadOptions(), ExpectedColumns(), Limits()).values
        model.check_scores("pcaserve", sent_rows, scores, ddof=1)
