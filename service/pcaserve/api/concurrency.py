"""Admission control for one worker process: a memory budget and bounded thread pools. Overload gives a 503."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any, Protocol

from pcaserve.api.allocator import trim_heap
from pcaserve.cancellation import RequestCancelled, cancellation_event
from pcaserve.errors import TooLarge, Unavailable
from pcaserve.memory_budget import describe_address_space_limit, get_address_space_limit, get_address_space_usage

_TRIM_THRESHOLD_BYTES = 2**27
# Long enough for the previous batch to finish its steps, so that its clients' next requests join this one.
_BATCHING_ITERATIONS = 4

# The current request's `RequestContext.wait_for_disconnect`.
disconnect_waiter: ContextVar[Callable[[], Awaitable[bool]] | None] = ContextVar("disconnect_waiter", default=None)


class ReservationOwner(Protocol):
    reserved_bytes: int


class MemoryBudget:
    """Accounts for the memory of all requests in flight: bodies, tables, intermediate arrays and responses."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._address_space_limit = get_address_space_limit()
        self._reserved_bytes = 0
        self._lock = threading.Lock()

    def check_capacity(self, owner: ReservationOwner, size: int) -> None:
        """Raise `TooLarge` if `size` more bytes for `owner` exceed the budget, or `Unavailable` if they are in use."""
        required_bytes = owner.reserved_bytes + size
        if required_bytes > self._max_bytes:
            raise TooLarge(
                "too_much_memory",
                f"The request needs at least {required_bytes:,} bytes of memory, and the limit is "
                f"{self._max_bytes:,} (PCASERVE_MAX_BYTES_IN_FLIGHT).",
                hint="Send fewer rows or columns, or raise the limit.",
            )
        if self._reserved_bytes + size > self._max_bytes:
            raise Unavailable(
                "busy",
                f"The request needs {size:,} more bytes of memory, but {self._reserved_bytes:,} of the limit of "
                f"{self._max_bytes:,} (PCASERVE_MAX_BYTES_IN_FLIGHT) are reserved.",
                hint="Retry later.",
            )
        # Native libraries abort the process when an allocation fails, so the limit is checked beforehand.
        if self._address_space_limit and get_address_space_usage() + size > self._address_space_limit:
            message = f"The request needs {size:,} more bytes of memory. {describe_address_space_limit()}"
            if self._reserved_bytes > owner.reserved_bytes and required_bytes < self._address_space_limit:
                raise Unavailable("busy", message)
            raise TooLarge("too_much_memory", message)

    def reserve_memory(self, owner: ReservationOwner, size: int) -> None:
        with self._lock:
            try:
                self.check_capacity(owner, size)
            except Unavailable:
                # Released under the same lock, or two growing requests could each be rejected because of the other.
                self._resize_reservation(owner, 0)
                raise
            self._resize_reservation(owner, owner.reserved_bytes + size)

    def shrink_reservation(self, owner: ReservationOwner, max_size: int) -> None:
        with self._lock:
            self._resize_reservation(owner, min(owner.reserved_bytes, max_size))

    def _resize_reservation(self, owner: ReservationOwner, size: int) -> None:
        if owner.reserved_bytes - size >= _TRIM_THRESHOLD_BYTES:
            # Delayed until the request has freed its buffers, and kept off the event loop.
            threading.Timer(0.05, trim_heap).start()
        self._reserved_bytes += size - owner.reserved_bytes
        owner.reserved_bytes = size


class ThreadPool:
    """Threads and a bounded queue for one class of work, so that it cannot delay the other classes."""

    def __init__(self, name: str, thread_count: int, max_queued: int) -> None:
        self._name = name
        self._executor = ThreadPoolExecutor(thread_count, name)
        self._max_pending = thread_count + max_queued
        self._pending_count = 0

    async def run_function[T](self, function: Callable[..., T], *arguments: Any) -> T:
        """Return `function(*arguments)`, computed in a thread.

        If the client disconnects, a queued call is dropped, and a running one stops at its next `raise_if_cancelled`.
        """
        if self._pending_count >= self._max_pending:
            message = f"The {self._name} queue is at its limit of {self._max_pending:,} requests."
            raise Unavailable("busy", message, hint="Retry later.")
        # The copied context carries the request's memory account.
        context, cancel_event = copy_context(), threading.Event()
        context.run(cancellation_event.set, cancel_event)
        # The executor's queue keeps cancelled entries, so they refer to the request body only through this list.
        queued_call = [partial(context.run, function, *arguments)]
        future = self._executor.submit(lambda: queued_call.pop()())
        disconnect_task = asyncio.create_task(_cancel_on_disconnect(future, cancel_event))
        self._pending_count += 1
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            if cancel_event.is_set() and future.cancelled():
                queued_call.clear()
                raise RequestCancelled from None
            cancel_event.set()
            raise
        finally:
            self._pending_count -= 1
            disconnect_task.cancel()
            # An error refers to this frame and `future` to the error, a cycle that would retain the request's arrays.
            del future, disconnect_task


async def _cancel_on_disconnect(future: Future[Any], cancel_event: threading.Event) -> None:
    if (wait_for_disconnect := disconnect_waiter.get()) and await wait_for_disconnect():
        cancel_event.set()
        future.cancel()


class RequestBatcher:
    """Suspends requests for a few iterations of the event loop, and then resumes them together."""

    def __init__(self) -> None:
        self._waiters: list[asyncio.Future[None]] = []

    def wait_for_batch(self) -> asyncio.Future[None]:
        loop = asyncio.get_running_loop()
        if not self._waiters:
            loop.call_soon(self._release_batch, _BATCHING_ITERATIONS)
        self._waiters.append(waiter := loop.create_future())
        return waiter

    def _release_batch(self, remaining_iterations: int) -> None:
        if remaining_iterations:
            asyncio.get_running_loop().call_soon(self._release_batch, remaining_iterations - 1)
            return
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if not waiter.cancelled():
                waiter.set_result(None)


class WorkerResources:
    def __init__(self, max_bytes_in_flight: int) -> None:
        self.budget = MemoryBudget(max_bytes_in_flight)
        self.batcher = RequestBatcher()
        self.fitting = ThreadPool("fitting", thread_count=2, max_queued=254)
        self.scoring = ThreadPool("scoring", thread_count=2, max_queued=1_022)
        # Small requests have their own threads, so that they never queue behind large ones.
        self.small_fitting = ThreadPool("small fitting", thread_count=2, max_queued=254)
        self.small_scoring = ThreadPool("small scoring", thread_count=2, max_queued=1_022)
        self.loading = ThreadPool("model loading", thread_count=4, max_queued=1_020)
