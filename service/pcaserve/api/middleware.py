"""The outermost ASGI application: authentication, error responses, the request log and request metrics.

It also dispatches scoring requests, because FastAPI's routing takes longer than scoring a small batch.
"""

import itertools
import re
import secrets
from asyncio import CancelledError
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from time import perf_counter

from fastapi import FastAPI
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from pcaserve.api.concurrency import WorkerResources, disconnect_waiter
from pcaserve.api.context import CONNECTION, RequestContext
from pcaserve.api.error_handlers import build_error_response
from pcaserve.api.proxy import add_root_path_to_location, apply_forwarding_headers
from pcaserve.api.responses import NOSNIFF, BufferResponse, Headers
from pcaserve.api.security import authenticate_after_refresh, authenticate_request, require_model
from pcaserve.cancellation import RequestCancelled
from pcaserve.logs import log_event, log_failure
from pcaserve.memory_budget import memory_account
from pcaserve.operations.service import Service

_REQUEST_ID_PATTERN = re.compile(rb"[\w.:-]{1,128}")
# W3C Trace Context. Version ff and all-zero ids are invalid, and only versions after 00 may have more fields.
_TRACEPARENT_PATTERN = re.compile(
    rb"(?!ff|00.{54})[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}(?:-.*)?"
)
_MAX_DISCARDED_BYTES = 2**24
_CLIENT_CLOSED_REQUEST = 499  # nginx's status for it; only logged
_RESPONSE_STATUS = "pcaserve.response_status"  # scope key, set once the response has started


@dataclass(frozen=True)
class FastPathRoute:
    """A POST route for the client role. `handler` receives the context and `pattern`'s groups, the model first."""

    operation_id: str
    pattern: str
    handler: Callable[..., Awaitable[BufferResponse]]


class RequestMiddleware:
    def __init__(self, service: Service, api: FastAPI, fast_path_routes: Sequence[FastPathRoute]) -> None:
        self.api = api
        self._service = service
        self._root_path = service.settings.root_path
        self._resources = WorkerResources(service.settings.max_bytes_in_flight)
        self._fast_path_routes = fast_path_routes
        self._match_fast_path_cached = lru_cache(maxsize=4_096)(self._match_fast_path)
        self._request_ids = map(f"{secrets.token_hex(4)}-%d".encode().__mod__, itertools.count(1))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.api(scope, receive, send)
            return
        start_time, path, method = perf_counter(), scope["path"], scope["method"]
        if self._root_path and f"{path}/".startswith(f"{self._root_path}/"):  # the proxy did not strip it
            path = path.removeprefix(self._root_path)
        headers = dict(scope["headers"])
        content_length = int(headers.get(b"content-length", 0))
        context = RequestContext(self._service, self._resources, scope, path, headers, content_length, receive)
        trace_id = _parse_trace_id(headers[b"traceparent"]) if b"traceparent" in headers else None
        request_id = headers.get(b"x-request-id")
        if not request_id or not _REQUEST_ID_PATTERN.fullmatch(request_id):
            request_id = next(self._request_ids)
        common_headers = [(b"x-request-id", request_id), NOSNIFF]
        route, path_groups = self._match_fast_path_cached(path) if method == "POST" and len(path) < 256 else (None, ())
        code, status = None, 0
        memory_account.set(context.reserve_memory)
        disconnect_waiter.set(context.wait_for_disconnect)
        try:
            context.caller = authenticate_request(context) or await authenticate_after_refresh(context)
            if route:
                if context.caller.models is not None:
                    require_model(context, path_groups[0])
                response = await route.handler(context, *path_groups)
                if (status := response.status_code) != 200:
                    response.raw_headers = add_root_path_to_location(context, response.raw_headers)
                response.raw_headers += common_headers
                if context.reserved_bytes:
                    # Only the response stays in memory while a slow client reads it.
                    self._resources.budget.shrink_reservation(context, response.size)
                # The CORS middleware adds its headers in `send`.
                connection = None if b"origin" in headers else scope.get(CONNECTION)
                if not (connection and connection.try_write_response(scope, response)):
                    await response(scope, receive, send)
            else:
                status = await self._call_fastapi(context, send, common_headers)
        except ClientDisconnect, RequestCancelled:
            status = _CLIENT_CLOSED_REQUEST
        except (Exception, CancelledError) as error:
            error_response, code = build_error_response(error, path, request_id.decode())
            if error_response.status_code == 500:
                log_failure("request_failed", error, request_id=request_id.decode(), code=code, trace_id=trace_id)
            if not status and _RESPONSE_STATUS not in scope:
                await _send_error(error_response, context, send, common_headers)
            status = error_response.status_code
        finally:
            if context.reserved_bytes:
                self._resources.budget.shrink_reservation(context, 0)
        elapsed_seconds = perf_counter() - start_time
        operation_id = getattr(route or scope.get("route"), "operation_id", None) or "other"
        self._service.monitor.count_request(operation_id, status, elapsed_seconds)
        log_event(
            "request",
            request_id=request_id.decode(),
            method=method,
            path=path[:256],
            status=status,
            seconds=elapsed_seconds,
            code=code,
            actor=context.caller.name,
            trace_id=trace_id,
        )

    def _match_fast_path(self, path: str) -> tuple[FastPathRoute | None, tuple[str, ...]]:
        for route in self._fast_path_routes:
            if match := re.fullmatch(route.pattern, path):
                return route, match.groups()
        return None, ()

    async def _call_fastapi(self, context: RequestContext, send: Send, common_headers: Headers) -> int:
        """Pass the request to FastAPI and return the response status."""
        scope = context.scope

        async def send_message_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                scope[_RESPONSE_STATUS] = message["status"]
                message["headers"] = add_root_path_to_location(context, message["headers"]) + common_headers
            await send(message)

        scope["context"] = context
        apply_forwarding_headers(context)
        await self.api(scope, context.receive_small_body, send_message_with_headers)
        return int(scope.get(_RESPONSE_STATUS, _CLIENT_CLOSED_REQUEST))


def _parse_trace_id(traceparent: bytes) -> str | None:
    return match[1].decode() if (match := _TRACEPARENT_PATTERN.fullmatch(traceparent)) else None


async def _send_error(response: BufferResponse, context: RequestContext, send: Send, common_headers: Headers) -> None:
    response.raw_headers += common_headers
    # On a persistent connection, uvicorn would read and discard the rest of the body, whatever its length.
    may_be_long = b"transfer-encoding" in context.headers or context.content_length > _MAX_DISCARDED_BYTES
    # A client that has not received `100 Continue` may omit the body, and its next request would be read as one.
    may_be_omitted = b"expect" in context.headers and not context.received_bytes
    if (may_be_long or may_be_omitted) and not context.is_body_read:
        response.raw_headers.append((b"connection", b"close"))
    await response(context.scope, context.receive_small_body, send)
