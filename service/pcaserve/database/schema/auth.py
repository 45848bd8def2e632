"""The table of stored API keys."""

from sqlalchemy import JSON, Column, Double, String, Table

from pcaserve.database.schema.base import Name, metadata

api_keys = Table(
    "api_keys",
    metadata,
    Column("name", Name, primary_key=True),
    # SHA-256, in hexadecimal. A key has 256 random bits, so it needs no salt and no slow hash function.
    Column("key_hash", String(64), nullable=False),
    Column("role", String(16), nullable=False),
    Column("models", JSON(none_as_null=True)),  # a list of globs, or null for all models
    Column("expires_at", Double),
    Column("created_at", Double, nullable=False),
    Column("created_by", Name, nullable=False),
)
