"""uvicorn's HTTP protocol, with per-connection limits and faster paths for large bodies and small responses.

uvicorn accepts headers of any size and has no read timeout. It and its parser also copy each body chunk four times,
which takes a third of the time of a binary batch.
"""

import asyncio
from typing import NoReturn

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from starlette.requests import ClientDisconnect
from starlette.types import Scope
from uvicorn.protocols.http.flow_control import HIGH_WATER_LIMIT
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from pcaserve.api.context import CONNECTION
from pcaserve.api.error_handlers import build_raw_error_response
from pcaserve.api.responses import BufferResponse
from pcaserve.api.server.body_receiver import BodyReceiver
from pcaserve.limits import MAX_CONNECTIONS, MAX_HEADER_BYTES, MAX_PIPELINED_REQUESTS, MIN_TRANSFER_RATE

# Longer than the idle timeouts of load balancers and clients, so that they close the connection first.
IDLE_TIMEOUT_SECONDS = 80
_SHUTDOWN_TIMEOUT_SECONDS, _CHECK_INTERVAL_SECONDS = 4, 2

# Each is a status, a code and a message.
_HEADERS_TOO_LARGE = 431, "head_too_large", f"The URL and headers exceed the limit of {MAX_HEADER_BYTES:,} bytes."
_TOO_MANY_PIPELINED = 503, "busy", f"The connection exceeds the limit of {MAX_PIPELINED_REQUESTS} pipelined requests."
_TOO_MANY_CONNECTIONS = 503, "busy", f"The server is at its limit of {MAX_CONNECTIONS:,} connections. Retry later."
_REQUEST_TIMEOUT = 408, "request_stalled", f"The request timed out: the minimum rate is {MIN_TRANSFER_RATE:,} bytes/s."
_INVALID_HTTP = 400, "bad_http", "The request is not valid HTTP/1.1. For HTTPS, connect through a TLS proxy."


