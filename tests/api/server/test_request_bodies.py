"""Request bodies that are incomplete, rejected before their end, or followed by trailers."""

import asyncio
import json
from http.client import HTTPResponse

import pytest

from pcaserve.api.concurrency import WorkerResources
from pcaserve.api.context import RequestContext
from pcaserve.tables import NPY
from tests.harness import Server, make_npy_body, wait_until
from tests.model.samples import make_low_rank_rows
from tests.system.production.support import ROWS, RawClient

ROW_BODY = b"[[1,2,3,4]]"


def test_body_shorter_than_content_length_has_no_uninitialized_bytes():
    """Simulate an ASGI server that, unlike uvicorn, ends a body before its `Content-Length`."""

    async def receive():
        return {"type": "http.request", "body": ROW_BODY}

    context = RequestContext(None, WorkerResources(2**20), {}, "/", {}, 900, receive)
    assert asyncio.run(context.read_body(limit=1_000)) == ROW_BODY


@pytest.mark.parametrize("row_count", [40, 20_000, 200_000])
def test_disconnect_before_last_byte_stores_no_version(server, name, row_count):
    body = make_npy_body(make_low_rank_rows(row_count, 4, 2))["content"]
    with RawClient(server) as client:
        client.send_headers(f"/v1/models/{name}/fit", len(body), NPY)
        client.sendall(body[:-1])
    (event,) = wait_until(lambda: [line for line in server.log.read_text().splitlines() if name in line])
    assert json.loads(event)["status"] == 499
    assert server.http.get(f"/v1/models/{name}").status_code == 404


def test_connection_is_reusable_after_503_during_upload(tmp_path):
    path, body_size = "/v1/models/m/transform", 12_000_000
    with Server(tmp_path, max_bytes_in_flight=16_000_000) as server, RawClient(server) as client:
        server.fit(ROWS, "m")
        client.send_headers_and_await_continue(path, body_size, NPY)

        def is_budget_insufficient():
            with RawClient(server) as probe_client:
                probe_client.send_headers(path, 6_100_000, NPY, "Expect: 100-continue\r\n")
                return probe_client.recv(1_000).startswith(b"HTTP/1.1 503")

        with RawClient(server) as other_client:
            other_client.send_headers(path, 10_000_000, NPY)
            other_client.sendall(bytes(9_999_999))
            wait_until(is_budget_insufficient)
            client.sendall(bytes(body_size))
            assert client.read_problem() == (503, "busy")
        client.send_headers(path, len(ROW_BODY))
        client.sendall(ROW_BODY)
        assert client.read_response()[0] == 200


def test_error_before_100_continue_closes_connection(server, name):
    with RawClient(server) as client, HTTPResponse(client) as response:
        client.send_headers(f"/v1/models/{name}/transform", 2_000_000, NPY, "Expect: 100-continue\r\n")
        response.begin()
        assert (response.status, response.will_close) == (404, True)


def test_trailer_is_not_read_as_header(server, name):
    server.fit(ROWS, name)
    headers = "Host: localhost\r\nContent-Type: application/json\r\nTransfer-Encoding: chunked\r\n"
    body = b"%x\r\n%b\r\n0\r\nContent-Encoding: gzip\r\n\r\n" % (len(ROW_BODY), ROW_BODY)
    with RawClient(server) as client:
        client.sendall(f"POST /v1/models/{name}/transform HTTP/1.1\r\n{headers}\r\n".encode() + body)
        assert client.read_response()[0] == 200
