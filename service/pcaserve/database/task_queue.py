"""A durable task queue. Workers claim tasks by lease, and the attempt number is the fencing token."""

import time
import uuid
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import Connection, delete, insert, select, update

from pcaserve.database.engine import Database
from pcaserve.database.schema.tasks import tasks

TaskState = Literal["queued", "running", "succeeded", "failed", "cancelled"]
OPEN_STATES: tuple[TaskState, ...] = ("queued", "running")


class LeaseLostError(Exception):
    """The task was cancelled, or claimed by another worker."""


@dataclass(frozen=True)
class Lease:
    """A claim on a task. If it is no longer valid, each method raises, which rolls back the caller's transaction."""

    id: str
    attempt: int
    payload: Any
    created_at: float

    def renew_lease(self, connection: Connection, lease_seconds: float, progress: float) -> None:
        self._update_task(connection, due_at=time.time() + lease_seconds, progress=progress)

    def postpone_task(self, connection: Connection, delay_seconds: float, outcome: Any = None) -> None:
        self._update_task(connection, state="queued", due_at=time.time() + delay_seconds, outcome=outcome)

    def complete_task(self, connection: Connection, outcome: Any = None) -> None:
        self._update_task(connection, state="succeeded", outcome=outcome, progress=1)

    def fail_task(self, connection: Connection, outcome: Any) -> None:
        self._update_task(connection, state="failed", outcome=outcome)

    def update_payload(self, connection: Connection, **fields: Any) -> None:
        """Merge `fields` into the stored payload, for later attempts to read."""
        self._update_task(connection)  # locks the row
        payload = connection.execute(select(tasks.c.payload).filter_by(id=self.id)).scalar_one()
        self._update_task(connection, payload=payload | fields)

    def _update_task(self, connection: Connection, **values: Any) -> None:
        statement = update(tasks).filter_by(id=self.id, attempt=self.attempt, state="running")
        if not connection.execute(statement.values(updated_at=time.time(), **values)).rowcount:
            raise LeaseLostError


def enqueue_task(
    connection: Connection, queue: str, payload: Any, task_id: str | None = None, model: str | None = None
) -> str:
    """Add a task that is due immediately, and return its id."""
    task_id, now = task_id or uuid.uuid4().hex, time.time()
    row = {"id": task_id, "queue": queue, "model": model, "payload": payload}
    row |= dict.fromkeys(("due_at", "created_at", "updated_at"), now)
    connection.execute(insert(tasks).values(state="queued", attempt=0, progress=0, **row))
    return task_id


def claim_task(database: Database, queue: str, lease_seconds: float, in_order: bool = False) -> Lease | None:
    """Lease the oldest due task. With `in_order`, a task is never claimed before an older one has finished."""
    now = time.time()
    is_open, is_due = tasks.c.state.in_(OPEN_STATES), tasks.c.due_at <= now
    open_tasks = select(tasks.c.id, tasks.c.attempt, tasks.c.due_at).where(tasks.c.queue == queue, is_open)
    # Read first, so that polling an empty queue takes no write lock.
    with database.read() as connection:
        candidates = open_tasks if in_order else open_tasks.where(is_due)
        task = connection.execute(candidates.order_by(tasks.c.created_at).limit(1)).first()
    if task is None or task.due_at > now:
        return None
    with database.write() as connection:
        claimed_row = connection.execute(
            update(tasks)
            .where(tasks.c.id == task.id, tasks.c.attempt == task.attempt, is_open, is_due)
            .values(state="running", attempt=task.attempt + 1, due_at=time.time() + lease_seconds, updated_at=now)
            .returning(tasks.c.id, tasks.c.attempt, tasks.c.payload, tasks.c.created_at)
        ).first()
    return Lease(*claimed_row) if claimed_row else None


def cancel_task(connection: Connection, queue: str, task_id: str) -> bool:
    """Cancel a task, and return whether it was still open. Its worker's next use of the lease raises."""
    statement = update(tasks).filter_by(id=task_id, queue=queue).where(tasks.c.state.in_(OPEN_STATES))
    return bool(connection.execute(statement.values(state="cancelled", updated_at=time.time())).rowcount)


def delete_finished_tasks(connection: Connection, queue: str, min_age_seconds: float) -> None:
    """Delete the tasks that finished more than `min_age_seconds` ago."""
    is_expired = tasks.c.updated_at < time.time() - min_age_seconds
    connection.execute(delete(tasks).where(tasks.c.queue == queue, tasks.c.state.not_in(OPEN_STATES), is_expired))
