"""A model's alias map, which resolves a reference to a version number."""

from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, func, select

from pcaserve.database.schema.registry import aliases, versions
from pcaserve.errors import NotFound
from pcaserve.registry.references import LATEST, Reference

_MAX_LISTED_ALIASES = 20
_SELECT_VERSION = select(versions.c.version).filter_by(model=bindparam("name"), version=bindparam("number"))
_LATEST_VERSION = select(func.max(versions.c.version)).filter_by(model=bindparam("name")).scalar_subquery()
_SELECT_ALIASES = select(aliases.c.alias, aliases.c.version, _LATEST_VERSION.label("latest")).where(
    aliases.c.model == bindparam("name")
)


@dataclass(frozen=True, slots=True)
class AliasMap:
    latest: int
    aliases: dict[str, int]

    def find_version(self, selector: int | str) -> int | None:
        """Return the version that `selector` names, or None. A number is not checked for existence."""
        if isinstance(selector, int):
            return selector
        return self.latest if selector == LATEST else self.aliases.get(selector)

    def get_aliases(self, version: int) -> list[str]:
        return sorted(alias for alias, target in self.aliases.items() if target == version)

    def resolve_version(self, reference: Reference) -> int:
        """Return the version that `reference` names, or raise `alias_not_found`."""
        if version := self.find_version(reference.selector):
            return version
        alias_names = ", ".join(sorted(self.aliases)[:_MAX_LISTED_ALIASES])
        message = f"Model {reference.name!r} has no alias {reference.selector!r}. Its aliases are: {alias_names}."
        raise NotFound("alias_not_found", message)


def find_alias_map(connection: Connection, name: str) -> AliasMap | None:
    """Return the alias map of model `name`, or None if the model does not exist."""
    rows = connection.execute(_SELECT_ALIASES, {"name": name}).all()  # every model has the alias `default`
    return AliasMap(rows[0].latest, {row.alias: row.version for row in rows}) if rows else None


def read_alias_map(connection: Connection, name: str) -> AliasMap:
    """Return the alias map of model `name`, or raise `model_not_found`."""
    if alias_map := find_alias_map(connection, name):
        return alias_map
    raise build_model_not_found_error(name)


def require_version(connection: Connection, name: str, version: int) -> None:
    if connection.scalar(_SELECT_VERSION, {"name": name, "number": version}) is None:
        raise build_version_not_found_error(name, version)


def build_model_not_found_error(name: str) -> NotFound:
    return NotFound("model_not_found", f"Model {name!r} does not exist.")


def build_version_not_found_error(name: str, version: int) -> NotFound:
    return NotFound("version_not_found", f"Model {name!r} has no version {version}.")
