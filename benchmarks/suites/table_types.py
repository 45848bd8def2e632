"""The client's calls on each table type: against REST with an already serialized body, and at ten times the rows."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any
from urllib.parse import urlencode

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from scipy import sparse

from benchmarks.harness import data
from benchmarks.harness.data import JSON, Matrix
from benchmarks.harness.servers import Request, Server, pin_to_load_core, start_pcaserve
from benchmarks.results import Result, selection, time_pair
from pcaserve import Client
from pcaserve_client.adapters import get_adapter

COLUMN_COUNT, COMPONENT_COUNT, TRAINING_ROW_COUNT = 43, 6, 701
SMALL_ROW_COUNT, LARGE_ROW_COUNT = 23, 20_011
METHODS = ("fit", "partial_fit", "transform", "reconstruct", "anomaly_score", "explain")
TABLE_BUILDERS: dict[str, Callable[[Matrix], Any]] = {
    "NumPy": np.asarray,
    "pandas": lambda rows: pd.DataFrame(rows).add_prefix("c"),
    "pandas with ids": lambda rows: pd.DataFrame(rows).add_prefix("c").assign(id=[f"r{i}" for i in range(len(rows))]),
    "Polars": pl.DataFrame,
    "Arrow": lambda rows: pa.table({f"c{index}": column for index, column in enumerate(rows.T)}),
    "sparse": lambda rows: sparse.csr_array(rows * (np.random.default_rng(0).random(rows.shape) < 0.1)),
}


def run_suite(quick: bool) -> list[Result]:
    results, rounds = [], 1 if quick else 5
    with start_pcaserve() as server, Client(server.url, server.key) as client, pin_to_load_core():
        for index, (method, table_type) in enumerate(product(METHODS, TABLE_BUILDERS)):
            is_supported = (method, table_type) != ("partial_fit", "sparse")
            if is_supported and selection.includes_case(f"{method} {table_type}"):
                results += measure_method(server, client, f"model{index}", method, table_type, rounds)
    return results


def generate_table(table_type: str, row_count: int, seed: int = 1) -> Any:
    return TABLE_BUILDERS[table_type](data.generate_sensor_rows(row_count, COLUMN_COUNT, seed))


def measure_method(
    server: Server, client: Client, model: str, method: str, table_type: str, rounds: int
) -> list[Result]:
    """Time one client `method` on a small and a large table against REST, and on ten times the large table."""
    fit_options: dict[str, Any] = {"n_components": COMPONENT_COUNT} | (
        {"id_column": "id"} if "ids" in table_type else {}
    )
    client.fit(model, generate_table(table_type, TRAINING_ROW_COUNT, seed=0), **fit_options)
    options = fit_options if method == "fit" else {"allow_small_batch": True} if method == "partial_fit" else {}
    call_method, results = partial(getattr(client, method), model, **options), []
    with server.open_connection() as connection:
        for row_count in (SMALL_ROW_COUNT, LARGE_ROW_COUNT):
            table = generate_table(table_type, row_count)
            call_client = partial(call_method, table)
            call_rest = partial(server.send_request, build_request(model, method, table, options), connection)
            call_client(), call_rest()
            case = f"{method} {table_type} {data.format_shape(row_count, COLUMN_COUNT)}"
            results.append(Result(case, "Python", "our REST", *time_pair(call_client, call_rest, rounds), target=None))
    call_larger = partial(call_method, generate_table(table_type, 10 * LARGE_ROW_COUNT))
    larger_seconds, seconds = time_pair(call_larger, call_client, rounds)
    case = f"{method} {table_type} {data.format_shape(10 * LARGE_ROW_COUNT, COLUMN_COUNT)}"
    return [*results, Result(case, "Python", "ten calls on a tenth", larger_seconds, 10 * seconds, target=None)]


def build_request(model: str, method: str, table: Any, options: dict[str, Any]) -> Request:
    """Return the request that the client's `method` sends for `table`."""
    adapter, operation = get_adapter(table), method.replace("_", "-")
    upload, accept = adapter.serialize_rows_with_index(), adapter.get_response_type(operation)
    if method == "explain":
        operation, options = "anomaly-score", {"monitor": False}
    path = f"/v1/models/{model}/{operation}?{urlencode(options)}"
    accept = JSON if method in ("fit", "partial_fit", "explain") else accept
    return Request(path, b"".join(upload.iter_chunks()), upload.media_type, accept)
