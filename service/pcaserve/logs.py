"""Structured logging: one JSON line per event on standard output, never with table data or keys.

Events are queued and written by a thread: `logging` would add 50% to the cost of a small request,
and a blocked reader of the output must not block the server.
"""

import logging
import sys
import time
import traceback
from collections import deque
from datetime import UTC, datetime
from typing import Any

import msgspec

_LINES_PER_WRITE = 16
_encoder = msgspec.json.Encoder(enc_hook=str)
_pending_events: deque[tuple[float, str, str, dict[str, Any]]] = deque(maxlen=100_000)


def log_event(event: str, level: str = "info", **fields: Any) -> None:
    _pending_events.append((time.time(), level, event, fields))


def log_failure(event: str, error: BaseException, **fields: Any) -> None:
    """Log the exception's class and stack, but not its message, which may contain user data."""
    stack = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in traceback.extract_tb(error.__traceback__)]
    log_event(event, "error", error=type(error).__name__, stack=stack, **fields)


def flush_events() -> None:
    # Workers share one pipe, on which only small writes are atomic.
    while events := [_pending_events.popleft() for _ in range(min(len(_pending_events), _LINES_PER_WRITE))]:
        records = [
            {"time": datetime.fromtimestamp(timestamp, UTC), "level": level, "event": event, **fields}
            for timestamp, level, event, fields in events
        ]
        sys.stdout.buffer.write(_encoder.encode_lines(records))
        sys.stdout.buffer.flush()


class LibraryHandler(logging.Handler):
    """Forwards the `logging` records of libraries to the same stream."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and record.exc_info[1]:
            log_failure(record.name, record.exc_info[1])
        else:
            log_event(record.name, record.levelname.lower(), message=record.getMessage())
