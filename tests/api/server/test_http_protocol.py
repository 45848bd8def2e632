"""The minimum transfer rate, and the framing of bodies that bypass the HTTP parser."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor
from http.client import parse_headers
from unittest.mock import Mock

import numpy as np
import orjson
import pytest
from uvicorn import Config
from uvicorn.server import ServerState

from pcaserve.api.context import CONNECTION
from pcaserve.api.server.http_protocol import BoundedProtocol
from pcaserve.limits import MIN_TRANSFER_RATE
from tests.harness import make_npy_body


async def read_body(scope, receive, send):
    while (await receive()).get("more_body"):
        pass


@pytest.mark.parametrize(
    ("bytes_per_second", "is_rejected"), [(1, True), (MIN_TRANSFER_RATE // 2, True), (MIN_TRANSFER_RATE, False)]
)
def test_slow_upload_is_rejected_even_after_fast_start(bytes_per_second, is_rejected):
    transport = Mock(
        **{
            "get_write_buffer_size.return_value": 0,
            "is_closing.return_value": False,
            "get_extra_info.return_value": None,
        }
    )

    async def upload_body():
        protocol = BoundedProtocol(Config(read_body, log_config=None, ws="none"), ServerState(), {})
        protocol.connection_made(transport)
        protocol.data_received(b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000000000\r\n\r\n")
        for size in [2**24] + [2 * bytes_per_second] * 100:
            protocol.data_received(bytes(size))
            await asyncio.sleep(0)
            protocol._check_progress()
        protocol.connection_lost(ConnectionResetError())

    asyncio.run(upload_body())
    assert any(b"request_stalled" in call.args[0] for call in transport.write.call_args_list) == is_rejected


def build_request(path, body):
    headers = f"Host: localhost\r\nContent-Type: application/x-npy\r\nContent-Length: {len(body)}"
    return f"POST {path} HTTP/1.1\r\n{headers}\r\n\r\n".encode() + body


def read_response(stream):
    status = int(stream.readline().split()[1])
    return status, stream.read(int(parse_headers(stream)["Content-Length"]))


@pytest.mark.parametrize("row_count", [3_000, 20_000, 250_000])
def test_pipelined_large_bodies_are_received_intact(server, name, row_count):
    generator = np.random.default_rng(row_count)
    server.fit(generator.normal(size=(50, 4)), name, n_components=4)
    tables = [generator.normal(size=(table_row_count, 4)) for table_row_count in (row_count, 2, row_count + 1)]
    path = f"/v1/models/{name}/reconstruct"
    requests = b"".join(build_request(path, make_npy_body(table)["content"]) for table in tables)
    with socket.create_connection(("127.0.0.1", server.port), 30) as connection, ThreadPoolExecutor() as pool:
        pool.submit(connection.sendall, requests)
        with connection.makefile("rb") as stream:
            responses = [read_response(stream) for _ in tables]
    for table, (status, body) in zip(tables, responses, strict=True):
        assert status == 200
        np.testing.assert_allclose(orjson.loads(body)["rows"], table, atol=1e-9)


def test_unread_body_remainder_is_not_parsed_as_request():
    """Verify that the unread remainder, which contains valid requests, is discarded up to its last byte."""
    paths = []

    async def respond_after_partial_read(scope, receive, send):
        paths.append(scope["path"])
        if (message := await receive())["more_body"]:
            await scope[CONNECTION].receive_body_into(memoryview(bytearray(2**19)), 2**21 - len(message["body"]))
        await send({"type": "http.response.start", "status": 503, "headers": [(b"content-length", b"0")]})
        await send({"type": "http.response.body"})

    async def send_two_requests():
        config = Config(respond_after_partial_read, log_config=None, ws="none")
        loop = asyncio.get_running_loop()
        async with await loop.create_server(lambda: BoundedProtocol(config, ServerState(), {}), "127.0.0.1") as server:
            reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
            body = (build_request("/inner", b"") * 2**16)[: 2**21]
            writer.write(build_request("/first", body) + build_request("/second", b""))
            responses = [await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), 20) for _ in range(2)]
            writer.close()
        return responses

    assert [response[:12] for response in asyncio.run(send_two_requests())] == [b"HTTP/1.1 503"] * 2
    assert paths == ["/first", "/second"]