class BoundedProtocol(HttpToolsProtocol):
    _unparsed_bytes = 0  # received since the last complete header block or body chunk
    _parser_error = _INVALID_HTTP
    _remaining_body_bytes = 0  # of a body that bypasses the parser
    _transferred_bytes = _unsent_bytes = 0  # since, and at, the last progress check
    _lag_seconds = 0.0  # how far the client is behind MIN_TRANSFER_RATE
    _timeout_seconds = IDLE_TIMEOUT_SECONDS

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._progress_timer = self.loop.call_later(_CHECK_INTERVAL_SECONDS, self._check_progress)
        if len(self.connections) > MAX_CONNECTIONS:
            self._reject_connection(*_TOO_MANY_CONNECTIONS)

    def connection_lost(self, exc: Exception | None) -> None:
        self._progress_timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        if self._remaining_body_bytes:  # the application has stopped calling `receive_body_into`
            body_size = min(len(data), self._remaining_body_bytes)
            self.on_body(bytes(data[:body_size]))
            self._count_body_bytes(body_size)
            data = data[body_size:]
        self._transferred_bytes += len(data)
        self._unparsed_bytes += len(data)
        self._feed_parser(data)
        if self._unparsed_bytes > 2 * MAX_HEADER_BYTES:  # the limit does not count separators
            self._reject_connection(*_HEADERS_TOO_LARGE)

    def on_headers_complete(self) -> None:
        if self._unparsed_bytes > MAX_HEADER_BYTES and self._count_header_bytes() > MAX_HEADER_BYTES:
            self._abort_parsing(_HEADERS_TOO_LARGE)
        if self.pipeline and len(self.pipeline) >= MAX_PIPELINED_REQUESTS:
            self._abort_parsing(_TOO_MANY_PIPELINED)
        self._unparsed_bytes, self._lag_seconds = 0, 0
        self.scope[CONNECTION] = self  # type: ignore[literal-required]
        self.scope["headers"] = self.headers.copy()  # uvicorn appends a chunked body's trailers to the original
        HttpToolsProtocol.on_headers_complete(self)

    def on_body(self, body: bytes) -> None:
        self._unparsed_bytes = 0
        HttpToolsProtocol.on_body(self, body)

    def on_response_complete(self) -> None:
        # With no pipelined request, uvicorn would start its keep-alive timer, which `_check_progress` replaces.
        if self.pipeline:
            super().on_response_complete()
        elif self.flow.read_paused:
            self.flow.resume_reading()

    def resume_writing(self) -> None:
        self._transferred_bytes += HIGH_WATER_LIMIT
        super().resume_writing()

    def shutdown(self) -> None:
        self._timeout_seconds, self._lag_seconds = _SHUTDOWN_TIMEOUT_SECONDS, 0
        super().shutdown()

    async def receive_body_into(self, view: memoryview, remaining_bytes: int) -> None:
        """Fill `view` with the next of the body's `remaining_bytes`. ASGI's `receive` must have nothing buffered."""
        if self.transport.is_closing():
            raise ClientDisconnect
        self._remaining_body_bytes = remaining_bytes
        self._reset_parser()  # its next input is the following request
        await BodyReceiver(self, view, self._count_body_bytes).fill_view()

    def try_write_response(self, scope: Scope, response: BufferResponse) -> bool:
        """Write a small 200 response without ASGI's `send`, whose header validation takes a tenth of a small request.

        Return False, having written nothing, if the response or the state of the connection needs the general path.
        """
        cycle = self.cycle
        is_writable = cycle.scope is scope and cycle.keep_alive and not (cycle.disconnected or self.flow.write_paused)
        if not is_writable or response.status_code != 200 or response.size > HIGH_WATER_LIMIT:
            return False
        header_lines = b"\r\n".join(map(b": ".join, cycle.default_headers + response.raw_headers))
        self.transport.write(b"".join((b"HTTP/1.1 200 OK\r\n", header_lines, b"\r\n\r\n", *response.chunks)))
        cycle.response_started = cycle.response_complete = True
        self.on_response_complete()
        return True

    def _should_upgrade(self) -> bool:
        """Make uvicorn skip a request with an `Upgrade` header, which `_feed_parser` then parses again."""
        return True

    def _feed_parser(self, data: bytes | memoryview) -> None:
        try:
            self.parser.feed_data(data)
        except HttpParserError:
            self._reject_connection(*self._parser_error)
        except HttpParserUpgrade as upgrade:
            # The parser skips the body of an upgrade request, such as Java's default `Upgrade: h2c`. A server may
            # ignore the header (RFC 9110, 7.8), so the request is parsed again without it.
            method, version = self.parser.get_method(), self.parser.get_http_version().encode()
            if method == b"CONNECT":
                self._reject_connection(*_INVALID_HTTP)
                return
            lines = [b"%b %b HTTP/%b" % (method, self.url, version)]
            lines += [name + b": " + value for name, value in self.headers if name != b"upgrade"]
            self._reset_parser()
            self._feed_parser(b"\r\n".join([*lines, b"", data[upgrade.args[0] :]]))

    def _reset_parser(self) -> None:
        self.parser = HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn does

    def _count_body_bytes(self, size: int) -> None:
        self._transferred_bytes += size
        self._remaining_body_bytes -= size
        if not self._remaining_body_bytes:
            self.cycle.more_body = False

    def _count_header_bytes(self) -> int:
        return len(self.url) + sum(len(name) + len(value) for name, value in self.headers)

    def _abort_parsing(self, error: tuple[int, str, str]) -> NoReturn:
        """Raise from a parser callback, so that `_feed_parser` rejects the connection with `error`."""
        self._parser_error = error
        raise ValueError

    def _reject_connection(self, status: int, code: str, message: str) -> None:
        cycle = self.cycle
        # The error must not be interleaved with, or taken for, the response to an earlier request.
        can_respond = not cycle or cycle.response_complete or (cycle.more_body and not cycle.response_started)
        if can_respond and not self.pipeline and not self.transport.is_closing():
            self.transport.write(build_raw_error_response(status, code, message))
        self.transport.close()

    def _check_progress(self) -> None:
        """Close the connection if it has been idle, or below `MIN_TRANSFER_RATE`, for longer than its timeout."""
        self._progress_timer = self.loop.call_later(_CHECK_INTERVAL_SECONDS, self._check_progress)
        unsent_bytes = self.transport.get_write_buffer_size()
        progress_bytes = self._transferred_bytes + max(self._unsent_bytes - unsent_bytes, 0)
        # The lag is never negative, or an upload with a fast start could then hold its memory indefinitely.
        lag_seconds = max(self._lag_seconds + _CHECK_INTERVAL_SECONDS - progress_bytes / MIN_TRANSFER_RATE, 0)
        self._lag_seconds = lag_seconds if unsent_bytes or self._is_awaiting_request() else 0
        self._transferred_bytes, self._unsent_bytes = 0, unsent_bytes
        if self._lag_seconds < self._timeout_seconds:
            return
        if unsent_bytes or self._is_idle():
            self.transport.abort()
        else:
            self._reject_connection(*_REQUEST_TIMEOUT)

    def _is_idle(self) -> bool:
        # uvicorn creates the scope when a request begins, and the cycle when its headers are complete.
        return self.cycle.response_complete and self.cycle.scope is self.scope if self.cycle else not self.scope

    def _is_awaiting_request(self) -> bool:
        cycle = self.cycle
        if not cycle or cycle.response_complete:
            return True
        return cycle.more_body and not self.flow.read_paused and not cycle.waiting_for_100_continue
