"""The engine, the schema and its migrations, pagination, and the task queue."""

from pcaserve.database.engine import Database

__all__ = ["Database"]
