import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.harness import Postgres, Server, find_postgres_bin_directory, make_unique_name

pytest_plugins = ["tests.browser"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

NO_DATA_REASON = "PCASERVE_TEST_DATA is not set to the directory of public data sets"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Turn a skip into a failure in CI, unless the reason is that no public data is configured."""
    report = yield
    if report.skipped and os.environ.get("CI") and NO_DATA_REASON not in str(report.longrepr):
        report.outcome, report.longrepr = "failed", f"CI must run this test, but it was skipped: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def data_dir():
    if not (directory := os.environ.get("PCASERVE_TEST_DATA")):
        pytest.skip(NO_DATA_REASON)
    return Path(directory).resolve(strict=True)


@pytest.fixture(scope="session")
def postgres():
    if not find_postgres_bin_directory():
        pytest.skip("PostgreSQL's programs are not installed")
    with Postgres() as postgres_server:
        yield postgres_server


@pytest.fixture(scope="session", params=["sqlite", "postgres"])
def create_database(request, tmp_path_factory):
    """Return a factory of empty databases, as URLs. A test that uses it runs on SQLite and on PostgreSQL."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres").create_database
    return lambda: f"sqlite:///{tmp_path_factory.mktemp('database')}/registry.db"


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Start a shared server on SQLite, with no keys."""
    with Server(tmp_path_factory.mktemp("server")) as running_server:
        yield running_server


@pytest.fixture(scope="session")
def any_server(create_database, tmp_path_factory):
    """Start a shared server on each database backend, with no keys."""
    with Server(tmp_path_factory.mktemp("server"), create_database()) as running_server:
        yield running_server


@pytest.fixture(scope="session")
def authenticated_server(tmp_path_factory):
    """Start a shared server with the keys `client-key` and `admin-key`. Its `http` client sends `admin-key`."""
    with Server(tmp_path_factory.mktemp("server"), admin_keys="admin-key", client_keys="client-key") as running_server:
        yield running_server


@pytest.fixture
def name():
    return make_unique_name()
