"""The tables of the monitor, its alerts and their notifications. `key` gives a stored column its Python name."""

from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Integer, String, Table, Text, false, true
from sqlalchemy.schema import ForeignKey, Index

from pcaserve.database.schema.base import AnyRow, Name, Serial, build_model_column, build_version_key, metadata

model_states = Table(
    "model_watches",
    metadata,
    build_model_column(primary_key=True),
    Column("rules", Text),  # JSON; null for the defaults
    Column("totals", Text, nullable=False),  # JSON: the statistics of all of the model's traffic
    Column("heard_at", Double, nullable=False, key="last_row_at"),  # or when `no_data` was enabled
    Column("due_at", Double, index=True),  # when the rules must be evaluated, even without traffic
    Column("max_score", Double, nullable=False, server_default="0"),  # the recent maximum
    Column("max_score_at", Double, nullable=False, server_default="0"),
)

version_states = Table(
    "version_watches",
    metadata,
    *build_version_key(),
    Column("state", Text, nullable=False),  # JSON: each rule's window, and the open periods
    Column("seen_event", BigInteger, nullable=False, key="last_event_id"),  # the last history entry processed
    Column("due_at", Double, index=True),
)

periods = Table(
    "periods",
    metadata,
    *build_version_key(),
    Column("step", Integer, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    Column("tally", Text, nullable=False, key="statistics"),  # JSON
    Index("ix_periods_age", "step", "start"),
)

# No foreign key, because an alert is retained after its version or model is deleted.
alerts = Table(
    "alerts",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("model", Name, nullable=False),
    Column("version", Integer, nullable=False),
    Column("rule", String(32), nullable=False),
    Column("started_at", Double, nullable=False),
    Column("resolved_at", Double, index=True),
    Column("reason", String(32)),
    Column("value", Double, nullable=False),
    Column("threshold", Double, nullable=False),
    Column("blamed", JSON, nullable=False, key="contributions"),  # pairs of a name and its share
    Column("series", String(255), nullable=False, server_default=""),  # not null, so that the unique index applies
    Column("is_series_alert", Boolean, nullable=False, server_default=false()),  # true for an unnamed series too
    Column("updated_at", Double),  # by the server's clock; `started_at` and `resolved_at` may be event times
    Column("peak_score", Double),
    Column("acknowledged_at", Double),
    Column("acknowledged_by", String(63)),
    Column("acknowledgement_comment", Text),
    Column("silenced", Boolean, nullable=False, server_default=false()),
    Column("is_published", Boolean, nullable=False, server_default=true()),  # whether `alert.firing` was enqueued
    Column("published_score", Double),  # the peak score and the leading feature in the last event
    Column("published_feature", JSON),
    Column("pending_since", Double, index=True),  # the time of the last event, until a group message covers it
    Column("last_point_at", Double),
    Index("ix_alerts_model", "model", "id"),
)
type AlertRow = AnyRow
IS_FIRING = alerts.c.resolved_at.is_(None)
Index(
    "ix_alerts_firing", alerts.c.model, alerts.c.rule, alerts.c.series, alerts.c.version, alerts.c.is_series_alert,
    unique=True, sqlite_where=IS_FIRING, postgresql_where=IS_FIRING,
)  # fmt: skip

# Points contain values from scored rows, so they are deleted with the model.
alert_points = Table(
    "alert_points",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("alert_id", BigInteger, ForeignKey("alerts.id", ondelete="CASCADE"), nullable=False, index=True),
    build_model_column(index=True),
    Column("timestamp", Double, nullable=False),
    Column("measurement", Text, nullable=False),  # JSON
)

silences = Table(
    "silences",
    metadata,
    Column("id", Serial, primary_key=True),
    build_model_column(),
    Column("series", String(255)),
    Column("rule", String(32)),
    Column("starts_at", Double, nullable=False),
    Column("ends_at", Double, nullable=False),
    Column("comment", Text),
    Column("created_at", Double, nullable=False),
    Column("created_by", String(63)),
    Index("ix_silences_model", "model", "ends_at"),
)

# The messages sent for the alerts of one model and rule.
alert_groups = Table(
    "alert_groups",
    metadata,
    Column("model", Name, primary_key=True),
    Column("rule", String(32), primary_key=True),
    Column("incident_key", String(32)),  # null unless the last message reported firing alerts
    Column("opened_at", JSON, nullable=False),  # when the last few incidents were opened
    Column("sent_at", Double, nullable=False),
)
