"""The components of one server process."""

from collections.abc import Generator
from contextlib import closing, contextmanager

from pcaserve.auth.keys import KeyStore
from pcaserve.database import Database
from pcaserve.database.migrate import migrate_database
from pcaserve.monitoring import Monitor
from pcaserve.periodic import PeriodicTask
from pcaserve.processes import ProcessPool
from pcaserve.registry import ModelCache, Registry, RegistryReader
from pcaserve.settings import Settings
from pcaserve.timeseries.service import TimeSeriesService

_POLL_INTERVAL_SECONDS = 0.25


class Service:
    """The container of a process's components. Connections and threads start in `run_background_tasks`."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings.database_url.get_secret_value())
        self.cache = ModelCache(self.database, settings.cache_bytes)
        self.registry_reader = RegistryReader(self.database)
        self.registry = Registry(self.database, on_change=self.cache.refresh_entries)
        self.monitor = Monitor(settings, self.database, self.cache)
        self.keys = KeyStore(settings, self.database)
        self.time_series = TimeSeriesService(settings, self.database, self.cache, self.registry_reader, self.monitor)
        self.render_pool = ProcessPool(1)

    @contextmanager
    def run_background_tasks(self) -> Generator[None]:
        """Migrate the database, and run the background tasks until the `with` block ends."""
        with closing(self.database), closing(self.render_pool):
            migrate_database(self.database)
            self.cache.refresh_entries()
            self.keys.refresh_keys()
            with (
                PeriodicTask("registry", _POLL_INTERVAL_SECONDS, self.cache.refresh_entries),
                PeriodicTask("keys", _POLL_INTERVAL_SECONDS, self.keys.refresh_keys),
                self.monitor.run_background_tasks(),
                self.time_series.run_background_tasks(),
            ):
                yield
