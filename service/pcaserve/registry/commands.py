"""Commands that change the registry. Each is one transaction, serialized by the lock on the generation row."""

import json
import secrets
import time
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, delete, insert, select, update
from xxhash import xxh3_128_hexdigest

from pcaserve.database import Database
from pcaserve.database.schema.registry import aliases, component_names, generation, history, models, names, versions
from pcaserve.errors import Conflict, Invalid, Unavailable
from pcaserve.model import FitResult
from pcaserve.registry.aliases import find_alias_map, read_alias_map, require_version
from pcaserve.registry.blob_codec import encode_part
from pcaserve.registry.blobs import SCORING, insert_blob, insert_training_blob, rebase_dependent_blobs
from pcaserve.registry.compatibility import require_compatible_features
from pcaserve.registry.idempotency import IdempotencyKey, invalidate_keys
from pcaserve.registry.queries import read_document
from pcaserve.registry.references import DEFAULT_ALIAS, LATEST, Reference
from pcaserve.registry.schemas import Alias, EventType, Summary, VersionDocument, VersionOrigin

# The statements of every fit are built once, because building one takes longer than executing it.
_INCREMENT_GENERATION = update(generation).values(value=generation.c.value + 1).returning(generation.c.value)
_UPDATE_NAME = update(names).filter_by(model=bindparam("name"))
_INCREMENT_LAST_VERSION = _UPDATE_NAME.values(last_version=names.c.last_version + 1).returning(names.c.last_version)


class StaleParentError(Exception):
    """Another version became the latest during a partial fit."""


@dataclass(frozen=True)
class StoreOptions:
    promote: bool = False
    idempotency_key: IdempotencyKey | None = None
    # Runs in the transaction that stores the version; an exception rolls it back.
    before_commit: Callable[[Connection, VersionDocument], None] | None = None
    actor: str | None = None
    force: bool = False  # promote without checking the features


