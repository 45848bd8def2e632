"""A server with the manual's settings for 2 GB, killed if it exceeds that."""

import gzip
import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import psutil
import pyarrow as pa
import pytest

from pcaserve.limits import MAX_COLUMNS, MAX_CONNECTIONS
from pcaserve.tables import ARROW, CSV, JSON, NDJSON, NPY, PARQUET, XLSX
from tests.harness import Server, make_npy_body, wait_until
from tests.model.samples import make_low_rank_rows
from tests.system.endurance.support import MemoryCap, read_small_machine_settings
from tests.system.production.support import ROWS, RawClient, build_body_arguments, build_gzip_arguments
from tests.tables.support import build_arrow, build_npy_header, build_parquet, build_workbook, build_workbook_from_xml

pytestmark = pytest.mark.endurance

SETTINGS = read_small_machine_settings()
MAX_BODY_BYTES, MAX_CELLS = SETTINGS["max_body_bytes"], SETTINGS["max_cells"]
MILLION_CELLS = "0," * 999_999 + "0"
TRANSFORM = "/v1/models/m/transform"


@pytest.fixture(scope="module")
def memory_cap(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), **SETTINGS) as server, MemoryCap(server, 2 * 10**9) as memory_cap:
        server.fit(ROWS, "m", n_components=2)
        server.http.post(
            "/v1/models/wide/fit?n_components=2", **make_npy_body(make_low_rank_rows(50, 1_000, 2))
        ).raise_for_status()
        # Lazily imported modules count too.
        server.http.post(
            "/v1/models/w/fit", **build_body_arguments(build_workbook(data=[["a", "b"], [1, 2], [3, 5]]), XLSX)
        )
        server.http.post(
            "/v1/models/w/transform", **build_body_arguments(build_parquet(pa.table({"a": [1], "b": [2]})), PARQUET)
        )
        server.fit(ROWS, method="kernel")
        server.http.get("/v1/models/m/report").raise_for_status()
        server.http.get("/v1/models/m/plots/biplot.png").raise_for_status()
        yield memory_cap


@pytest.fixture
def server(memory_cap):
    memory_cap.peak_bytes = 0
    yield memory_cap.server
    print(f" peak {memory_cap.peak_bytes / 1e6:,.0f} MB")
    assert memory_cap.peak_bytes <= memory_cap.max_bytes
    assert memory_cap.server.score("m", "transform", ROWS)["version"] == 1


def get_cpu_seconds(server):
    return sum(psutil.Process(server.process.pid).cpu_times()[:2])


def make_zero_table(row_count, column_count=4, dtype=np.int8):
    return pa.table({f"x{column}": np.zeros(row_count, dtype) for column in range(column_count)})


def make_null_table(column_count):
    return pa.table([pa.nulls(0)] * column_count, ["a"] * column_count)


