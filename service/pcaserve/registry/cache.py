"""The cache of loaded models. Scoring reads it without a query; polling applies other processes' changes."""

import threading
import time
from dataclasses import dataclass
from functools import cached_property

from cachetools import Cache, LRUCache
from sqlalchemy import Connection, bindparam, select

from pcaserve.database import Database
from pcaserve.database.schema.registry import generation, names, versions
from pcaserve.errors import NotFound
from pcaserve.model import Model
from pcaserve.registry.aliases import AliasMap, find_alias_map, read_alias_map
from pcaserve.registry.blobs import load_blob
from pcaserve.registry.references import LATEST, Reference

# A loaded model also holds arrays derived from the stored ones, and Python objects.
_MEMORY_PER_STORED_BYTE, _OVERHEAD_BYTES = 4, 16_384
_SYNC_TIMEOUT_SECONDS = 2.0
_UNKNOWN_GENERATION = -1
_SELECT_GENERATION = select(generation.c.value)
_SELECT_CHANGED_NAMES = select(names.c.model).where(names.c.generation > bindparam("previous"))
_SELECT_VERSION_IDS = select(versions.c.version, versions.c.version_id).where(
    versions.c.model == bindparam("name"), versions.c.version.in_(bindparam("numbers"))
)


@dataclass(frozen=True, eq=False)
class LoadedModel:
    name: str
    version: int
    model: Model
    stored_bytes: int
    version_id: str

    @cached_property
    def identity(self) -> dict[str, str | int]:
        return {"model": self.name, "version": self.version}

    @cached_property
    def scoring_identity(self) -> dict[str, str | int]:
        """Return the fields by which scores name the version that computed them."""
        return self.identity | {"version_id": self.version_id}


class ModelCache:
    def __init__(self, database: Database, max_bytes: int) -> None:
        self._database = database
        self._generation = _UNKNOWN_GENERATION
        self._synchronized_at = -_SYNC_TIMEOUT_SECONDS
        self._alias_maps: dict[str, AliasMap] = {}
        # The size is capped at `max_bytes`, so that a larger model is still cached, as the only entry.
        self._entries: LRUCache[tuple[str, int], LoadedModel] = LRUCache(
            max_bytes,
            lambda loaded_model: min(_MEMORY_PER_STORED_BYTE * loaded_model.stored_bytes + _OVERHEAD_BYTES, max_bytes),
        )
        self._entries_lock = threading.Lock()  # the event loop acquires it, so it is never held during a query
        self._sync_lock = threading.Lock()  # prevents an older snapshot from overwriting a newer one
        self._load_locks = [threading.Lock() for _ in range(32)]

    @property
    def is_synchronized(self) -> bool:
        """Return whether a database poll succeeded within `_SYNC_TIMEOUT_SECONDS`."""
        return time.monotonic() - self._synchronized_at < _SYNC_TIMEOUT_SECONDS

    @property
    def is_empty(self) -> bool:
        return not self._entries

    def get_cached_model(self, reference: Reference) -> LoadedModel | None:
        """Return the version if it is cached, without blocking on the database."""
        alias_map = self._alias_maps.get(reference.name)
        version = alias_map and alias_map.find_version(reference.selector)
        if not version:
            return None
        with self._entries_lock:
            return self._entries.get((reference.name, version))

    def get_model(self, reference: Reference) -> LoadedModel:
        """Return the version, loading it if necessary. Concurrent callers for one model share one load."""
        if loaded_model := self.get_cached_model(reference):
            return loaded_model
        with self._load_locks[hash(reference.name) % len(self._load_locks)]:
            return self.get_cached_model(reference) or self._load_version(reference)

    def load_latest_version(self, name: str) -> LoadedModel | None:
        """Return the latest version according to the database, or None if the model does not exist."""
        try:
            return self._load_version(Reference(name, LATEST))
        except NotFound:
            return None

    def refresh_entries(self) -> None:
        """Apply the registry changes since the previous call. On failure, the cached entries stay usable."""
        with self._sync_lock:
            # After a failure, the database may be a restored backup or a lagging standby that reuses numbers.
            previous_generation, self._generation = self._generation, _UNKNOWN_GENERATION
            with self._database.read() as connection:
                current_generation = connection.execute(_SELECT_GENERATION).scalar_one()
                self._synchronized_at = time.monotonic()
                for name in self._find_changed_models(connection, previous_generation, current_generation):
                    self._synchronize_model(connection, name)
                    self._synchronized_at = time.monotonic()
            self._generation = current_generation

    def _find_changed_models(self, connection: Connection, old_generation: int, new_generation: int) -> set[str]:
        if old_generation == new_generation:
            return set()
        if old_generation == _UNKNOWN_GENERATION or old_generation > new_generation:
            return set(self._alias_maps)
        return self._alias_maps.keys() & connection.scalars(_SELECT_CHANGED_NAMES, {"previous": old_generation})

    def _load_version(self, reference: Reference) -> LoadedModel:
        name = reference.name
        with self._database.read() as connection:
            version = read_alias_map(connection, name).resolve_version(reference)
            with self._entries_lock:
                loaded_model = self._entries.get((name, version))
            loaded_model = loaded_model or LoadedModel(name, version, *load_blob(connection, Model, name, version))
        # Use a new snapshot: a refresh during the load skipped this model, which was not cached yet.
        with self._sync_lock, self._database.read() as connection:
            self._synchronize_model(connection, name, loaded_model)
        return loaded_model

    def _synchronize_model(self, connection: Connection, name: str, new_entry: LoadedModel | None = None) -> None:
        """Update the alias map of `name`, evict its deleted versions, and cache `new_entry` if it still exists."""
        with self._entries_lock:
            # `Cache.__getitem__` does not update the LRU order.
            keys = [key for key in self._entries if key[0] == name]
            cached_ids = {key[1]: Cache.__getitem__(self._entries, key).version_id for key in keys}
        version_numbers = [*cached_ids, new_entry.version] if new_entry else list(cached_ids)
        rows = connection.execute(_SELECT_VERSION_IDS, {"name": name, "numbers": version_numbers})
        stored_ids = {row.version: row.version_id for row in rows}
        alias_map = find_alias_map(connection, name)
        with self._entries_lock:
            if alias_map:
                self._alias_maps[name] = alias_map
            else:
                self._alias_maps.pop(name, None)
            for version, _ in cached_ids.items() - stored_ids.items():
                self._entries.pop((name, version), None)
            if new_entry and stored_ids.get(new_entry.version) == new_entry.version_id:
                self._entries[name, new_entry.version] = new_entry
