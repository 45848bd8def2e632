"""File modes, journal mode and deleted data in SQLite's files."""

import shutil
import sqlite3
from contextlib import closing

import numpy as np

from pcaserve.database import Database
from pcaserve.database.migrate import migrate_database
from tests.harness import wait_until
from tests.model.samples import make_low_rank_rows
from tests.system.production.record_registry import RELEASES


def read_database_files(directory):
    return b"".join(path.read_bytes() for path in directory.glob("registry.db*"))


def get_file_modes(directory):
    return {path.name: path.stat().st_mode & 0o777 for path in directory.glob("registry.db*")}


def fit_with_marked_rows(server, name, seed):
    """Return byte strings that occur only in this version's training rows."""
    rows = make_low_rank_rows(300, 4, 2, seed=seed)
    table = {"rows": rows.tolist(), "ids": [f"patient-{name}-{index}" for index in range(len(rows))]}
    server.http.post(f"/v1/models/{name}/fit", json=table).raise_for_status()
    markers = [f"patient-{name}-".encode(), *(np.float64(value).tobytes() for value in rows[:3, 0])]
    contents = read_database_files(server.directory)
    assert all(marker in contents for marker in markers)
    return markers


def contains_any_marker(directory, markers):
    contents = read_database_files(directory)
    return any(marker in contents for marker in markers)


def test_files_are_private_to_their_owner(server):
    assert get_file_modes(server.directory) == dict.fromkeys(
        ["registry.db", "registry.db-wal", "registry.db-shm"], 0o600
    )


def test_deletion_erases_training_rows_and_ids(server, name):
    markers = fit_with_marked_rows(server, name, seed=7_001)
    assert server.http.delete(f"/v1/models/{name}").status_code == 204
    assert not contains_any_marker(server.directory, markers)


def test_deleted_data_is_erased_after_blocking_reader_finishes(server, name):
    markers = fit_with_marked_rows(server, name, seed=7_002)
    with closing(Database(server.database_url)) as database, database.read() as connection:
        connection.exec_driver_sql("SELECT count(*) FROM blobs").all()
        assert server.http.delete(f"/v1/models/{name}").status_code == 204
    wait_until(lambda: not contains_any_marker(server.directory, markers))


def test_upgrade_secures_existing_file(tmp_path):
    path = tmp_path / "registry.db"
    shutil.copy(RELEASES / "0.1.0/registry.sqlite", path)
    path.chmod(0o644)
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute("PRAGMA secure_delete = OFF")
        connection.execute("INSERT INTO blobs VALUES ('deleted', 1, 'training', 0, ?)", [b"patient-1" * 100_000])
        connection.execute("DELETE FROM blobs WHERE model = 'deleted'")
    assert contains_any_marker(tmp_path, [b"patient-1"])
    with closing(Database(f"sqlite:///{path}")) as database:
        migrate_database(database)
        assert set(get_file_modes(tmp_path).values()) == {0o600}
        assert not contains_any_marker(tmp_path, [b"patient-1"])


def test_backup_made_by_vacuum_into_returns_to_wal_mode(server, tmp_path):
    with closing(sqlite3.connect(server.directory / "registry.db")) as connection:
        connection.execute("VACUUM INTO ?", [str(tmp_path / "backup.db")])
    with closing(Database(f"sqlite:///{tmp_path}/backup.db")) as database:
        migrate_database(database)
    with closing(sqlite3.connect(tmp_path / "backup.db")) as connection:
        assert connection.execute("PRAGMA journal_mode").fetchone() == ("wal",)
