"""Create the monitor's tables: rules, windows, periods and alerts."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

NAME = sa.String(63).with_variant(sa.String(63, collation="C"), "postgresql")
VERSION = ["model", "version"], ["versions.model", "versions.version"]
IS_FIRING = sa.text("resolved_at IS NULL")


def upgrade() -> None:
    op.create_table(
        "model_watches",
        sa.Column("model", NAME, sa.ForeignKey("models.model", ondelete="CASCADE"), primary_key=True),
        sa.Column("rules", sa.Text),
        sa.Column("totals", sa.Text, nullable=False),
        sa.Column("heard_at", sa.Double, nullable=False),
        sa.Column("due_at", sa.Double, index=True),
    )
    op.create_table(
        "version_watches",
        sa.Column("model", NAME, primary_key=True),
        sa.Column("version", sa.Integer, primary_key=True),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("seen_event", sa.BigInteger, nullable=False),
        sa.Column("due_at", sa.Double, index=True),
        sa.ForeignKeyConstraint(*VERSION, ondelete="CASCADE"),
    )
    op.create_table(
        "periods",
        sa.Column("model", NAME, primary_key=True),
        sa.Column("version", sa.Integer, primary_key=True),
        sa.Column("step", sa.Integer, primary_key=True),
        sa.Column("start", sa.BigInteger, primary_key=True),
        sa.Column("tally", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(*VERSION, ondelete="CASCADE"),
        sa.Index("ix_periods_age", "step", "start"),
    )
    op.create_table(
        "alerts",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("model", NAME, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("rule", sa.String(32), nullable=False),
        sa.Column("started_at", sa.Double, nullable=False),
        sa.Column("resolved_at", sa.Double, index=True),
        sa.Column("reason", sa.String(32)),
        sa.Column("value", sa.Double, nullable=False),
        sa.Column("threshold", sa.Double, nullable=False),
        sa.Column("blamed", sa.JSON, nullable=False),
        sa.Index("ix_alerts_model", "model", "id"),
        sa.Index(
            "ix_alerts_firing",
            "model",
            "version",
            "rule",
            unique=True,
            sqlite_where=IS_FIRING,
            postgresql_where=IS_FIRING,
        ),
    )
