import pytest

from pcaserve import Client
from tests.client.samples import make_frame


@pytest.fixture(autouse=True)
def _clear_client_environment(monkeypatch):
    for variable in ("PCASERVE_URL", "PCASERVE_API_KEY"):
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture(scope="session")
def client(server):
    with Client(server.url) as client:
        yield client


@pytest.fixture
def frame():
    return make_frame()


@pytest.fixture
def model(client, name, frame):
    """Fit two components to `frame`, with the id column `tag`, and return the model's name."""
    client.fit(name, frame, n_components=2, id_column="tag")
    return name
