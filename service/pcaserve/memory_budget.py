"""Memory reservations against the current request's budget, and the process's address-space limit."""

import mmap
import sys
from collections.abc import Callable, Generator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
lazy import resource  # absent on Windows

# Reservations up to this size are ignored, so that small requests skip the accounting.
MIN_RESERVATION_BYTES = 2**16

# Reserves memory for the current request. A negative size releases it.
memory_account: ContextVar[Callable[[int], None] | None] = ContextVar("memory_account", default=None)


def reserve_memory(size: int) -> None:
    """Reserve `size` bytes until the request ends. Call it before allocating them.

    Raise `TooLarge` or `Unavailable` if the budget is exceeded. Do nothing outside a request.
    """
    if size > MIN_RESERVATION_BYTES and (account := memory_account.get()):
        account(size)


@contextmanager
def reserve_memory_temporarily(size: int) -> Generator[None]:
    """Reserve `size` bytes until the `with` block ends."""
    reserve_memory(size)
    yield
    if account := memory_account.get():
        account(-size)


def get_address_space_limit() -> int | None:
    """Return the soft `RLIMIT_AS` in bytes, or None if it is unlimited or the platform is not Linux."""
    if sys.platform != "linux":
        return None
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    return None if limit == resource.RLIM_INFINITY else limit


def get_address_space_usage() -> int:
    """Return the virtual memory size of this process in bytes. Linux only."""
    return int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE


def describe_address_space_limit() -> str:
    """Return a sentence for an error message that names `RLIMIT_AS` and its value, or "" if it is unlimited."""
    if (limit := get_address_space_limit()) is None:
        return ""
    return (
        f"The server has an address-space limit of {limit:,} bytes (RLIMIT_AS, `ulimit -v`), which also counts "
        "virtual memory that libraries reserve and never use. Raise it, or use a cgroup memory limit instead."
    )
