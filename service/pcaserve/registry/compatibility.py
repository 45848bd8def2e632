"""The check that callers of an alias can also call its new target."""

import json

from sqlalchemy import Connection, select

from pcaserve.database.schema.registry import versions
from pcaserve.errors import Conflict, Remedy
from pcaserve.model.messages import format_names


def require_compatible_features(
    connection: Connection, name: str, alias: str, old_version: int, new_version: int
) -> None:
    """Raise `incompatible_features` if `new_version` cannot read the rows that `old_version` reads."""
    old_features, old_series_columns = _read_columns(connection, name, old_version)
    new_features, new_series_columns = _read_columns(connection, name, new_version)
    known_features = set(old_features)
    if added_features := [feature for feature in new_features if feature not in known_features]:
        cause = f"needs the features {format_names(added_features)}, which callers do not send to"
    elif len(new_features) == len(old_features) and new_features != old_features:
        cause = "would give wrong results for rows without column names: its features are in another order than in"
    elif old_series_columns and new_series_columns != old_series_columns:
        cause = "would reject or merge observations: its time_column or series_column differs from that of"
    else:
        return
    message = f"The new target of alias {alias!r} {cause} {name}@{old_version}."
    hint, remedies = "Update the callers first.", [Remedy("force", True)]
    raise Conflict("incompatible_features", message, hint=hint, remedies=remedies, columns=added_features[:100] or None)


def _read_columns(connection: Connection, name: str, version: int) -> tuple[list[str], tuple[str, str | None] | None]:
    """Return a version's features, and its time and series columns if it is a time-series model."""
    document = connection.execute(select(versions.c.document).filter_by(model=name, version=version)).scalar_one()
    metadata = json.loads(document)
    time_series = metadata.get("time_series")
    return metadata["features"], (time_series["time_column"], time_series["series_column"]) if time_series else None
