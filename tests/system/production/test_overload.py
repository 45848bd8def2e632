"""Limits on memory, headers and connections, and shutdown with requests in flight."""

import asyncio
import gzip
import json
import signal
import threading
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pytest

from pcaserve.api.concurrency import ThreadPool
from pcaserve.errors import Unavailable
from pcaserve.limits import MAX_HEADER_BYTES, MAX_PIPELINED_REQUESTS
from pcaserve.tables import CSV, JSON, NPY, PARQUET
from tests.harness import Server, make_npy_body, wait_until
from tests.model.samples import make_low_rank_rows
from tests.system.production.support import ROWS, RawClient, assert_problem, build_body_arguments, build_gzip_arguments
from tests.tables.support import build_parquet

MEBIBYTE = 2**20
TRANSFORM = "/v1/models/m/transform"


@pytest.fixture(scope="module")
def limited_server(tmp_path_factory):
    settings = {"max_body_bytes": 12 * MEBIBYTE, "max_bytes_in_flight": 16 * MEBIBYTE}
    with Server(tmp_path_factory.mktemp("server"), **settings) as server:
        server.fit(ROWS, "m", n_components=2)
        yield server


def test_exhausted_budget_rejects_large_requests_and_serves_small_ones(limited_server):
    large_body = make_npy_body(np.zeros((20_000, 4)))
    with ExitStack() as uploads:
        for _ in range(4):
            uploads.enter_context(RawClient(limited_server)).send_headers_and_await_continue(
                TRANSFORM, 4 * MEBIBYTE, NPY
            )
        assert_problem(limited_server.http.post(TRANSFORM, **large_body), 503, "busy")
        assert len(limited_server.score("m", "transform", ROWS)["rows"]) == len(ROWS)
    wait_until(lambda: limited_server.http.post(TRANSFORM, **large_body).is_success)


def test_full_queue_rejects_work_until_it_drains():
    async def overfill_pool():
        pool, release_event = ThreadPool("fitting", thread_count=1, max_queued=2), threading.Event()
        pending_calls = asyncio.gather(*(pool.run_function(release_event.wait) for _ in range(3)))
        await asyncio.sleep(0)
        try:
            with pytest.raises(Unavailable, match="fitting queue is at its limit of 3 requests"):
                await pool.run_function(int)
        finally:
            release_event.set()
        await pending_calls
        return await pool.run_function(int, "7")

    assert asyncio.run(overfill_pool()) == 7


def test_content_length_alone_does_not_exhaust_budget(limited_server):
    with RawClient(limited_server) as idle_client:
        idle_client.send_headers_and_await_continue(TRANSFORM, 12 * MEBIBYTE, NPY)
        assert limited_server.http.post(TRANSFORM, **make_npy_body(np.zeros((25_000, 4)))).is_success


# Each is small, and within the limits on bytes and cells.
MEMORY_INTENSIVE_REQUESTS = {
    "a wide fit": ("fit", lambda: make_npy_body(make_low_rank_rows(400, 500, 3))),
    "a kernel of many landmarks": (
        "fit?method=kernel&landmarks=2000",
        lambda: make_npy_body(make_low_rank_rows(2_000, 4, 2)),
    ),
    "every row explained": ("anomaly-score", lambda: make_npy_body(np.full((20_000, 4), 1e3))),
    "a JSON response": ("reconstruct", lambda: make_npy_body(make_low_rank_rows(55_000, 4, 2))),
    "gzip": ("transform", lambda: build_gzip_arguments(gzip.compress(b"a\n" + b"1\n" * 2**22), CSV)),
    "parquet": (
        "transform",
        lambda: build_body_arguments(build_parquet(pa.table({"a": np.zeros(2**21, bool)})), PARQUET),
    ),
    "formatted numbers": ("transform", lambda: build_body_arguments(b"a,b\n" + b"$1,2\n" * 45_000, CSV)),
    "objects in cells": ("transform", lambda: build_body_arguments(json.dumps([[[{}] * 50_000]] * 8), JSON)),
}


@pytest.mark.parametrize("case", MEMORY_INTENSIVE_REQUESTS)
def test_request_over_memory_budget_returns_413_with_limit(limited_server, case):
    operation, request = MEMORY_INTENSIVE_REQUESTS[case]
    response = limited_server.http.post(f"/v1/models/m/{operation}", **request())
    assert_problem(response, 413, "too_much_memory")
    assert "16,777,216 (PCASERVE_MAX_BYTES_IN_FLIGHT)" in response.json()["detail"]
    assert limited_server.http.post(TRANSFORM, **make_npy_body(np.zeros((50_000, 4)))).is_success, (
        "the memory was not released"
    )


