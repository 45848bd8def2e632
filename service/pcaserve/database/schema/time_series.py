"""The tables of stored observations and per-series state. Timestamps are microseconds, and `*_at` is epoch seconds."""

from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Integer, LargeBinary, String, Table, Text
from sqlalchemy.schema import ForeignKey, ForeignKeyConstraint, Index

from pcaserve.database.schema.base import Name, Serial, build_model_column, metadata

_SeriesName = String(255).with_variant(String(255, collation="C"), "postgresql")

# One row per model that has had observations. Every writer of the model's series and chunks locks it.
observation_streams = Table(
    "observation_streams",
    metadata,
    build_model_column(primary_key=True),
    Column("version", Integer, nullable=False),  # that scored the last rows
    Column("interval_seconds", Double, nullable=False),
    Column("feature_lists", JSON, nullable=False),  # the distinct feature lists of the versions that scored rows
    Column("row_count", BigInteger, nullable=False),  # in observation_chunks
)

series = Table(
    "series",
    metadata,
    Column("model", Name, ForeignKey("observation_streams.model", ondelete="CASCADE"), primary_key=True),
    Column("series", _SeriesName, primary_key=True),  # "" for a model without series_column
    Column("version_id", Text, nullable=False),  # of the version that the two states belong to
    Column("last_timestamp", BigInteger, nullable=False),
    Column("received_at", Double, nullable=False),
    Column("row_count", BigInteger, nullable=False),
    Column("reset_count", Integer, nullable=False),
    Column("reset_timestamp", BigInteger),  # last_timestamp at the last reset
    Column("score", Double),
    Column("top_feature", Text),
    Column("state", String(16), nullable=False),
    Column("is_stale", Boolean, nullable=False),
    Column("alert_state", Text, nullable=False),  # JSON
    Column("detector_state", LargeBinary, nullable=False),  # little-endian float64
    Index("ix_series_received", "model", "is_stale", "received_at"),
)

# Consecutive observations of one series from one request.
observation_chunks = Table(
    "observation_chunks",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("model", Name, nullable=False),
    Column("series", _SeriesName, nullable=False),
    Column("start_timestamp", BigInteger, nullable=False),
    Column("end_timestamp", BigInteger, nullable=False),
    Column("row_count", Integer, nullable=False),
    Column("stored_at", Double, nullable=False),
    Column("version", Integer, nullable=False),
    Column("feature_list_index", Integer, nullable=False),
    Column("reset_count", Integer, nullable=False),
    Column("records", LargeBinary, nullable=False),
    ForeignKeyConstraint(["model", "series"], ["series.model", "series.series"], ondelete="CASCADE"),
    Index("ix_observation_chunks_time", "model", "series", "end_timestamp", "start_timestamp"),
    Index("ix_observation_chunks_age", "model", "id"),
)

# One row per model whose source is enabled.
prometheus_sources = Table(
    "prometheus_sources",
    metadata,
    build_model_column(primary_key=True),
    Column("due_at", Double, nullable=False, index=True),  # the next poll, or the end of a lease
    Column("polled_until", BigInteger, nullable=False),
    Column("last_error", Text),
)
