"""A database that stops, hangs, fills up or is corrupted."""

import resource
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import numpy as np
import psutil
import pytest
from sqlalchemy import delete, update

from pcaserve.database import Database
from pcaserve.database.migrate import migrate_database
from pcaserve.database.schema.registry import blobs
from pcaserve.errors import Damaged, StorageFull, Unavailable
from pcaserve.registry import ModelCache, Reference, Registry, RegistryReader
from pcaserve.registry.commands import StoreOptions
from tests.harness import Postgres, Server, make_npy_body, wait_until
from tests.model.samples import fit_version, make_low_rank_rows, transform_rows
from tests.system.production.support import (
    ROWS,
    assert_problem,
    get_postgres_processes,
    open_write_transaction,
    suspend_processes,
)


@pytest.fixture(scope="module")
def private_postgres(postgres):
    """Start a server that tests may stop. The `postgres` fixture only skips the test if none is installed."""
    with Postgres() as started_server:
        yield started_server


@pytest.fixture(scope="module")
def postgres_server(private_postgres, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), private_postgres.create_database()) as server:
        yield server


def get_database_status(server):
    return server.http.get("/readyz").json().get("database")


def assert_serves_without_database(server, cached_model, expected_responses, uncached_model):
    wait_until(lambda: get_database_status(server) == "away")
    for operation, response in expected_responses.items():
        assert server.score(cached_model, operation, ROWS) == response
    requests = [
        lambda: server.http.post(f"/v1/models/{cached_model}/fit", json=ROWS.tolist()),
        lambda: server.http.put(f"/v1/models/{cached_model}/aliases/live", json={"version": 1}),
        lambda: server.http.delete(f"/v1/models/{cached_model}"),
        lambda: server.http.post(f"/v1/models/{uncached_model}/transform", json=ROWS.tolist()),
    ]
    # More requests than threads or connections, so that sequential timeouts would exceed the client's.
    with ThreadPoolExecutor(48) as pool:
        for response in pool.map(lambda send: send(), requests * 12):
            assert_problem(response, 503, "database_unavailable")
    assert server.http.get("/metrics").is_success
    assert server.score(cached_model, "transform", ROWS) == expected_responses["transform"]


@pytest.mark.parametrize("failure", ["stopped", pytest.param("hung", marks=pytest.mark.endurance)])
def test_loaded_models_score_during_outage_and_server_recovers(postgres_server, private_postgres, failure):
    cached_model, uncached_model = postgres_server.fit(ROWS)["model"], postgres_server.fit(ROWS)["model"]
    expected_responses = {
        operation: postgres_server.score(cached_model, operation, ROWS)
        for operation in ("transform", "reconstruct", "anomaly-score")
    }
    if failure == "hung":
        with suspend_processes(get_postgres_processes(private_postgres)):
            assert_serves_without_database(postgres_server, cached_model, expected_responses, uncached_model)
    else:
        private_postgres.stop("immediate")
        try:
            assert_serves_without_database(postgres_server, cached_model, expected_responses, uncached_model)
        finally:
            private_postgres.start()
    wait_until(lambda: get_database_status(postgres_server) == "up")
    assert postgres_server.fit(ROWS * 2, cached_model, promote=True)["version"] == 2
    assert postgres_server.score(cached_model, "transform", ROWS)["version"] == 2
    assert postgres_server.score(uncached_model, "transform", ROWS)["rows"] == expected_responses["transform"]["rows"]


def is_reachable(database):
    with suppress(Unavailable), database.read():
        return True
    return False


def test_cache_detects_reused_version_number_after_outage(private_postgres):
    """Simulate a failover to a standby that missed a fit, followed by a fit on other rows."""
    url = private_postgres.create_database()
    with closing(Database(url)) as database:
        migrate_database(database)
        cache, registry = ModelCache(database, 2**24), Registry(database, on_change=lambda: None)
        registry.add_version("m", fit_version(ROWS), "fit", StoreOptions())
        cache.refresh_entries(), cache.get_model(Reference("m"))
        private_postgres.stop()
        with pytest.raises(Unavailable):
            cache.refresh_entries()
        private_postgres.start()
        with open_write_transaction(url) as connection:
            connection.exec_driver_sql("TRUNCATE models, names CASCADE; UPDATE generation SET value = 0")
        other_fit = fit_version(ROWS**3)
        wait_until(lambda: is_reachable(database))
        assert registry.add_version("m", other_fit, "fit", StoreOptions()).version == 1
        cache.refresh_entries()
        np.testing.assert_array_equal(
            transform_rows(cache.get_model(Reference("m")).model, ROWS), transform_rows(other_fit.model, ROWS)
        )


