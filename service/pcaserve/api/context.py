"""The state of one request, shared by FastAPI routes and fast-path routes."""

import sys
from collections.abc import Sized
from dataclasses import dataclass
from typing import Annotated, Protocol

from fastapi import Depends, Request
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope

from pcaserve.api.allocator import allocate_buffer
from pcaserve.api.concurrency import WorkerResources
from pcaserve.api.responses import BufferResponse
from pcaserve.auth.caller import ANONYMOUS_CALLER, Caller
from pcaserve.cancellation import raise_if_cancelled
from pcaserve.errors import TooLarge
from pcaserve.limits import MAX_DOCUMENT_BYTES
from pcaserve.memory_budget import MIN_RESERVATION_BYTES
from pcaserve.operations.service import Service
from pcaserve.registry import LoadedModel, Reference

CONNECTION = "pcaserve.connection"  # scope key of the `Connection`, which other ASGI servers do not provide

# A body above `_SINGLE_STEP_BYTES` is reserved and read in steps of `_READ_STEP_BYTES`. Other requests run between
# steps, since page faults can take 4 ms per megabyte.
_SINGLE_STEP_BYTES, _READ_STEP_BYTES = 5 * 2**20, 2**20


class Connection(Protocol):
    @property
    def tasks(self) -> Sized:
        """The requests in flight in this process."""

    async def receive_body_into(self, view: memoryview, remaining_bytes: int) -> None: ...

    def try_write_response(self, scope: Scope, response: BufferResponse) -> bool: ...


@dataclass(slots=True)
class RequestContext:
    service: Service
    resources: WorkerResources
    scope: Scope
    path: str  # without a proxy's sub-path
    headers: dict[bytes, bytes]
    content_length: int  # 0 if the header is absent
    _receive: Receive
    caller: Caller = ANONYMOUS_CALLER
    received_bytes: int = 0
    is_body_read: bool = False
    reserved_bytes: int = 0  # of the memory budget, until the response is sent

    def get_header(self, name: bytes) -> str | None:
        value = self.headers.get(name)
        return None if value is None else value.decode("latin-1")

    async def load_model(self, reference: Reference) -> LoadedModel:
        cache = self.service.cache
        return cache.get_cached_model(reference) or await self.resources.loading.run_function(
            cache.get_model, reference
        )

    def reserve_memory(self, size: int) -> None:
        """Reserve `size` bytes of the memory budget, or release them if `size` is negative."""
        if size > MIN_RESERVATION_BYTES:
            raise_if_cancelled()
            self.resources.budget.reserve_memory(self, size)
        elif size < -MIN_RESERVATION_BYTES:
            self.resources.budget.shrink_reservation(self, self.reserved_bytes + size)

    async def receive_small_body(self) -> Message:
        """Implement ASGI's `receive` for FastAPI, with a low size limit because it creates an object per value."""
        if self.is_body_read:
            return await self._receive()
        limit = min(MAX_DOCUMENT_BYTES, self.service.settings.max_body_bytes)
        return {"type": "http.request", "body": await self.read_body(limit)}

    async def wait_for_disconnect(self) -> bool:
        """Return True when the client disconnects, or False at once if waiting would consume an unread body."""
        if not self.is_body_read and (self.content_length or b"transfer-encoding" in self.headers):
            return False
        while (await self._receive())["type"] != "http.disconnect":
            self.is_body_read = True
        return True

    async def read_body(self, limit: int | None = None, padding: bytes = b"") -> bytes:
        """Return `padding` followed by a body of up to `limit` bytes, by default `PCASERVE_MAX_BODY_BYTES`."""
        if self.is_body_read:  # `wait_for_disconnect` has received an empty body
            return padding
        content_length, limit = self.content_length, limit or self.service.settings.limits.max_body_bytes
        if content_length > limit:
            raise _build_body_size_error(limit)
        initial_reservation = self.reserved_bytes
        # The first `receive` sends `100 Continue`, so a request that exceeds the budget is rejected before it.
        if content_length > _SINGLE_STEP_BYTES:
            self.resources.budget.check_capacity(self, content_length)
        elif content_length > MIN_RESERVATION_BYTES:
            self.reserve_memory(content_length)
        chunk = self._accept_message(await self._receive())
        if self.is_body_read and self.received_bytes == content_length <= MIN_RESERVATION_BYTES:
            return padding + chunk
        return await self._read_remaining_body(padding + chunk, limit, initial_reservation)

    async def _read_remaining_body(self, first_chunk: bytes, limit: int, initial_reservation: int) -> bytes:
        content_length, padding_size = self.content_length, len(first_chunk) - self.received_bytes
        buffer = allocate_buffer(padding_size + content_length)
        buffer.write(first_chunk)
        # Windows' event loop reads ahead of the protocol, so it cannot stop at the end of a view.
        connection = self.scope.get(CONNECTION) if content_length and sys.platform != "win32" else None
        # A large body is reserved as it arrives, or a few slow clients could exhaust the budget.
        step_bytes = content_length if content_length <= _SINGLE_STEP_BYTES else _READ_STEP_BYTES
        while True:
            if self.received_bytes > limit:
                raise _build_body_size_error(limit)
            end_offset = min(self.received_bytes + step_bytes, content_length) or self.received_bytes
            self.reserve_memory(max(initial_reservation + end_offset - self.reserved_bytes, 0))
            if self.is_body_read:
                buffer.truncate(padding_size + self.received_bytes)  # another ASGI server may deliver a short body
                return buffer.getvalue()  # not a copy
            if connection:
                with buffer.getbuffer()[padding_size + self.received_bytes : padding_size + end_offset] as view:
                    await connection.receive_body_into(view, content_length - self.received_bytes)
                self.received_bytes, self.is_body_read = end_offset, end_offset == content_length
            else:
                buffer.write(self._accept_message(await self._receive()))

    def _accept_message(self, message: Message) -> bytes:
        """Return the body chunk of an ASGI message, and count it as received."""
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        self.is_body_read = not message.get("more_body")
        chunk: bytes = message.get("body", b"")
        self.received_bytes += len(chunk)
        return chunk


def _build_body_size_error(limit: int) -> TooLarge:
    return TooLarge("body_too_large", f"The body exceeds this operation's limit of {limit:,} bytes.")


async def _get_context(request: Request) -> RequestContext:
    context: RequestContext = request.scope["context"]
    return context


async def _get_service(request: Request) -> Service:
    return (await _get_context(request)).service


async def _get_caller(request: Request) -> Caller:
    return (await _get_context(request)).caller


CurrentContext = Annotated[RequestContext, Depends(_get_context)]
CurrentService = Annotated[Service, Depends(_get_service)]
CurrentCaller = Annotated[Caller, Depends(_get_caller)]
