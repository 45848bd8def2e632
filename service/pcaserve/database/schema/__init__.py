"""The tables. Times are seconds since the epoch. Each change needs a revision in `migrations/`."""

from pcaserve.database.schema import auth, monitoring, registry, tasks, time_series
from pcaserve.database.schema.base import metadata

__all__ = ["auth", "metadata", "monitoring", "registry", "tasks", "time_series"]
