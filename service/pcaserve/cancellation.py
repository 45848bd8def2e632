"""Cooperative cancellation of work whose client has disconnected."""

import threading
from contextvars import ContextVar

# Set by the thread pool that runs a request's work.
cancellation_event: ContextVar[threading.Event | None] = ContextVar("cancellation_event", default=None)


class RequestCancelled(BaseException):
    """The client has disconnected. Like `asyncio.CancelledError`, it bypasses `except Exception`."""


def raise_if_cancelled() -> None:
    """Raise `RequestCancelled` if the current request's client has disconnected. Do nothing outside a request."""
    if (event := cancellation_event.get()) and event.is_set():
        raise RequestCancelled
