"""Copying of a whole database to another, between any two supported backends."""

from collections.abc import Iterator

from sqlalchemy import Connection, Table, delete, func, insert, select

from pcaserve.database.engine import Database
from pcaserve.database.migrate import is_schema_current, migrate_database, report_driver_errors
from pcaserve.database.schema import metadata
from pcaserve.database.schema.registry import blobs, generation
from pcaserve.errors import Conflict, Misconfigured


def copy_database(source: Database, target: Database) -> dict[str, int]:
    """Copy one snapshot of `source` to the empty `target` atomically, and return the row count of each table."""
    if source.sqlite_file and not source.sqlite_file.path.is_file():
        raise Misconfigured("database_unusable", f"There is no database {source.display_url}.")
    with report_driver_errors(source), source.read(with_timeout=False) as source_connection:
        if not is_schema_current(source_connection):
            hint = "If an older release wrote it, run `pcaserve serve` on it once to migrate it."
            raise Misconfigured("database_unusable", f"{source.display_url} holds no registry of this release. {hint}")
        migrate_database(target)
        with report_driver_errors(target), target.write(with_timeout=False) as target_connection:
            _require_empty_target(target_connection, target)
            row_counts = dict.fromkeys(sorted(metadata.tables), 0)
            for table in metadata.sorted_tables:
                for rows in _read_batches(source, source_connection, table):
                    target_connection.execute(insert(table), rows)
                    row_counts[table.name] += len(rows)
                if not target.is_sqlite:
                    _advance_sequence(target_connection, table)
            return row_counts


def _require_empty_target(connection: Connection, target: Database) -> None:
    # Deleting the migration's initial row also acquires the lock that every registry change needs.
    connection.execute(delete(generation))
    if any(connection.execute(select(1).select_from(table).limit(1)).first() for table in metadata.sorted_tables):
        raise Conflict("database_in_use", f"{target.display_url} already holds a registry. Copy to an empty database.")


def _read_batches(source: Database, connection: Connection, table: Table) -> Iterator[list[dict[str, object]]]:
    options = {"yield_per": 8 if table is blobs else 200}
    with report_driver_errors(source), connection.execute(select(table), execution_options=options) as result:
        for rows in result.partitions():
            yield [dict(zip(table.c.keys(), row, strict=True)) for row in rows]


def _advance_sequence(connection: Connection, table: Table) -> None:
    """Set the table's PostgreSQL sequence to its largest key, since inserting explicit keys does not advance it."""
    if (column := table.autoincrement_column) is not None:
        connection.execute(select(func.setval(func.pg_get_serial_sequence(table.name, column.name), func.max(column))))
