"""The registry's tables."""

from sqlalchemy import (
    BigInteger,
    Column,
    Double,
    ForeignKeyConstraint,
    Index,
    Integer,
    LargeBinary,
    String,
    Table,
    Text,
)

from pcaserve.database.schema.base import Name, Serial, build_model_column, build_version_key, metadata

# A single row that every registry change increments first. It serializes the changes, and each process polls it.
generation = Table(
    "generation",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("value", BigInteger, nullable=False),
)

# Retained after a model is deleted, so that its version numbers are not assigned again.
names = Table(
    "names",
    metadata,
    Column("model", Name, primary_key=True),
    Column("last_version", Integer, nullable=False),
    Column("generation", BigInteger, nullable=False, index=True),
)

models = Table(
    "models", metadata, Column("model", Name, primary_key=True), Column("created_at", Double, nullable=False)
)

versions = Table(
    "versions",
    metadata,
    build_model_column(primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("parent", Integer),
    Column("created_at", Double, nullable=False),
    Column("summary", Text, nullable=False),  # JSON: the part of the document that listings show
    Column("document", Text, nullable=False),  # JSON
    Column("scoring_digest", String(32), nullable=False),
    Column("training_digest", String(32), nullable=False),
    # Random, because a version number is assigned again after a backup is restored.
    Column("version_id", String(32), nullable=False, server_default="", index=True, unique=True),
)

# Split into chunks, because both backends limit a value to 1 GB.
blobs = Table(
    "blobs",
    metadata,
    *build_version_key(),
    Column("part", String(16), primary_key=True),
    Column("piece", Integer, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

# The versions whose training blob is a delta. See `registry/blobs.py`.
training_deltas = Table(
    "training_deltas",
    metadata,
    *build_version_key(),
    Column("base_version", Integer, nullable=False),
    Column("sequence_number", Integer, nullable=False),
)

aliases = Table(
    "aliases",
    metadata,
    Column("model", Name, primary_key=True),
    Column("alias", Name, primary_key=True),
    Column("version", Integer, nullable=False),
    ForeignKeyConstraint(["model", "version"], ["versions.model", "versions.version"]),
)

# A separate table, because a row of `versions` is immutable.
component_names = Table(
    "component_names",
    metadata,
    *build_version_key(),
    Column("names", Text, nullable=False),  # JSON
)

history = Table(
    "history",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("model", Name, nullable=False),
    Column("at", Double, nullable=False),
    Column("event", String(16), nullable=False),
    Column("version", Integer),
    Column("alias", Name),
    Column("previous_version", Integer),
    Column("actor", String(63)),
    Index("ix_history_model", "model", "id"),
)

idempotency_keys = Table(
    "idempotency_keys",
    metadata,
    Column("key", String(255), primary_key=True),
    Column("fingerprint", String(32), nullable=False),
    Column("created_at", Double, nullable=False, index=True),
    Column("reply", Text),  # JSON; null once the version has been deleted
    Column("version_id", String(32)),  # of the version that the request created
)
