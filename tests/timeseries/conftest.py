import pytest

from tests.timeseries.support import ModelClient


@pytest.fixture
def fleet(any_server):
    """Fit the hosts h0, h1 and h2, on each database backend."""
    return ModelClient.fit_fleet(any_server)


@pytest.fixture
def sqlite_fleet(server):
    return ModelClient.fit_fleet(server)