CORRUPTIONS = {
    "changed": lambda conditions: update(blobs).where(*conditions).values(data=b"\x80\x05 not what was stored"),
    "lost": lambda conditions: delete(blobs).where(*conditions),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_blob_affects_only_its_version(any_server, name, corruption):
    any_server.fit(ROWS, name), any_server.fit(ROWS, name)
    with open_write_transaction(any_server.database_url) as connection:
        connection.execute(CORRUPTIONS[corruption]([blobs.c.model == name, blobs.c.version == 2]))
    for path in (f"{name}@2/transform", f"{name}/partial-fit"):
        response = any_server.http.post(f"/v1/models/{path}", json=ROWS.tolist())
        assert_problem(response, 500, "damaged_version")
        assert f"{name}@2" in response.json()["detail"]
    first_response = any_server.score(name, "transform", ROWS)
    assert len(any_server.http.get(f"/v1/models/{name}/versions").json()["items"]) == 2
    assert any_server.fit(ROWS, name)["version"] == 3
    assert any_server.score(f"{name}@3", "transform", ROWS)["rows"] == first_response["rows"]
    assert any_server.http.delete(f"/v1/models/{name}@2").status_code == 204


@pytest.fixture
def sqlite_registry(tmp_path):
    with closing(Database(f"sqlite:///{tmp_path}/registry.db")) as database:
        migrate_database(database)
        Registry(database, lambda: None).add_version("m", fit_version(ROWS), "fit", StoreOptions())
        yield database


def test_corrupt_sqlite_file_is_reported(sqlite_registry, tmp_path):
    sqlite_registry.close()
    with closing(sqlite3.connect(tmp_path / "registry.db")) as connection:
        (page_number,) = connection.execute("SELECT rootpage FROM sqlite_master WHERE name = 'blobs'").fetchone()
        (page_size,) = connection.execute("PRAGMA page_size").fetchone()
    with (tmp_path / "registry.db").open("r+b") as file:
        file.seek((page_number - 1) * page_size)
        file.write(b"\xff" * page_size)
    with pytest.raises(Damaged, match="Restore"):
        RegistryReader(sqlite_registry).load_training_state("m", 1)


def test_full_sqlite_database_is_reported_and_unchanged(sqlite_registry):
    with sqlite_registry.engine.connect() as connection:
        connection.exec_driver_sql("PRAGMA max_page_count = 1")  # the current size becomes the limit
    with pytest.raises(StorageFull):
        Registry(sqlite_registry, lambda: None).add_version(
            "m", fit_version(make_low_rank_rows(500, 50, 3)), "fit", StoreOptions()
        )
    assert RegistryReader(sqlite_registry).get_document(Reference("m", "latest")).version == 1


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="the limits of another process cannot be set here")
def test_failed_disk_write_loses_no_data(tmp_path):
    """Use a file size limit. The endurance tests fill a real disk."""
    with Server(tmp_path) as server:
        name = server.fit(ROWS)["model"]
        expected_responses, process = server.score(name, "transform", ROWS), psutil.Process(server.process.pid)
        process.rlimit(resource.RLIMIT_FSIZE, (2**20, resource.RLIM_INFINITY))
        response = server.http.post(
            f"/v1/models/{name}/fit?promote=true", **make_npy_body(make_low_rank_rows(10_000, 50, 3))
        )
        assert_problem(response, 503, "database_unavailable")
        assert "may be full" in response.json()["detail"]
        assert server.score(name, "transform", ROWS) == expected_responses
        process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
        assert server.fit(ROWS, name)["version"] == 2
