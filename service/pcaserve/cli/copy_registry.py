"""The `copy-registry` command."""

from contextlib import closing
from typing import Annotated

from typer import Argument

from pcaserve.cli.output import print_status
lazy from pcaserve.database import Database
lazy from pcaserve.database.copy import copy_database


def copy_registry(
    source: Annotated[str, Argument(description="The URL of the database to read, such as sqlite:///pcaserve.db.")],
    target: Annotated[str, Argument(description="The URL of an empty database.")],
) -> None:
    """Copy a whole registry to another database, as a backup or to migrate from SQLite to PostgreSQL."""
    with closing(Database(source)) as source_database, closing(Database(target)) as target_database:
        row_counts = copy_database(source_database, target_database)
    summary = "Models: {models:,}. Versions: {versions:,}.".format_map(row_counts)
    print_status(f"Copied to {target_database.display_url}. {summary}")
