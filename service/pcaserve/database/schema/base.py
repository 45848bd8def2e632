"""The shared metadata object and column definitions."""

from typing import Any

from sqlalchemy import BigInteger, Column, ForeignKey, ForeignKeyConstraint, Integer, MetaData, Row, String
from sqlalchemy.schema import SchemaItem

metadata = MetaData()

type AnyRow = Row[*tuple[Any, ...]]

# Byte-order collation on both backends, so that pages have the same order.
Name = String(63).with_variant(String(63, collation="C"), "postgresql")
# SQLite auto-increments a primary key only if its type is exactly INTEGER.
Serial = BigInteger().with_variant(Integer(), "sqlite")


def build_model_column(**options: Any) -> Column[str]:
    """Return the `model` column of a table whose rows are deleted with their model."""
    return Column("model", Name, ForeignKey("models.model", ondelete="CASCADE"), nullable=False, **options)


def build_version_key() -> list[SchemaItem]:
    """Return the leading primary key columns of a table whose rows are deleted with their version."""
    constraint = ForeignKeyConstraint(["model", "version"], ["versions.model", "versions.version"], ondelete="CASCADE")
    return [Column("model", Name, primary_key=True), Column("version", Integer, primary_key=True), constraint]
