"""Create the registry and the task queue."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

NAME = sa.String(63).with_variant(sa.String(63, collation="C"), "postgresql")
VERSION = ["model", "version"], ["versions.model", "versions.version"]


def upgrade() -> None:
    generation = op.create_table(
        "generation",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("value", sa.BigInteger, nullable=False),
    )
    op.bulk_insert(generation, [{"id": 1, "value": 0}])
    op.create_table(
        "names",
        sa.Column("model", NAME, primary_key=True),
        sa.Column("last_version", sa.Integer, nullable=False),
        sa.Column("generation", sa.BigInteger, nullable=False, index=True),
    )
    op.create_table(
        "models", sa.Column("model", NAME, primary_key=True), sa.Column("created_at", sa.Double, nullable=False)
    )
    op.create_table(
        "versions",
        sa.Column("model", NAME, sa.ForeignKey("models.model", ondelete="CASCADE"), primary_key=True),
        sa.Column("version", sa.Integer, primary_key=True),
        sa.Column("parent", sa.Integer),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("summary", sa.Text, nullable=False),
        sa.Column("document", sa.Text, nullable=False),
        sa.Column("scoring_digest", sa.String(32), nullable=False),
        sa.Column("training_digest", sa.String(32), nullable=False),
    )
    op.create_table(
        "blobs",
        sa.Column("model", NAME, primary_key=True),
        sa.Column("version", sa.Integer, primary_key=True),
        sa.Column("part", sa.String(16), primary_key=True),
        sa.Column("piece", sa.Integer, primary_key=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.ForeignKeyConstraint(*VERSION, ondelete="CASCADE"),
    )
    if op.get_bind().dialect.name == "postgresql":
        # Floating-point arrays hardly compress, and compression takes longer than writing them.
        op.execute("ALTER TABLE blobs ALTER COLUMN data SET STORAGE EXTERNAL")
    op.create_table(
        "aliases",
        sa.Column("model", NAME, primary_key=True),
        sa.Column("alias", NAME, primary_key=True),
        sa.Column("version", sa.Integer, nullable=False),
        sa.ForeignKeyConstraint(*VERSION),
    )
    op.create_table(
        "history",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("model", NAME, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("event", sa.String(16), nullable=False),
        sa.Column("version", sa.Integer),
        sa.Column("alias", NAME),
        sa.Column("previous_version", sa.Integer),
        sa.Index("ix_history_model", "model", "id"),
    )
    op.create_table(
        "idempotency_keys",
        sa.Column("key", sa.String(255), primary_key=True),
        sa.Column("fingerprint", sa.String(32), nullable=False),
        sa.Column("created_at", sa.Double, nullable=False, index=True),
        sa.Column("reply", sa.Text, nullable=False),
    )
    op.create_table(
        "tasks",
        sa.Column("id", sa.String(64), primary_key=True),
        sa.Column("queue", sa.String(64), nullable=False),
        sa.Column("state", sa.String(16), nullable=False),
        sa.Column("payload", sa.JSON, nullable=False),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("due_at", sa.Double, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("updated_at", sa.Double, nullable=False),
        sa.Column("progress", sa.Double, nullable=False),
        sa.Column("outcome", sa.JSON),
        sa.Index("ix_tasks_due", "queue", "state", "due_at"),
    )
