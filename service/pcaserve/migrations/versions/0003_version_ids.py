"""Give each version an identifier, and link idempotency keys to the versions that they created."""

import json
import uuid
from typing import Any

import sqlalchemy as sa
from alembic import op
from xxhash import xxh3_128_hexdigest

revision = "0003"
down_revision = "0002"

VersionIds = dict[tuple[str, int], str]


def upgrade() -> None:
    # Not a batch operation: recreating `versions` on SQLite would cascade to the blobs.
    op.add_column("versions", sa.Column("version_id", sa.String(32), nullable=False, server_default=""))
    with op.batch_alter_table("idempotency_keys") as batch:
        batch.add_column(sa.Column("version_id", sa.String(32)))
        batch.alter_column("reply", existing_type=sa.Text, nullable=True)
    connection = op.get_bind()
    version_ids = _assign_version_ids(connection)
    op.create_index("ix_versions_version_id", "versions", ["version_id"], unique=True)
    _update_idempotency_keys(connection, version_ids)
    _update_job_results(connection, version_ids)


def _assign_version_ids(connection: sa.Connection) -> VersionIds:
    """Derive each `version_id` from its row, so that a registry and its backup migrate to the same values."""
    rows = connection.execute(sa.text("SELECT model, version, created_at, scoring_digest FROM versions")).all()
    version_ids = {(row.model, row.version): xxh3_128_hexdigest(json.dumps(list(row)).encode()) for row in rows}
    statement = sa.text("UPDATE versions SET version_id = :version_id WHERE model = :model AND version = :version")
    for (model, version), version_id in version_ids.items():
        connection.execute(statement, {"model": model, "version": version, "version_id": version_id})
    return version_ids


def _update_idempotency_keys(connection: sa.Connection, version_ids: VersionIds) -> None:
    statement = sa.text("UPDATE idempotency_keys SET version_id = :version_id, reply = :reply WHERE key = :key")
    for key, response in connection.execute(sa.text("SELECT key, reply FROM idempotency_keys")).all():
        document = json.loads(response)
        if "version" in document:
            version_id = version_ids.get((document["model"], document["version"]))
            response = json.dumps(document | {"version_id": version_id}) if version_id else None
            connection.execute(statement, {"key": key, "version_id": version_id, "reply": response})


def _update_job_results(connection: sa.Connection, version_ids: VersionIds) -> None:
    tasks = sa.table("tasks", *map(sa.column, ("id", "queue", "state")), sa.column("outcome", sa.JSON))
    query = sa.select(tasks.c.id, tasks.c.outcome).filter_by(queue="jobs", state="succeeded")
    result: Any
    for job_id, result in connection.execute(query).all():
        version_id = version_ids.get((result["model"], result["version"]), uuid.uuid4().hex)
        connection.execute(sa.update(tasks).filter_by(id=job_id).values(outcome=result | {"version_id": version_id}))