def test_model_loading_is_not_charged_to_request(limited_server):
    rows = make_low_rank_rows(200, 500, 3)  # the fit needs almost the whole budget
    for version in (1, 2):
        assert limited_server.http.post("/v1/models/wide/fit", **make_npy_body(rows)).json()["version"] == version


def test_unbounded_body_is_rejected(limited_server):
    with RawClient(limited_server) as client:
        client.send_headers(TRANSFORM)
        assert client.send_until_rejected(b"10000\r\n" + b" " * 0x10000 + b"\r\n", 2**27) < 2**27
        assert client.read_problem() == (413, "body_too_large")


def test_headers_are_accepted_up_to_limit(limited_server):
    url, other_header_bytes = b"/healthz", len(b"hostlocalhostx")
    for excess_bytes, status in ((0, 200), (1, 431)):
        with RawClient(limited_server) as client:
            padding = b"a" * (MAX_HEADER_BYTES - len(url) - other_header_bytes + excess_bytes)
            client.sendall(b"GET %b HTTP/1.1\r\nhost: localhost\r\nx: %b\r\n\r\n" % (url, padding))
            assert client.read_response()[0] == status


CHUNKED_HEADERS = f"POST {TRANSFORM} HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n".encode()
UNBOUNDED_HEADERS = {
    "url": (b"GET /", b"a"),
    "header": (b"GET / HTTP/1.1\r\nx: ", b"a"),
    "headers": (b"GET / HTTP/1.1\r\n", b"x: a\r\n"),
    "trailers": (CHUNKED_HEADERS + b"0\r\n", b"x: a\r\n"),
}


@pytest.mark.parametrize("case", UNBOUNDED_HEADERS)
def test_unbounded_headers_are_rejected(limited_server, case):
    prefix, repeated_bytes = UNBOUNDED_HEADERS[case]
    with RawClient(limited_server) as client:
        client.sendall(prefix)
        assert client.send_until_rejected(repeated_bytes * 10_000, 2**26) < 2**26
        assert client.read_problem() == (431, "head_too_large")


def test_non_http_input_returns_problem(limited_server):
    with RawClient(limited_server) as client:
        client.sendall(b"\x16\x03\x01\x02\x00\x01")
        assert client.read_problem() == (400, "bad_http")


@pytest.mark.parametrize(
    ("request_count", "is_served"), [(MAX_PIPELINED_REQUESTS, True), (20 * MAX_PIPELINED_REQUESTS, False)]
)
def test_pipelined_requests_are_limited(limited_server, request_count, is_served):
    request = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n"
    with RawClient(limited_server) as client, client.makefile("rb") as responses:
        client.sendall((request + b"\r\n") * (request_count - 1) + request + b"Connection: close\r\n\r\n")
        assert (responses.read().count(b"200 OK") == request_count) == is_served


def test_sigterm_completes_active_requests_and_drops_stalled_clients(tmp_path):
    body, large_body = json.dumps(ROWS.tolist()).encode(), make_npy_body(make_low_rank_rows(200_000, 4, 2))["content"]
    with Server(tmp_path) as server, ExitStack() as clients:
        server.fit(ROWS, "m")
        fit_client, stalled_sender, stalled_reader, partial_header_client = (
            clients.enter_context(RawClient(server)) for _ in range(4)
        )
        partial_header_client.sendall(b"GET /heal")
        fit_client.send_headers_and_await_continue("/v1/models/m/fit", len(body))
        stalled_sender.send_headers_and_await_continue(TRANSFORM, len(body))
        stalled_reader.send_headers("/v1/models/m/reconstruct", len(large_body), NPY)
        stalled_reader.sendall(large_body)
        assert stalled_reader.recv(12) == b"HTTP/1.1 200"
        server.process.terminate()
        wait_until(lambda: "Shutting down" in server.log.read_text())
        fit_client.sendall(body)
        status, document = fit_client.read_response()
        assert (status, document["version"]) == (201, 2)
        assert stalled_sender.read_problem() == (408, "request_stalled")
        assert server.process.wait(20) in (0, -signal.SIGTERM)
    assert "Waiting for application shutdown" in server.log.read_text()
