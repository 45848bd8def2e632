"""Migrations, blobs and the cache, in process."""

import io
import subprocess
import sys
import time
from contextlib import closing

import joblib
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select, text, update
from xxhash import xxh3_128_hexdigest

from pcaserve.database import Database
from pcaserve.database.migrate import VERSION_TABLE, migrate_database
from pcaserve.database.schema import metadata
from pcaserve.database.schema.registry import blobs, idempotency_keys, versions
from pcaserve.errors import Damaged, Misconfigured
from pcaserve.model import ScoreOptions
from pcaserve.registry import ModelCache, Reference, Registry
from pcaserve.registry.commands import StoreOptions
from pcaserve.registry.idempotency import IdempotencyKey
from tests.model.samples import SMALL_ROWS, fit_version, make_low_rank_rows, make_table


@pytest.fixture
def database(create_database):
    with closing(Database(create_database())) as database:
        migrate_database(database)
        yield database


@pytest.fixture
def add_version(database):
    registry = Registry(database, on_change=lambda: None)
    return lambda rows, name="m", **options: registry.add_version(
        name, fit_version(rows), "fit", StoreOptions(**options)
    )


def test_migrations_produce_declared_schema(database):
    with database.read() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, metadata) == []


def test_replicas_migrate_empty_database_concurrently(create_database):
    imports = "import sys, alembic.command; from pcaserve.database.migrate import Database, migrate_database"
    program = f"{imports}; print(flush=True); input(); migrate_database(Database(sys.argv[1]))"
    command = [sys.executable, "-c", program, create_database()]
    replicas = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) for _ in range(3)]
    for replica in replicas:
        replica.stdout.readline()
    for replica in replicas:
        replica.stdin.write(b"\n")
    for replica in replicas:
        replica.communicate(timeout=60)
    assert [replica.returncode for replica in replicas] == [0, 0, 0]


def test_database_from_newer_release_is_rejected(database):
    with database.write() as connection:
        connection.execute(text(f"UPDATE {VERSION_TABLE} SET version_num = '9999'"))
    with pytest.raises(Misconfigured, match="9999, from a newer release"):
        migrate_database(database)


def test_stored_version_is_immutable(database, add_version):
    def read_stored_rows():
        with database.read() as connection:
            return [connection.execute(select(rows).filter_by(version=1)).all() for rows in (blobs, versions)]

    add_version(SMALL_ROWS)
    initial_rows = read_stored_rows()
    ModelCache(database, 2**20).get_model(Reference("m")).model.transform(make_table(SMALL_ROWS * 100), ScoreOptions())
    add_version(SMALL_ROWS * 3, promote=True)
    assert read_stored_rows() == initial_rows
    assert set(joblib.load(io.BytesIO(initial_rows[0][0].data))) == {"metadata", "arrays"}


class MaliciousPickle:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


@pytest.mark.parametrize("leading_items", [[], [SMALL_ROWS]], ids=["plain pickle", "joblib format"])
def test_blob_with_valid_digest_cannot_execute_code(database, add_version, tmp_path, leading_items):
    add_version(SMALL_ROWS)
    file = io.BytesIO()
    joblib.dump([*leading_items, MaliciousPickle(tmp_path / "ran")], file)
    with database.write() as connection:
        connection.execute(update(blobs).values(data=file.getvalue()))
        connection.execute(update(versions).values(scoring_digest=xxh3_128_hexdigest(file.getvalue())))
    with pytest.raises(Damaged, match="other than arrays"):
        ModelCache(database, 2**20).get_model(Reference("m"))
    assert not (tmp_path / "ran").exists()


def test_cache_is_bounded_and_evicts_least_recently_used(database, add_version):
    references = [Reference("m", add_version(make_low_rank_rows(200, 60, 3)).version) for _ in range(8)]
    cache = ModelCache(database, 700_000)
    for reference in references:
        cache.get_model(references[0]), cache.get_model(reference)
    cached_models = [loaded_model for loaded_model in map(cache.get_cached_model, references) if loaded_model]
    assert (cached_models[0].version, cached_models[-1].version) == (1, 8)
    assert len(cached_models) < 8
    assert sum(loaded_model.stored_bytes for loaded_model in cached_models) < 700_000


def test_idempotency_key_expires_after_one_day(database, add_version):
    add_version(SMALL_ROWS, idempotency_key=IdempotencyKey("key", "first"))
    with database.write() as connection:
        connection.execute(update(idempotency_keys).values(created_at=time.time() - 24 * 3_600 - 1))
    assert add_version(SMALL_ROWS, idempotency_key=IdempotencyKey("key", "second")).version == 2
