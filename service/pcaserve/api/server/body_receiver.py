"""Receives part of a request body from the socket straight into its buffer."""

import asyncio
from collections.abc import Callable

from starlette.requests import ClientDisconnect
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class BodyReceiver(asyncio.BufferedProtocol):
    """Replaces a connection's HTTP protocol until `view` is full. `on_received` is called with each read's size."""

    def __init__(self, protocol: HttpToolsProtocol, view: memoryview, on_received: Callable[[int], None]) -> None:
        self._protocol = protocol
        self._view = view
        self._on_received = on_received
        self._offset = 0
        self._completion: asyncio.Future[None] = protocol.loop.create_future()

    async def fill_view(self) -> None:
        """Return when the view is full, with reading paused. Raise `ClientDisconnect` if the connection is lost."""
        self._install_protocol(self)
        self._protocol.flow.resume_reading()
        try:
            await self._completion
        finally:
            self._install_protocol(self._protocol)
        if self._offset < len(self._view):
            raise ClientDisconnect

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._view[self._offset :]

    def buffer_updated(self, nbytes: int) -> None:
        self._offset += nbytes
        self._on_received(nbytes)
        if self._offset == len(self._view):
            self._stop_receiving()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_receiving()
        self._protocol.connection_lost(exc)

    def pause_writing(self) -> None:
        self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self._protocol.resume_writing()

    def _stop_receiving(self) -> None:
        self._protocol.flow.pause_reading()
        if not self._completion.done():
            self._completion.set_result(None)

    def _install_protocol(self, protocol: asyncio.BaseProtocol) -> None:
        # uvloop selects its read callback when reading resumes.
        self._protocol.flow.pause_reading()
        self._protocol.transport.set_protocol(protocol)
