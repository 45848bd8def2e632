"""Transactions on SQLite or PostgreSQL, with driver errors translated to `PcaserveError`."""

import threading
import time
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Engine, exc, make_url

from pcaserve.database.sqlite import SqliteFile, create_sqlite_engine
from pcaserve.errors import Damaged, Misconfigured, PcaserveError, StorageFull, Unavailable
lazy from pcaserve.database.postgres import create_postgres_engine

_DISK_FULL_CODES = ("53100", "SQLITE_FULL")
_CORRUPTION_CODES = ("XX001", "XX002", "SQLITE_CORRUPT", "SQLITE_NOTADB")
_READ_ONLY_CODE = "25006"  # returned by a standby, as during a failover
_IDLE_TIMEOUT_CODE = "25P03"
_STATEMENT_TIMEOUT_SECONDS = 30
# After a failed connection, callers are rejected for this long instead of each waiting for its own timeout.
_RECONNECT_INTERVAL_SECONDS = 0.1
# These limit how long a replica that hangs in a transaction can block the others.
_SET_WRITE_TIMEOUTS = "SET LOCAL lock_timeout = '25s'; SET LOCAL idle_in_transaction_session_timeout = '20s'"


class Database:
    def __init__(self, url: str) -> None:
        self.engine = _create_engine(url)
        self.is_sqlite = self.engine.dialect.name == "sqlite"
        self.sqlite_file = SqliteFile(Path(self.engine.url.database or "")) if self.is_sqlite else None
        self._failed_at: float | None = None
        self._reconnect_lock = threading.Lock()

    @property
    def display_url(self) -> str:
        """Return the URL without its password and query."""
        return self.engine.url.set(query={}).render_as_string()

    @contextmanager
    def read(self, with_timeout: bool = True) -> Generator[Connection]:
        """Open a read-only transaction in which all statements see one snapshot."""
        with self._begin_transaction(with_timeout) as connection:
            connection.exec_driver_sql(
                "BEGIN" if self.is_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"
            )
            yield connection

    @contextmanager
    def write(self, with_timeout: bool = True) -> Generator[Connection]:
        """Open a write transaction. Set `with_timeout=False` for migrations and whole-database copies.

        SQLite serializes writers. On PostgreSQL, the caller must lock the rows that its decisions depend on.
        """
        with self._begin_transaction(with_timeout) as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            elif with_timeout:
                connection.exec_driver_sql(_SET_WRITE_TIMEOUTS)
            yield connection

    def purge_deleted_data(self) -> None:
        """Remove the data of committed deletions from SQLite's files. PostgreSQL leaves this to autovacuum."""
        if self.sqlite_file:
            self.sqlite_file.truncate_wal()

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def _begin_transaction(self, with_timeout: bool) -> Generator[Connection]:
        try:
            with self._check_out_connection() as connection, connection.begin():
                if not self.is_sqlite:
                    driver_connection: Any = connection.connection.dbapi_connection
                    driver_connection.timeout = _STATEMENT_TIMEOUT_SECONDS if with_timeout else None
                yield connection
        except (exc.DBAPIError, exc.TimeoutError) as error:
            if service_error := _translate_error(error):
                raise service_error from error
            raise

    def _check_out_connection(self) -> Connection:
        """Check out a connection. During an outage, one caller at a time reconnects and the others fail at once."""
        failed_at = self._failed_at
        if failed_at and (
            time.monotonic() < failed_at + _RECONNECT_INTERVAL_SECONDS
            or not self._reconnect_lock.acquire(blocking=False)
        ):
            raise _build_unavailable_error()
        try:
            connection = self.engine.connect()
            self._failed_at = None
            return connection
        except exc.OperationalError:
            self._failed_at = time.monotonic()
            raise
        finally:
            if failed_at:
                self._reconnect_lock.release()


def _translate_error(error: Exception) -> PcaserveError | None:
    """Return the error to report to the caller, or None if the statement itself is invalid."""
    cause = getattr(error, "orig", None)
    code = getattr(cause, "sqlstate", None) or getattr(cause, "sqlite_errorname", "")
    if code in _DISK_FULL_CODES:
        return StorageFull("storage_full", "The database's disk is full; nothing was changed. Free space and retry.")
    if code.startswith(_CORRUPTION_CODES):
        return Damaged("damaged_database", "The database reports that its files are corrupt. Restore a backup.")
    if "IOERR" in code:
        return _build_unavailable_error("cannot access its disk, which may be full")
    if code == _READ_ONLY_CODE or "READONLY" in code:
        return _build_unavailable_error("is read-only")
    if code == _IDLE_TIMEOUT_CODE or isinstance(error, exc.OperationalError | exc.InterfaceError | exc.TimeoutError):
        return _build_unavailable_error()
    return None


def _build_unavailable_error(cause: str = "is unreachable or busy") -> Unavailable:
    return Unavailable("database_unavailable", f"The database {cause}. Retry later.")


def _create_engine(url_text: str) -> Engine:
    try:
        url = make_url(url_text)
    except exc.ArgumentError, ValueError:
        url = None
    if url and url.get_backend_name() in ("postgres", "postgresql"):
        return create_postgres_engine(url)
    if url and url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return create_sqlite_engine(url, _STATEMENT_TIMEOUT_SECONDS)
    url_forms = "sqlite:///pcaserve.db or postgresql://user:password@host/database"
    raise Misconfigured("bad_database_url", f"A database URL, such as PCASERVE_DATABASE_URL, must match {url_forms}.")
