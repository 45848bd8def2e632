"""SQLite engines whose files are private to their owner and retain no deleted data."""

import sqlite3
import threading
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Engine, create_engine, event

from pcaserve.logs import log_event

_PRAGMAS = ("foreign_keys = ON", "synchronous = FULL", "secure_delete = ON", "journal_size_limit = 67108864")
_FILE_MODE = 0o600
_CHECKPOINT_TIMEOUT_SECONDS = 0.5
_CHECKPOINT_RETRY_SECONDS = 2


def create_sqlite_engine(url: URL, busy_timeout: float) -> Engine:
    # The driver begins its own transactions too late, so `Database` issues BEGIN itself.
    arguments = {"timeout": busy_timeout, "isolation_level": None}
    engine = create_engine(url, hide_parameters=True, connect_args=arguments, max_overflow=-1)
    event.listen(engine, "do_connect", lambda *_: _create_private_file(Path(url.database or "")))
    event.listen(engine, "connect", _set_pragmas)
    return engine


class SqliteFile:
    """A SQLite database file, with the maintenance statements that must run outside a transaction."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._retry_lock = threading.Lock()

    def enable_wal(self) -> None:
        """Switch to write-ahead logging, which a new file and the output of VACUUM INTO do not use."""
        # SQLite ignores the busy timeout while another process is switching too.
        for _ in range(100):
            try:
                self._execute_statement("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                    raise
                time.sleep(0.05)
        self._execute_statement("PRAGMA journal_mode = WAL")

    def truncate_wal(self) -> None:
        """Empty the write-ahead log, which still holds the pages that a deletion has overwritten.

        A reader with an older snapshot blocks the checkpoint; it is then retried in the background.
        """
        if not self._try_checkpoint() and self._retry_lock.acquire(blocking=False):
            threading.Thread(target=self._retry_checkpoint, name="wal-checkpoint", daemon=True).start()

    def secure_existing_file(self) -> None:
        """Revoke the default read permissions, and erase rows that were deleted without `secure_delete`."""
        try:
            for suffix in ("", "-wal", "-shm"):
                file = Path(f"{self.path.resolve()}{suffix}")
                if file.exists() and file.stat().st_mode & 0o004:
                    file.chmod(_FILE_MODE)
            self._execute_statement("VACUUM")
        except (OSError, sqlite3.OperationalError) as error:  # not the owner, or no space for the temporary copy
            log_event("database_not_secured", "warning", message=str(error))
        self.truncate_wal()

    def _try_checkpoint(self) -> bool:
        with suppress(sqlite3.OperationalError):
            is_blocked, *_ = self._execute_statement("PRAGMA wal_checkpoint(TRUNCATE)")
            return not is_blocked
        return False

    def _retry_checkpoint(self) -> None:
        time.sleep(_CHECKPOINT_RETRY_SECONDS)
        self._retry_lock.release()
        if self.path.exists():
            self.truncate_wal()

    def _execute_statement(self, statement: str) -> Any:
        connection = sqlite3.connect(self.path, timeout=_CHECKPOINT_TIMEOUT_SECONDS, isolation_level=None)
        with closing(connection):
            return connection.execute(statement).fetchone()


def _create_private_file(path: Path) -> None:
    """Create the database file if it is absent. SQLite gives the -wal and -shm files the same mode."""
    # Closing a descriptor of an existing file would release this process's POSIX locks on it.
    with suppress(OSError):  # it exists, or SQLite is about to report the cause
        path.resolve().touch(_FILE_MODE, exist_ok=False)


def _set_pragmas(connection: sqlite3.Connection, _: Any) -> None:
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")
