"""Alembic's entry point. `pcaserve serve` passes a connection; the `alembic` command uses the settings."""

from alembic import context
from sqlalchemy import Connection

from pcaserve.database import Database
from pcaserve.database.migrate import VERSION_TABLE
from pcaserve.database.schema import metadata
from pcaserve.settings import load_settings


def run_migrations(connection: Connection) -> None:
    context.configure(connection, target_metadata=metadata, version_table=VERSION_TABLE, render_as_batch=True)
    context.run_migrations()


if shared_connection := context.config.attributes.get("connection"):
    run_migrations(shared_connection)
else:
    with Database(load_settings().database_url.get_secret_value()).write() as new_connection:
        run_migrations(new_connection)
