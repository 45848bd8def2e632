import random
from contextlib import closing

import numpy as np
import pytest

from pcaserve.database.migrate import migrate_database
from pcaserve.monitoring import sampling
from pcaserve.operations.service import Service
from pcaserve.settings import Settings
from tests.model.samples import fit_version
from tests.monitoring.support import FEATURES, MonitoredModel, generate_normal_rows


@pytest.fixture(scope="session")
def sensor_fit():
    return fit_version(generate_normal_rows(2_000, seed=0), FEATURES, n_components=2)


@pytest.fixture(scope="session")
def idle_service(create_database):
    service = Service(Settings(database_url=create_database()))
    with closing(service.database):
        migrate_database(service.database)
        yield service


@pytest.fixture
def service(idle_service):
    """Yield a service with an empty database and no background threads."""
    yield idle_service
    with idle_service.database.write() as connection:
        for table in ("alerts", "alert_groups", "tasks", "aliases", "models"):
            connection.exec_driver_sql(f"DELETE FROM {table}")


@pytest.fixture
def create_monitored_model(service, name, sensor_fit):
    """Return a factory of `MonitoredModel`. The factory's keyword arguments are settings."""
    return lambda **settings: MonitoredModel(service, name, sensor_fit, **settings)


@pytest.fixture
def monitored_model(create_monitored_model):
    return create_monitored_model()


@pytest.fixture(autouse=True)
def _seed_sampling(monkeypatch):
    monkeypatch.setattr(sampling, "_generator", np.random.default_rng(0))
    monkeypatch.setattr(sampling, "random", random.Random(0))
