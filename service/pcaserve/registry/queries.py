"""Read-only queries of models, versions and history."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sqlalchemy import BindParameter, Connection, bindparam, func, select

from pcaserve.database import Database
from pcaserve.database.globs import match_globs
from pcaserve.database.pagination import Page, PageRequest, fetch_page
from pcaserve.database.schema.base import AnyRow
from pcaserve.database.schema.registry import aliases, component_names, history, models, names, versions
from pcaserve.model import Finding
from pcaserve.model.training.state import TrainingState
from pcaserve.registry.aliases import AliasMap, build_model_not_found_error, read_alias_map, require_version
from pcaserve.registry.blobs import load_blob
from pcaserve.registry.references import DEFAULT_ALIAS, Reference
from pcaserve.registry.schemas import Event, ModelSummary, VersionDocument, VersionSummary

_IDENTITY_COLUMNS = versions.c["model", "version", "version_id", "parent", "created_at"]
_KEY: dict[str, BindParameter[Any]] = {"model": bindparam("model"), "version": bindparam("version")}
_SELECT_DOCUMENT = select(*_IDENTITY_COLUMNS, versions.c.document).filter_by(**_KEY)
_SELECT_COMPONENT_NAMES = select(component_names.c.names).filter_by(**_KEY)


class RegistryReader:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get_document(self, reference: Reference) -> VersionDocument:
        with self._database.read() as connection:
            return read_document(connection, reference)

    def get_component_names(self, name: str, version: int) -> dict[str, str]:
        with self._database.read() as connection:
            return _read_component_names(connection, name, version)

    def load_training_state(self, name: str, version: int) -> TrainingState:
        """Load the part of a version that contains training rows."""
        with self._database.read() as connection:
            return load_blob(connection, TrainingState, name, version)[0]

    def list_models(self, page_request: PageRequest, prefix: str, globs: Sequence[str] | None) -> Page[ModelSummary]:
        """Return a page of the models whose names start with `prefix` and, unless it is None, match `globs`."""
        belongs_to_model = versions.c.model == models.c.model
        query = select(
            models,
            select(func.count()).where(belongs_to_model).scalar_subquery().label("n_versions"),
            select(func.max(versions.c.version)).where(belongs_to_model).scalar_subquery().label("latest_version"),
        ).where(models.c.model.startswith(prefix, autoescape=True), match_globs(models.c.model, globs))
        aliases_by_model: dict[str, dict[str, int]] = defaultdict(dict)
        with self._database.read() as connection:
            rows, cursor = fetch_page(connection, query, models.c.model, page_request)
            alias_query = select(aliases).where(aliases.c.model.in_([row.model for row in rows]))
            for name, alias, version in connection.execute(alias_query.order_by(aliases.c.alias)):
                aliases_by_model[name][alias] = version
        items = [ModelSummary(**row._asdict(), aliases=aliases_by_model[row.model]) for row in rows]
        return Page(items=items, next=cursor)

    def list_versions(self, name: str, page_request: PageRequest) -> Page[VersionSummary]:
        with self._database.read() as connection:
            alias_map = read_alias_map(connection, name)
            query = select(*_IDENTITY_COLUMNS, versions.c.summary).filter_by(model=name)
            rows, cursor = fetch_page(connection, query, versions.c.version, page_request)
        items = [VersionSummary(**_get_identity(row, alias_map), **json.loads(row.summary)) for row in rows]
        return Page(items=items, next=cursor)

    def list_history(self, name: str, page_request: PageRequest) -> Page[Event]:
        """Return a page of the model's events, which are retained after the model is deleted."""
        with self._database.read() as connection:
            if connection.scalar(select(names.c.model).filter_by(model=name)) is None:
                raise build_model_not_found_error(name)
            rows, cursor = fetch_page(connection, select(history).filter_by(model=name), history.c.id, page_request)
        return Page(items=[Event(**row._asdict()) for row in rows], next=cursor)


def read_document(connection: Connection, reference: Reference) -> VersionDocument:
    """Return a version's metadata, with a `not_promoted` finding if it is newer than `default` and has no alias."""
    name, alias_map = reference.name, read_alias_map(connection, reference.name)
    version = alias_map.resolve_version(reference)
    require_version(connection, name, version)
    row = connection.execute(_SELECT_DOCUMENT, {"model": name, "version": version}).one()
    document = json.loads(row.document)
    if version > alias_map.aliases[DEFAULT_ALIAS] and not alias_map.get_aliases(version):
        message = (
            f"The name {name!r} still resolves to version {alias_map.aliases[DEFAULT_ALIAS]}, because the "
            f"scores of two versions are not interchangeable. Call this version as {name}@{version}, or promote it: "
            f'PUT /v1/models/{name}/aliases/default with {{"version": {version}}}.'
        )
        document["findings"].append(Finding(code="not_promoted", message=message))
    document["component_names"] = _read_component_names(connection, name, version)
    return VersionDocument(**_get_identity(row, alias_map), **document)


def _read_component_names(connection: Connection, name: str, version: int) -> dict[str, str]:
    names_json = connection.scalar(_SELECT_COMPONENT_NAMES, {"model": name, "version": version})
    return json.loads(names_json) if names_json else {}


def _get_identity(row: AnyRow, alias_map: AliasMap) -> dict[str, Any]:
    identity = {column.name: row._mapping[column] for column in _IDENTITY_COLUMNS}
    return identity | {"aliases": alias_map.get_aliases(row.version)}
