"""Dispatch of requests to the event loop or a thread pool, and cancellation on disconnect."""

import asyncio
import gc
import gzip
import json
import threading
import weakref
from contextlib import ExitStack, suppress

import numpy as np
import pyarrow as pa
import pytest
from starlette.testclient import TestClient

from pcaserve.api.app import create_app
from pcaserve.api.concurrency import ThreadPool, disconnect_waiter
from pcaserve.api.routes import scoring
from pcaserve.cancellation import RequestCancelled, raise_if_cancelled
from pcaserve.settings import Settings
from pcaserve.tables import ARROW, CSV, NPY
from tests.harness import make_npy_body, wait_until
from tests.model.samples import make_low_rank_rows
from tests.system.production.support import (
    ROWS,
    RawClient,
    build_body_arguments,
    build_gzip_arguments,
    get_process_tree,
    open_write_transaction,
    suspend_processes,
)

INLINE, SMALL_POOL, LARGE_POOL = "asyncio", "small scoring_", "scoring_"


@pytest.fixture(scope="module")
def app_client(tmp_path_factory):
    settings = Settings(database_url=f"sqlite:///{tmp_path_factory.mktemp('database')}/registry.db")
    with TestClient(create_app(settings), base_url="http://localhost") as client:
        client.post("/v1/models/linear/fit", json=ROWS.tolist()).raise_for_status()
        client.post("/v1/models/kernel/fit?method=kernel", json=ROWS.tolist()).raise_for_status()
        yield client


@pytest.fixture
def thread_names(monkeypatch):
    """Return a list to which each scoring call appends the name of its thread."""
    names, score_table = [], scoring.score_table

    def record_thread(*arguments):
        names.append(threading.current_thread().name)
        return score_table(*arguments)

    monkeypatch.setattr(scoring, "score_table", record_thread)
    monkeypatch.setattr(scoring, "_imported_format_pairs", set())
    return names


def build_compressed_arrow(row_count):
    table, sink = pa.table({f"x{index}": np.ones(row_count, np.int8) for index in range(4)}), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize(
    ("path", "build_arguments", "expected_thread"),
    [
        ("linear/transform", lambda: {"json": {"rows": [[1.5] * 4] * 5_000}}, INLINE),
        ("linear/transform", lambda: {"json": {"rows": [[1.5] * 4] * 5_000, "missing": "impute"}}, SMALL_POOL),
        ("linear/transform", lambda: make_npy_body(np.zeros((50_000, 4))), LARGE_POOL),
        ("linear/transform", lambda: build_body_arguments("x0,x1,x2,x3\n1,2,3,4\n", CSV, Accept=CSV), SMALL_POOL),
        (
            "linear/transform",
            lambda: build_gzip_arguments(gzip.compress(make_npy_body(np.zeros((1_100_000, 4)))["content"]), NPY),
            LARGE_POOL,
        ),
        ("kernel/anomaly-score?explain=0", lambda: {"json": [[1, 2, 3, 4]] * 5_000}, LARGE_POOL),
    ],
    ids=["linear transform", "impute in body", "large body", "one CSV row", "small body that inflates", "kernel"],
)
def test_scoring_runs_in_expected_thread(app_client, thread_names, path, build_arguments, expected_thread):
    app_client.post(f"/v1/models/{path}", **build_arguments()).raise_for_status()
    (thread_name,) = thread_names
    assert thread_name.startswith(expected_thread)


@pytest.mark.parametrize("media_type", [CSV, ARROW])
def test_few_rows_run_inline_after_first_request(app_client, thread_names, media_type):
    body = b"x0,x1,x2,x3\n1,2,3,4\n" if media_type == CSV else build_compressed_arrow(1)
    for _ in range(2):
        arguments = build_body_arguments(body, media_type, Accept=media_type)
        app_client.post("/v1/models/linear/reconstruct", **arguments).raise_for_status()
    assert thread_names[0].startswith(SMALL_POOL)
    assert thread_names[1].startswith(INLINE)


def test_small_arrow_body_with_many_rows_is_not_parsed_inline(app_client, thread_names):
    for row_count in (1, 1_000_000):
        body = build_compressed_arrow(row_count)
        assert len(body) < 2**14
        app_client.post(
            "/v1/models/linear/transform", **build_body_arguments(body, ARROW, Accept=NPY)
        ).raise_for_status()
    assert thread_names[1].startswith(LARGE_POOL)


def test_concurrent_small_requests_receive_matching_scores(server, name):
    server.fit(ROWS, name)
    with ExitStack() as stack:
        clients = [stack.enter_context(RawClient(server)) for _ in ROWS]
        server.score(name, "transform", ROWS[:1])
        with suspend_processes(get_process_tree(server.process.pid)):  # so that all requests arrive at once
            for client, row in zip(clients, ROWS.tolist(), strict=True):
                body = json.dumps([row]).encode()
                client.send_headers(f"/v1/models/{name}/transform", len(body))
                client.sendall(body)
        scores = [client.read_response()[1]["rows"][0] for client in clients]
    np.testing.assert_allclose(scores, server.score(name, "transform", ROWS)["rows"], atol=1e-12)


def test_disconnect_cancels_queued_fits_and_small_fit_is_not_queued(server, name):
    body = make_npy_body(make_low_rank_rows(40_000, 4, 2))["content"]

    def count_dropped_requests():
        events = [json.loads(line) for line in server.log.read_text().splitlines() if name in line]
        return sum(event.get("status") == 499 for event in events)

    # The write lock blocks the two running fits before they store a version, so the other four stay queued.
    with open_write_transaction(server.database_url):
        with ExitStack() as connections:
            for _ in range(6):
                connection = connections.enter_context(RawClient(server))
                connection.send_headers(f"/v1/models/{name}/fit", len(body), NPY)
                connection.sendall(body)
            assert server.http.post(f"/v1/models/{name}/fit", json=[[1, 2]], timeout=10).status_code == 422
        wait_until(lambda: count_dropped_requests() >= 4)
    assert server.http.post(f"/v1/models/{name}/fit", **build_body_arguments(body, NPY)).json()["version"] <= 3


def test_running_call_stops_after_disconnect():
    start_event = threading.Event()

    def wait_for_cancellation():
        start_event.set()
        wait_until(raise_if_cancelled)

    async def run_request():
        disconnect_waiter.set(lambda: asyncio.to_thread(start_event.wait))
        with pytest.raises(RequestCancelled):
            await ThreadPool("fitting", 1, 1).run_function(wait_for_cancellation)

    asyncio.run(run_request())


def test_failed_call_releases_its_locals_without_garbage_collection():
    references = []

    def allocate_and_raise():
        array = np.zeros(10)
        references.append(weakref.ref(array))
        raise ValueError

    async def run_failing_call():
        with suppress(ValueError):
            await ThreadPool("test", thread_count=1, max_queued=0).run_function(allocate_and_raise)

    gc.disable()
    try:
        asyncio.run(run_failing_call())
        wait_until(lambda: references[0]() is None, timeout=2)
    finally:
        gc.enable()
