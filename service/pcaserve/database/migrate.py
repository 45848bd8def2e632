"""Migration of a database to this release's schema."""

import sqlite3
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection, exc, inspect, text
lazy from alembic import command
lazy from alembic.config import Config

from pcaserve.database.engine import Database
from pcaserve.errors import Damaged, Misconfigured, StorageFull, Unavailable

MIGRATIONS_DIRECTORY = Path(__file__).parent.parent / "migrations"
VERSION_TABLE = "pcaserve_revision"
_ADVISORY_LOCK_KEY = 0x706361
# SQLite files at these revisions were created world-readable, and without `secure_delete`.
_UNSECURED_REVISIONS = ("0001", "0002")


def migrate_database(database: Database) -> None:
    """Apply pending migrations in one transaction. If replicas start together, one migrates and the others wait."""
    with report_driver_errors(database):
        with database.read(with_timeout=False) as connection:
            needs_upgrade = not is_schema_current(connection)
        if database.sqlite_file:
            database.sqlite_file.enable_wal()
        if not needs_upgrade:
            return
        with database.write(with_timeout=False) as connection:
            if not database.is_sqlite:
                connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _ADVISORY_LOCK_KEY})
            previous_revision = _read_revision(connection)
            if not is_schema_current(connection):
                _upgrade_schema(connection)
        if database.sqlite_file and previous_revision in _UNSECURED_REVISIONS:
            database.sqlite_file.secure_existing_file()


@contextmanager
def report_driver_errors(database: Database) -> Generator[None]:
    """Re-raise database errors with the URL and the driver's message, which only an operator may see."""
    try:
        yield
    except (Unavailable, StorageFull, Damaged, exc.DatabaseError, sqlite3.DatabaseError) as error:
        cause = getattr(error, "orig", None) or getattr(error.__cause__, "orig", error)
        raise Misconfigured("database_unusable", f"Cannot use the database {database.display_url}: {cause}") from None


def is_schema_current(connection: Connection) -> bool:
    """Return whether no migration is pending. Raise `database_too_new` for an unknown revision."""
    revision = _read_revision(connection)
    known_revisions = sorted(path.name.partition("_")[0] for path in MIGRATIONS_DIRECTORY.glob("versions/[0-9]*.py"))
    if revision is not None and revision not in known_revisions:
        raise Misconfigured(
            "database_too_new",
            f"The database has revision {revision}, from a newer release of pcaserve; this release supports up to "
            f"{known_revisions[-1]}. Upgrade pcaserve, or restore a backup made before the upgrade.",
        )
    return revision == known_revisions[-1]


def _read_revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    revision: str | None = connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}"))
    return revision


def _upgrade_schema(connection: Connection) -> None:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS_DIRECTORY).replace("%", "%%"))
    command.upgrade(config, "head")
