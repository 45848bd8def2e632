"""Creating, using and revoking stored keys."""

import json
import os
import subprocess
import sys
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import create_engine, literal, select

from pcaserve import Client
from pcaserve.auth.keys import KeyStore
from pcaserve.auth.schemas import KeyRequest
from pcaserve.database import Database
from pcaserve.database.globs import match_globs
from pcaserve.database.migrate import migrate_database
from pcaserve.errors import Conflict, Unauthenticated
from pcaserve.settings import Settings
from tests.harness import wait_until
from tests.system.production.support import ROWS, assert_problem, read_all_tables


def build_headers(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.fixture
def admin_client(authenticated_server):
    with Client(authenticated_server.url, "admin-key") as client:
        yield client


@pytest.fixture
def database(create_database):
    with closing(Database(create_database())) as database:
        migrate_database(database)
        yield database


def test_key_is_accepted_until_deleted_and_its_secret_is_not_stored(authenticated_server, admin_client, name):
    secret = admin_client.create_key(name, "trainer", models=f"{name}-*")["key"]
    (listed_key,) = (key for key in admin_client.list_keys() if key["name"] == name)
    assert (listed_key["role"], listed_key["models"], listed_key["created_by"]) == (
        "trainer",
        [f"{name}-*"],
        "env:admin:1",
    )
    with Client(authenticated_server.url, secret) as trainer_client:
        assert trainer_client.get_identity() == {"name": name, "role": "trainer", "models": [f"{name}-*"]}
        assert trainer_client.fit(f"{name}-a", ROWS)["version"] == 1
        with pytest.raises(Conflict, match="already exists"):
            admin_client.create_key(name, "client")
        wait_until(lambda: f'"actor":"{name}"' in authenticated_server.log.read_text())
        recorded_text = (
            f"{listed_key} {read_all_tables(authenticated_server.database_url)} {authenticated_server.log.read_text()}"
        )
        assert secret.removeprefix("pcs_") not in recorded_text
        admin_client.delete_key(name)
        with pytest.raises(Unauthenticated):
            trainer_client.transform(f"{name}-a", ROWS)
    assert_problem(authenticated_server.http.delete(f"/v1/keys/{name}"), 404, "key_not_found")


def test_key_creation_and_deletion_propagate_between_replicas(authenticated_server, name):
    with closing(Database(authenticated_server.database_url)) as database:
        replica_store = KeyStore(Settings(admin_keys="other-key"), database)
        headers = build_headers(replica_store.create_key(KeyRequest(name=name, role="client"), "test").key)
        assert authenticated_server.http.get("/v1/identity", headers=headers).json()["name"] == name
        replica_store.delete_key(name)
    wait_until(lambda: authenticated_server.http.get("/v1/identity", headers=headers).status_code == 401)


def test_key_expires_and_is_checked_without_database(database, monkeypatch):
    store = KeyStore(Settings(admin_keys="admin-key"), database)
    expires_at = datetime.now(UTC) + timedelta(hours=1)
    key = store.create_key(KeyRequest(name="a", role="operator", expires_at=expires_at), "test").key.encode()
    monkeypatch.delattr(Database, "read")
    assert store.find_caller(key).role == "operator"
    monkeypatch.setattr(time, "time", expires_at.timestamp)
    assert store.find_caller(key) is None


def test_stored_keys_protect_server_without_environment_keys(database):
    initial_store = KeyStore(Settings(admin_keys="admin-key"), database)
    assert not initial_store.has_restricted_keys()
    for name, role, models in (("root", "admin", None), ("team", "admin", ["a*"]), ("reader", "client", None)):
        initial_store.create_key(KeyRequest(name=name, role=role, models=models), "test")
    store = KeyStore(Settings(), database)
    store.refresh_keys()
    assert store.has_keys
    assert store.has_restricted_keys()
    assert store.find_caller(b"admin-key") is None
    with pytest.raises(Conflict, match="last key that can manage keys"):
        store.delete_key("root")


def test_keyless_server_does_not_create_keys(server):
    assert_problem(server.http.post("/v1/keys", json={"name": "a", "role": "admin"}), 409, "keys_required")


@pytest.mark.parametrize(
    "fields",
    [
        {"role": "root"},
        {"name": "env:admin:1"},
        {"models": []},
        {"models": ["Fraud*"]},
        {"expires_at": "2020-01-01T00:00:00Z"},
        {"expires_at": "2999-01-01T00:00:00"},
        {"expires_at": "9999-12-31T23:00:00-12:00"},
    ],
    ids=str,
)
def test_invalid_key_request_is_rejected(authenticated_server, name, fields):
    response = authenticated_server.http.post("/v1/keys", json={"name": name, "role": "client"} | fields)
    assert_problem(response, 422, "invalid_option")


@pytest.mark.parametrize(
    ("operation", "options"), [("fit", {"source": "rows.csv"}), ("partial-fit", {"allow_small_batch": True})]
)
def test_trainer_cannot_use_admin_options(authenticated_server, admin_client, name, operation, options):
    headers = build_headers(admin_client.create_key(name, "trainer")["key"])
    table = {} if "source" in options else {"rows": ROWS.tolist()}
    for arguments in ({"params": options, "json": table or None}, {"json": table | options}):
        response = authenticated_server.http.post(f"/v1/models/{name}/{operation}", headers=headers, **arguments)
        assert_problem(response, 403, "admin_required")


def test_cli_prints_only_the_secret_to_stdout(authenticated_server, name):
    def run_cli(key, *arguments):
        environment = os.environ | {"PCASERVE_URL": authenticated_server.url, "PCASERVE_API_KEY": key}
        return subprocess.check_output([sys.executable, "-m", "pcaserve", *arguments], env=environment, text=True)

    secret = run_cli("admin-key", "create-key", name, "--role", "operator", "--models", "a*", "--models", "b").strip()
    assert json.loads(run_cli(secret, "identity", "--json")) == {
        "name": name,
        "role": "operator",
        "models": ["a*", "b"],
    }


@given(st.text("ab_-", min_size=1, max_size=3), st.lists(st.text("ab_-*?", min_size=1, max_size=3), max_size=3))
def test_sql_glob_matching_agrees_with_fnmatch(model_name, globs):
    engine = create_engine("sqlite://")
    with engine.connect() as connection:
        is_match = connection.scalar(select(literal(True)).where(match_globs(literal(model_name), globs)))
    engine.dispose()
    assert bool(is_match) == any(fnmatchcase(model_name, glob) for glob in globs)
