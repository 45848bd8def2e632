"""Choose where a request runs: inline on the event loop, or in the thread pool for small or for large requests.

Parsing is dispatched by the size of the body. Scoring is dispatched afterwards, by the row count and the merged
options. Costs are multiples of the inline limit, which is a few milliseconds.
"""

import math
import types
from collections.abc import Callable, Generator
from typing import Protocol

from pcaserve.api.concurrency import ThreadPool
from pcaserve.api.context import CONNECTION, RequestContext
from pcaserve.errors import Invalid, TooLarge, Unreadable, UnsupportedType
from pcaserve.memory_budget import memory_account
from pcaserve.model import Model
from pcaserve.operations.options import ScoreRequest
from pcaserve.operations.scoring import ANOMALY_SCORE, TRANSFORM, ScoringOperation
from pcaserve.registry import LoadedModel

# The errors that the monitor counts as rejected requests.
REJECTION_ERRORS = (Invalid, Unreadable, UnsupportedType, TooLarge)

_INLINE_BYTES, _INLINE_ROWS, _INLINE_MULTIPLICATIONS = 2**20, 2**12, 2e7
# A linear transform to few components costs little more than parsing its input, so its limits are higher.
_LINEAR_BYTES, _LINEAR_ROWS, _LINEAR_COMPONENTS = 5 * 2**20, 2**15, 128
_MIN_BYTES_PER_NUMBER = 4
ALWAYS_INLINE_BYTES = _MIN_BYTES_PER_NUMBER * _INLINE_ROWS  # `can_parse_inline` holds for any column count
_IMPUTATION_FACTOR, _KERNEL_EXPLANATION_FACTOR = 20, 50
_MIN_INTERLEAVED_REQUESTS, _MAX_INTERLEAVED_BYTES = 4, 2**14
_SMALL_POOL_BODY_BYTES, _SMALL_POOL_MEMORY_BYTES, _SMALL_POOL_COST = 2**20, 2**25, 50


class ScoringTask[T](Protocol):
    def parse_body(self) -> float:
        """Parse the body and estimate the cost of `build_response`. It has no side effects, and may be repeated."""

    def build_response(self) -> T: ...


class _MemoryLimitExceeded(BaseException):
    """The signal that aborts `_call_within_memory_limit`. It bypasses `except Exception`."""


async def dispatch_task[T](context: RequestContext, task: ScoringTask[T], max_inline_memory: float) -> T:
    """Run each step of `task` inline or in a thread pool, according to its cost, and return the response.

    Parsing starts inline unless `max_inline_memory` is 0, and restarts in a thread if it reserves more bytes than that.

    Concurrent small requests start together and yield between steps, so the event loop runs one step of all of them
    in succession. That keeps the step's code in the CPU's caches, and saves about 30% of a one-row request.
    """
    pools, connection = context.resources, context.scope.get(CONNECTION)
    is_concurrent = connection and len(connection.tasks) >= _MIN_INTERLEAVED_REQUESTS
    should_yield = is_concurrent and context.received_bytes <= _MAX_INTERLEAVED_BYTES
    if should_yield:
        await pools.batcher.wait_for_batch()
    cost = None
    if max_inline_memory == math.inf:
        cost = task.parse_body()
    elif max_inline_memory:
        cost = _call_within_memory_limit(context, task.parse_body, max_inline_memory)
    if cost is None:
        cost = await run_small_request(context, pools.small_scoring, task.parse_body)
    if cost is None:
        # One queue entry for both steps, or all queued requests would hold their parsed tables at once.
        return await pools.scoring.run_function(_parse_and_respond, task)
    if cost > 1:
        pool = pools.small_scoring if cost <= _SMALL_POOL_COST else pools.scoring
        return await pool.run_function(task.build_response)
    if not should_yield:
        return task.build_response()
    await _yield_to_event_loop()
    response = task.build_response()
    await _yield_to_event_loop()
    return response


async def run_small_request[T](context: RequestContext, pool: ThreadPool, function: Callable[[], T]) -> T | None:
    """Run `function` in a small-request pool. Return None if the body is large, or `function` reserves much memory.

    A few kilobytes of Parquet or gzip can hold millions of cells, so the body size alone is not enough. `function`
    must make its memory reservations before any side effect.
    """
    if context.received_bytes > _SMALL_POOL_BODY_BYTES:
        return None
    return await pool.run_function(_call_within_memory_limit, context, function, _SMALL_POOL_MEMORY_BYTES)


def can_parse_inline(context: RequestContext, column_count: int, is_linear_transform: bool) -> bool:
    """Return whether a body of JSON or raw numbers, with `column_count` per row, is small enough for the event loop."""
    max_bytes, max_rows = (_LINEAR_BYTES, _LINEAR_ROWS) if is_linear_transform else (_INLINE_BYTES, _INLINE_ROWS)
    max_bytes = min(max_bytes, _MIN_BYTES_PER_NUMBER * column_count * max_rows)
    return context.received_bytes <= max_bytes and b"content-encoding" not in context.headers


def is_small_linear_model(model: Model) -> bool:
    return model.projection.is_linear and len(model.score_columns) <= _LINEAR_COMPONENTS


def estimate_cost(
    loaded_model: LoadedModel, operation: ScoringOperation, request: ScoreRequest, row_count: int
) -> float:
    """Estimate the cost of scoring `row_count` rows, as a multiple of the inline limit."""
    model = loaded_model.model
    is_imputing = model.should_impute(request)
    if operation is TRANSFORM and not is_imputing and is_small_linear_model(model):
        return row_count * max(1 / _LINEAR_ROWS, _MIN_BYTES_PER_NUMBER * len(model.features) / _LINEAR_BYTES)
    # Scoring multiplies each row by every stored float64 about once.
    cost = row_count * max(1 / _INLINE_ROWS, loaded_model.stored_bytes / 8 / _INLINE_MULTIPLICATIONS)
    if operation is ANOMALY_SCORE and not model.projection.is_linear:
        return cost * _KERNEL_EXPLANATION_FACTOR
    return cost * _IMPUTATION_FACTOR if is_imputing else cost


def _call_within_memory_limit[T](context: RequestContext, function: Callable[[], T], max_bytes: float) -> T | None:
    """Return `function()`, or None as soon as the request's reservations would exceed `max_bytes`."""
    initial_bytes = context.reserved_bytes

    def reserve_memory_within_limit(size: int) -> None:
        if context.reserved_bytes + size > max_bytes:
            raise _MemoryLimitExceeded
        context.reserve_memory(size)

    try:
        with memory_account.set(reserve_memory_within_limit):
            return function()
    except _MemoryLimitExceeded:
        context.resources.budget.shrink_reservation(context, initial_bytes)
        return None


def _parse_and_respond[T](task: ScoringTask[T]) -> T:
    task.parse_body()
    return task.build_response()


@types.coroutine
def _yield_to_event_loop() -> Generator[None]:
    """Suspend for one event loop iteration, like `asyncio.sleep(0)` but without its extra frame."""
    yield
