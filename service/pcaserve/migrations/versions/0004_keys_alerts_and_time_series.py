"""Add stored keys, actors, component names, training deltas, the alert workflow and time series."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

NAME = sa.String(63).with_variant(sa.String(63, collation="C"), "postgresql")
SERIES_NAME = sa.String(255).with_variant(sa.String(255, collation="C"), "postgresql")
SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
VERSION = ["model", "version"], ["versions.model", "versions.version"]
IS_FIRING = sa.text("resolved_at IS NULL")


def upgrade() -> None:
    _extend_registry()
    _extend_alerts()
    _create_time_series_tables()


def _extend_registry() -> None:
    op.create_table(
        "api_keys",
        sa.Column("name", NAME, primary_key=True),
        sa.Column("key_hash", sa.String(64), nullable=False),
        sa.Column("role", sa.String(16), nullable=False),
        sa.Column("models", sa.JSON(none_as_null=True)),
        sa.Column("expires_at", sa.Double),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("created_by", NAME, nullable=False),
    )
    op.create_table(
        "training_deltas",
        sa.Column("model", NAME, primary_key=True),
        sa.Column("version", sa.Integer, primary_key=True),
        sa.Column("base_version", sa.Integer, nullable=False),
        sa.Column("sequence_number", sa.Integer, nullable=False),
        sa.ForeignKeyConstraint(*VERSION, ondelete="CASCADE"),
    )
    op.add_column("history", sa.Column("actor", sa.String(63)))
    op.create_table(
        "component_names",
        sa.Column("model", NAME, primary_key=True),
        sa.Column("version", sa.Integer, primary_key=True),
        sa.Column("names", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(*VERSION, ondelete="CASCADE"),
    )
    op.add_column("tasks", sa.Column("model", NAME))
    connection = op.get_bind()
    tasks = sa.table("tasks", *map(sa.column, ("id", "queue", "model")), sa.column("payload", sa.JSON))
    for job_id, payload in connection.execute(sa.select(tasks.c.id, tasks.c.payload).filter_by(queue="jobs")).all():
        connection.execute(sa.update(tasks).filter_by(id=job_id).values(model=payload["model"]))


def _extend_alerts() -> None:
    for name in ("max_score", "max_score_at"):
        op.add_column("model_watches", sa.Column(name, sa.Double, nullable=False, server_default="0"))
    for column in (
        sa.Column("series", sa.String(255), nullable=False, server_default=""),
        sa.Column("is_series_alert", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Column("updated_at", sa.Double),
        sa.Column("peak_score", sa.Double),
        sa.Column("acknowledged_at", sa.Double),
        sa.Column("acknowledged_by", sa.String(63)),
        sa.Column("acknowledgement_comment", sa.Text),
        sa.Column("silenced", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Column("is_published", sa.Boolean, nullable=False, server_default=sa.true()),
        sa.Column("published_score", sa.Double),
        sa.Column("published_feature", sa.JSON),
        sa.Column("pending_since", sa.Double, index=True),
        sa.Column("last_point_at", sa.Double),
    ):
        op.add_column("alerts", column)
    op.drop_index("ix_alerts_firing", "alerts")
    columns = ["model", "rule", "series", "version", "is_series_alert"]
    op.create_index(
        "ix_alerts_firing", "alerts", columns, unique=True, sqlite_where=IS_FIRING, postgresql_where=IS_FIRING
    )
    op.create_table(
        "alert_points",
        sa.Column("id", SERIAL, primary_key=True),
        sa.Column(
            "alert_id", sa.BigInteger, sa.ForeignKey("alerts.id", ondelete="CASCADE"), nullable=False, index=True
        ),
        sa.Column("model", NAME, sa.ForeignKey("models.model", ondelete="CASCADE"), nullable=False, index=True),
        sa.Column("timestamp", sa.Double, nullable=False),
        sa.Column("measurement", sa.Text, nullable=False),
    )
    op.create_table(
        "silences",
        sa.Column("id", SERIAL, primary_key=True),
        sa.Column("model", NAME, sa.ForeignKey("models.model", ondelete="CASCADE"), nullable=False),
        sa.Column("series", sa.String(255)),
        sa.Column("rule", sa.String(32)),
        sa.Column("starts_at", sa.Double, nullable=False),
        sa.Column("ends_at", sa.Double, nullable=False),
        sa.Column("comment", sa.Text),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("created_by", sa.String(63)),
        sa.Index("ix_silences_model", "model", "ends_at"),
    )
    op.create_table(
        "alert_groups",
        sa.Column("model", NAME, primary_key=True),
        sa.Column("rule", sa.String(32), primary_key=True),
        sa.Column("incident_key", sa.String(32)),
        sa.Column("opened_at", sa.JSON, nullable=False),
        sa.Column("sent_at", sa.Double, nullable=False),
    )


def _create_time_series_tables() -> None:
    op.create_table(
        "observation_streams",
        sa.Column("model", NAME, sa.ForeignKey("models.model", ondelete="CASCADE"), primary_key=True),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("interval_seconds", sa.Double, nullable=False),
        sa.Column("feature_lists", sa.JSON, nullable=False),
        sa.Column("row_count", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "series",
        sa.Column("model", NAME, sa.ForeignKey("observation_streams.model", ondelete="CASCADE"), primary_key=True),
        sa.Column("series", SERIES_NAME, primary_key=True),
        sa.Column("version_id", sa.Text, nullable=False),
        sa.Column("last_timestamp", sa.BigInteger, nullable=False),
        sa.Column("received_at", sa.Double, nullable=False),
        sa.Column("row_count", sa.BigInteger, nullable=False),
        sa.Column("reset_count", sa.Integer, nullable=False),
        sa.Column("reset_timestamp", sa.BigInteger),
        sa.Column("score", sa.Double),
        sa.Column("top_feature", sa.Text),
        sa.Column("state", sa.String(16), nullable=False),
        sa.Column("is_stale", sa.Boolean, nullable=False),
        sa.Column("alert_state", sa.Text, nullable=False),
        sa.Column("detector_state", sa.LargeBinary, nullable=False),
        sa.Index("ix_series_received", "model", "is_stale", "received_at"),
    )
    op.create_table(
        "observation_chunks",
        sa.Column("id", SERIAL, primary_key=True),
        sa.Column("model", NAME, nullable=False),
        sa.Column("series", SERIES_NAME, nullable=False),
        sa.Column("start_timestamp", sa.BigInteger, nullable=False),
        sa.Column("end_timestamp", sa.BigInteger, nullable=False),
        sa.Column("row_count", sa.Integer, nullable=False),
        sa.Column("stored_at", sa.Double, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("feature_list_index", sa.Integer, nullable=False),
        sa.Column("reset_count", sa.Integer, nullable=False),
        sa.Column("records", sa.LargeBinary, nullable=False),
        sa.ForeignKeyConstraint(["model", "series"], ["series.model", "series.series"], ondelete="CASCADE"),
        sa.Index("ix_observation_chunks_time", "model", "series", "end_timestamp", "start_timestamp"),
        sa.Index("ix_observation_chunks_age", "model", "id"),
    )
    op.create_table(
        "prometheus_sources",
        sa.Column("model", NAME, sa.ForeignKey("models.model", ondelete="CASCADE"), primary_key=True),
        sa.Column("due_at", sa.Double, nullable=False, index=True),
        sa.Column("polled_until", sa.BigInteger, nullable=False),
        sa.Column("last_error", sa.Text),
    )
    if op.get_bind().dialect.name == "postgresql":
        # Floating-point arrays hardly compress, and the attempt takes longer than writing them.
        op.execute("ALTER TABLE series ALTER detector_state SET STORAGE EXTERNAL")
        op.execute("ALTER TABLE observation_chunks ALTER records SET STORAGE EXTERNAL")
