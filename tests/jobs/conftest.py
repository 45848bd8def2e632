import pytest

from tests.harness import Server, make_unique_name


@pytest.fixture(scope="session")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("root")


@pytest.fixture
def directory(root):
    path = root / make_unique_name()
    path.mkdir()
    return path


@pytest.fixture(scope="session")
def job_server(root, tmp_path_factory):
    keys = {"admin_keys": "admin-key", "client_keys": "client-key"}
    with Server(tmp_path_factory.mktemp("server"), data_roots=root, **keys) as server:
        yield server
