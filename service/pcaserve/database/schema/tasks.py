"""The queue that jobs and webhook deliveries share."""

from sqlalchemy import JSON, Column, Double, Index, Integer, String, Table

from pcaserve.database.schema.base import Name, metadata

tasks = Table(
    "tasks",
    metadata,
    Column("id", String(64), primary_key=True),
    Column("queue", String(64), nullable=False),
    Column("state", String(16), nullable=False),
    Column("payload", JSON, nullable=False),
    Column("attempt", Integer, nullable=False),
    # The earliest start of a queued task, or the lease expiry of a running one.
    Column("due_at", Double, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("updated_at", Double, nullable=False),
    Column("progress", Double, nullable=False),
    Column("outcome", JSON),  # the result, or the last error
    Column("model", Name),  # of a job, to filter listings by
    Index("ix_tasks_due", "queue", "state", "due_at"),
)