OVERSIZED_INPUTS = {
    "gzip": (lambda: build_gzip_arguments(gzip.compress(bytes(2**24)) * 600, CSV), "inflated_too_large"),
    "parquet numbers": (
        lambda: build_body_arguments(build_parquet(make_zero_table(MAX_CELLS, 2, float)), PARQUET),
        "inflated_too_large too_many_cells",
    ),
    "parquet text": (
        lambda: build_body_arguments(
            build_parquet(pa.table({"a": ["x" * 2 * MAX_BODY_BYTES]}), compression="zstd"), PARQUET
        ),
        "inflated_too_large",
    ),
    "arrow": (
        lambda: build_body_arguments(build_arrow(make_zero_table(MAX_CELLS, 2, float), "zstd"), ARROW),
        "inflated_too_large",
    ),
    "xlsx": (
        lambda: build_body_arguments(build_workbook_from_xml(" " * 2 * MAX_BODY_BYTES), XLSX),
        "inflated_too_large",
    ),
    "npy header": (lambda: build_body_arguments(build_npy_header((10**12, 4)) + bytes(32), NPY), "too_many_cells"),
    "nested arrays": (lambda: build_body_arguments("[" * 10**7, JSON), "json_too_deep"),
    "nested objects": (lambda: build_body_arguments('{"a":' * 10**6, NDJSON), "json_too_deep"),
    "csv cells": (lambda: build_body_arguments("a,b,c,d\n" + "1,2,3,4\n" * (MAX_CELLS // 3), CSV), "too_many_cells"),
    "json cells": (
        lambda: build_body_arguments("[" + "[1,2,3,4]," * (MAX_CELLS // 3) + "[1,2,3,4]]", JSON),
        "too_many_cells",
    ),
    "csv columns": (lambda: build_body_arguments(f"{MILLION_CELLS}\n{MILLION_CELLS}\n", CSV), "too_many_columns"),
    "json columns": (lambda: build_body_arguments(f"[[{MILLION_CELLS}]]", JSON), "too_many_columns"),
    "json keys": (lambda: build_body_arguments(json.dumps([dict.fromkeys(range(10**6), 0)]), JSON), "too_many_columns"),
    "npy columns": (lambda: make_npy_body(np.zeros((1, 10**6))), "too_many_columns"),
    "arrow columns": (lambda: build_body_arguments(build_arrow(make_null_table(10**6)), ARROW), "too_many_columns"),
    "parquet columns": (
        lambda: build_body_arguments(build_parquet(make_null_table(10**6), store_schema=False), PARQUET),
        "too_many_columns",
    ),
    "xlsx columns": (
        lambda: build_body_arguments(
            build_workbook_from_xml("<row>" + "".join(f"<c><v>{n}</v></c>" for n in range(10**6)) + "</row>"), XLSX
        ),
        "too_many_columns",
    ),
}


@pytest.mark.parametrize("case", OVERSIZED_INPUTS)
def test_oversized_input_is_rejected_within_one_cpu_second(server, case):
    make_body, codes = OVERSIZED_INPUTS[case]
    body = make_body()
    initial_cpu_seconds = get_cpu_seconds(server)
    response = server.http.post(TRANSFORM, **body)
    assert response.status_code == 413, response.text[:500]
    assert response.json()["code"] in codes.split()
    assert get_cpu_seconds(server) - initial_cpu_seconds < 1


def test_unbounded_body_is_rejected_within_one_second_of_limit(server):
    chunk = b"10000\r\n" + b" " * 0x10000 + b"\r\n"
    with RawClient(server) as client:
        client.send_headers(TRANSFORM)
        client.send_until_rejected(chunk, MAX_BODY_BYTES)
        limit_time = time.monotonic()
        client.send_until_rejected(chunk, 100 * MAX_BODY_BYTES)
        assert client.read_problem() == (413, "body_too_large")
        assert time.monotonic() - limit_time < 1


def set_accept_header(media_type, request):
    request["headers"]["Accept"] = media_type
    return request


def make_random_body(cell_count, column_count=4):
    return make_npy_body(np.random.default_rng(0).normal(size=(cell_count // column_count - 10, column_count)))


def make_csv_lines(header, line, cell_count):
    return build_body_arguments(header + "\n" + (line + "\n") * (cell_count // (line.count(",") + 1) - 10), CSV)


def make_json_rows(row, row_count):
    return build_body_arguments("[" + f"{row}," * row_count + f"{row}]", JSON)


# Each function takes a cell count, which starts at the limit and is reduced until the server accepts the request.
EXPENSIVE_REQUESTS = {
    "npy to npy": lambda cell_count: ("m/reconstruct", set_accept_header(NPY, make_random_body(cell_count))),
    "reconstruct to json": lambda cell_count: ("wide/reconstruct", make_random_body(cell_count, 1_000)),
    "reconstruct to csv": lambda cell_count: ("m/reconstruct", set_accept_header(CSV, make_random_body(cell_count))),
    "reconstruct to parquet": lambda cell_count: (
        "wide/reconstruct",
        set_accept_header(PARQUET, make_random_body(cell_count, 1_000)),
    ),
    "scores to rows": lambda cell_count: ("wide@1/reconstruct?input=scores", make_random_body(cell_count // 500, 2)),
    "all rows explained": lambda cell_count: (
        "m/anomaly-score?explain=100",
        make_npy_body(np.full((cell_count // 4 - 10, 4), 1e3)),
    ),
    "missing values": lambda cell_count: (
        "m/anomaly-score?missing=impute&explain=0",
        make_csv_lines("x0,x1,x2,x3", "1,,3,4", cell_count),
    ),
    "short json": lambda cell_count: ("m/transform", make_json_rows("[1,2,3,4]", cell_count // 4 - 10)),
    "json text": lambda cell_count: ("t/fit", make_json_rows('["ab","cd",[{}],1]', cell_count // 4 - 10)),
    "csv ids": lambda cell_count: ("m/transform", make_csv_lines(",x0,x1,x2,x3", "ab,1,2,3,4", cell_count)),
    "csv text": lambda cell_count: ("t/fit", make_csv_lines("a,b,c,d", "1,ab,cd,ef", cell_count)),
    "csv money": lambda cell_count: ("t/fit", make_csv_lines("a", "$1", cell_count // 8)),
    "csv columns": lambda cell_count: (
        "t/fit",
        make_csv_lines(",".join(f"c{n}" for n in range(10**5)), MILLION_CELLS[:199_999], cell_count),
    ),
    "parquet": lambda cell_count: (
        "m/transform",
        build_body_arguments(build_parquet(make_zero_table(cell_count // 4)), PARQUET),
    ),
    "tall fit": lambda cell_count: ("t/fit", make_random_body(cell_count, 100)),
    "square fit": lambda cell_count: ("t/fit", make_random_body(cell_count, int(cell_count**0.5) - 10)),
    "widest fit": lambda cell_count: ("t/fit", make_random_body(cell_count + 10 * MAX_COLUMNS, MAX_COLUMNS)),
}


def send_request(server, path, request):
    """Return the status and any error code, discarding a successful response as it streams."""
    with server.http.stream("POST", f"/v1/models/{path}", **request) as response:
        if response.is_success:
            assert sum(map(len, response.iter_raw()))
            return response.status_code, None
        assert ("retry-after" in response.headers) == (response.status_code == 503)
        return response.status_code, json.loads(response.read())["code"]


@pytest.fixture(scope="module")
def find_largest_request(memory_cap):
    """Return a function that finds about the largest request of a case that an idle server accepts."""
    requests_by_case = {}

    def find_request(case):
        cell_count = MAX_CELLS
        while case not in requests_by_case:
            request = EXPENSIVE_REQUESTS[case](cell_count)
            status, code = send_request(memory_cap.server, *request)
            assert status in (200, 201, 413) or code == "no_variance", code
            if status != 413:
                requests_by_case[case] = request
                print(f"{case}: {cell_count:,} cells", end="")
            cell_count = int(cell_count / 1.4)
        return requests_by_case[case]

    return find_request


def assert_served_or_busy(server, requests):
    with ThreadPoolExecutor(len(requests)) as pool:
        outcomes = Counter(pool.map(lambda request: send_request(server, *request), requests))
    print(f" {dict(outcomes)}", end="")
    assert {code for _, code in outcomes} <= {None, "busy", "no_variance"}
    assert outcomes[503, "busy"] < len(requests)


@pytest.mark.parametrize("case", EXPENSIVE_REQUESTS)
def test_concurrent_largest_requests_of_one_case_fit_in_memory(server, find_largest_request, case):
    assert_served_or_busy(server, [find_largest_request(case)] * 4)


def test_concurrent_largest_requests_of_all_cases_fit_in_memory(server, find_largest_request):
    assert_served_or_busy(server, [find_largest_request(case) for case in EXPENSIVE_REQUESTS] * 2)


@pytest.mark.parametrize("path", ["analysis", "parameters", "report", "export", "compare/big", "plots/biplot.png"])
@pytest.mark.parametrize("case", ["square fit", "widest fit"])
def test_concurrent_analysis_of_largest_models_fits_in_memory(server, find_largest_request, case, path):
    name = case.split()[0]
    if server.http.get(f"/v1/models/{name}").status_code == 404:
        assert send_request(server, f"{name}/fit", find_largest_request(case)[1]) == (201, None)
    with ThreadPoolExecutor(4) as pool:
        responses = pool.map(server.http.get, [f"/v1/models/{name}/{path.replace('big', name)}"] * 4)
        statuses = Counter(response.status_code for response in responses)
    print(f"{name} {path}: {dict(statuses)}", end="")
    assert statuses.keys() <= {200, 413, 503}


def test_maximum_slow_connections_do_not_block_scoring(server):
    headers = b"POST /v1/models/m/transform HTTP/1.1\r\nx: " + b"a" * 120_000
    with ExitStack() as clients:
        idle_client = clients.enter_context(RawClient(server))
        idle_client.send_headers(TRANSFORM, 0)
        assert idle_client.read_problem() == (400, "empty_body")
        for _ in range(MAX_CONNECTIONS - 50):
            clients.enter_context(RawClient(server)).sendall(headers)
        assert server.score("m", "transform", ROWS)["version"] == 1
        slow_client = clients.enter_context(RawClient(server, 100))
        slow_client.send_headers(TRANSFORM, 100)
        extra_clients = [clients.enter_context(RawClient(server)) for _ in range(50)]
        assert extra_clients[-1].read_problem() == (503, "busy")
        assert slow_client.read_problem() == (408, "request_stalled")
        assert idle_client.recv(1) == b""
    wait_until(lambda: server.http.get("/readyz").is_success)