class Registry:
    def __init__(self, database: Database, on_change: Callable[[], None]) -> None:
        self._database = database
        self._on_change = on_change

    def load_idempotent_response(self, key: IdempotencyKey) -> VersionDocument | None:
        """Return the response of the first request with this idempotency key, if there was one."""
        with self._database.read() as connection:
            return key.load_response(connection, VersionDocument)

    def add_version(
        self, name: str, fit_result: FitResult, origin: VersionOrigin, options: StoreOptions, parent: int | None = None
    ) -> VersionDocument:
        """Store `fit_result` as the next version of `name`. If `parent` is given, it must still be the latest."""
        scoring_blob, training_blob = encode_part(fit_result.model), encode_part(fit_result.training_state)
        metadata, key = fit_result.model.metadata, options.idempotency_key
        with self._begin_change(name) as connection:
            if key and (first_response := key.load_response(connection, VersionDocument)):
                return first_response
            alias_map = find_alias_map(connection, name)
            if parent is not None and (alias_map is None or alias_map.latest != parent):
                raise StaleParentError
            if alias_map is None:
                connection.execute(insert(models).values(model=name, created_at=time.time()))
            version = _allocate_version_number(connection, name)
            row = {
                "model": name,
                "version": version,
                "version_id": secrets.token_hex(16),
                "parent": parent,
                "created_at": time.time(),
                "summary": Summary(**dict(metadata), n_features=len(metadata.features)).model_dump_json(),
                "document": metadata.model_dump_json(),
                "scoring_digest": xxh3_128_hexdigest(scoring_blob),
                "training_digest": xxh3_128_hexdigest(training_blob),
            }
            connection.execute(insert(versions), row)
            insert_blob(connection, name, version, SCORING, scoring_blob)
            insert_training_blob(connection, name, version, training_blob, parent)
            _record_event(connection, name, origin, options.actor, version=version, previous_version=parent)
            if alias_map is None or options.promote:
                previous_version = alias_map.aliases[DEFAULT_ALIAS] if alias_map else None
                move = Alias(model=name, alias=DEFAULT_ALIAS, version=version, previous_version=previous_version)
                _move_alias(connection, move, options.actor, options.force)
            document = read_document(connection, Reference(name, version))
            if key:
                key.save_response(connection, document, document.version_id)
            if options.before_commit:
                options.before_commit(connection, document)
            return document

    def set_alias(
        self,
        name: str,
        alias: str,
        version: int,
        expected_version: int | None = None,
        actor: str | None = None,
        force: bool = False,
    ) -> Alias:
        """Point `alias` at `version`. If given, `expected_version` must be its current target, or 0 if it is new."""
        if alias == LATEST:
            raise Invalid("invalid_name", "'latest' always resolves to the newest version and cannot be an alias.")
        with self._begin_change(name) as connection:
            current_version = read_alias_map(connection, name).aliases.get(alias)
            require_version(connection, name, version)
            if expected_version is not None and expected_version != (current_version or 0):
                state = f"points at version {current_version}" if current_version else "does not exist"
                raise Conflict("alias_moved", f"Alias {alias!r} {state}, but expected_version is {expected_version}.")
            move = Alias(model=name, alias=alias, version=version, previous_version=current_version)
            if current_version != version:
                _move_alias(connection, move, actor, force)
        return move

    def set_component_names(self, reference: Reference, labels: dict[str, str]) -> VersionDocument:
        """Replace the labels of a version's components."""
        with self._begin_change(reference.name) as connection:
            document = read_document(connection, reference)
            if unknown_names := labels.keys() - {f"PC{index + 1}" for index in range(document.n_components)}:
                message = f"{min(unknown_names)[:80]!r} is not one of the components PC1 to PC{document.n_components}."
                raise Invalid("unknown_component", message)
            key = {"model": document.model, "version": document.version}
            connection.execute(delete(component_names).filter_by(**key))
            connection.execute(insert(component_names).values(names=json.dumps(labels), **key))
        return document.model_copy(update={"component_names": labels})

    def delete_alias(self, name: str, alias: str, actor: str | None = None) -> None:
        with self._begin_change(name) as connection:
            version = read_alias_map(connection, name).resolve_version(Reference(name, alias))
            if alias in (DEFAULT_ALIAS, LATEST):
                raise Conflict("alias_required", f"Alias {alias!r} is required and cannot be deleted.")
            connection.execute(delete(aliases).filter_by(model=name, alias=alias))
            _record_event(connection, name, "alias_deleted", actor, alias=alias, previous_version=version)

    def delete_version(self, name: str, version: int, actor: str | None = None) -> None:
        with self._begin_change(name) as connection:
            _require_no_aliases(f"{name}@{version}", read_alias_map(connection, name).get_aliases(version))
            require_version(connection, name, version)
            invalidate_keys(connection, select(versions.c.version_id).filter_by(model=name, version=version))
            rebase_dependent_blobs(connection, name, version)
            connection.execute(delete(versions).filter_by(model=name, version=version))
            _record_event(connection, name, "version_deleted", actor, version=version)
        self._database.purge_deleted_data()

    def delete_model(self, name: str, actor: str | None = None) -> None:
        with self._begin_change(name) as connection:
            _require_no_aliases(name, sorted(read_alias_map(connection, name).aliases.keys() - {DEFAULT_ALIAS}))
            connection.execute(delete(aliases).filter_by(model=name))
            invalidate_keys(connection, select(versions.c.version_id).filter_by(model=name))
            connection.execute(delete(models).filter_by(model=name))
            _record_event(connection, name, "model_deleted", actor)
        self._database.purge_deleted_data()

    @contextmanager
    def _begin_change(self, name: str) -> Generator[Connection]:
        """Open a write transaction that increments the generation and marks model `name` as changed."""
        with self._database.write() as connection:
            new_generation = connection.execute(_INCREMENT_GENERATION).scalar_one()
            yield connection
            connection.execute(_UPDATE_NAME, {"name": name, "generation": new_generation})
        # The change is committed even if this process cannot refresh its cache yet.
        with suppress(Unavailable):
            self._on_change()


def _allocate_version_number(connection: Connection, name: str) -> int:
    version: int | None = connection.scalar(_INCREMENT_LAST_VERSION, {"name": name})
    if version is None:
        connection.execute(insert(names), {"model": name, "last_version": 1, "generation": 0})
    return version or 1


def _move_alias(connection: Connection, move: Alias, actor: str | None, force: bool) -> None:
    if move.previous_version and not force:
        require_compatible_features(connection, move.model, move.alias, move.previous_version, move.version)
    connection.execute(delete(aliases).filter_by(model=move.model, alias=move.alias))
    connection.execute(insert(aliases), move.model_dump(exclude={"previous_version"}))
    _record_event(connection, move.model, "alias_moved", actor, **move.model_dump(exclude={"model"}))


def _record_event(
    connection: Connection, name: str, event: EventType, actor: str | None, **details: int | str | None
) -> None:
    connection.execute(insert(history), {"model": name, "at": time.time(), "event": event, "actor": actor} | details)


def _require_no_aliases(reference: str, alias_names: list[str]) -> None:
    if alias_names:
        message = f"{reference} cannot be deleted while it has the aliases {', '.join(alias_names)}."
        raise Conflict("in_use", message, hint="Move or delete them first.")
