"""API keys from the environment and the database, cached in each process so that checking one needs no query."""

import math
import secrets
import threading
import time
from collections.abc import Generator
from contextlib import contextmanager, suppress
from hashlib import sha256

from pydantic import SecretStr
from sqlalchemy import Connection, delete, insert, select, update

from pcaserve.auth.caller import Caller, Role
from pcaserve.auth.schemas import ApiKey, CreatedKey, KeyRequest
from pcaserve.database import Database
from pcaserve.database.pagination import Page, PageRequest, fetch_page
from pcaserve.database.schema.auth import api_keys
from pcaserve.database.schema.registry import generation
from pcaserve.errors import Conflict, NotFound, Unavailable
from pcaserve.settings import Settings

STORED_KEY_PREFIX = "pcs_"


class KeyStore:
    """The keys that this process accepts, and the commands that change the stored ones.

    Attributes:
        has_keys: Whether any key has existed since the process started. Revoking the last key does not reset it.
        refreshed_at: The `time.monotonic()` at which the last successful `refresh_keys` started.
    """

    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings = settings
        self._database = database
        keys_by_role: dict[Role, list[SecretStr]] = {"client": settings.client_keys, "admin": settings.admin_keys}
        self._environment_callers = {
            sha256(key.get_secret_value().encode()).digest(): Caller(f"env:{role}:{number}", role)
            for role, keys in keys_by_role.items()
            for number, key in enumerate(keys, 1)
        }
        self._callers = self._environment_callers
        self._verified_callers: dict[bytes, Caller] = {}  # by key, to skip hashing it in every request
        self._generation: int | None = None
        self._refresh_lock = threading.Lock()
        self.has_keys = bool(self._callers)
        self.refreshed_at = -math.inf

    def find_caller(self, key: bytes) -> Caller | None:
        """Return the owner of `key`, or None if it is unknown or expired."""
        # Read before `_callers`, which `refresh_keys` replaces first, so a revoked key never enters the new cache.
        verified_callers = self._verified_callers
        if not (caller := verified_callers.get(key)) and (caller := self._callers.get(sha256(key).digest())):
            verified_callers[key] = caller
        return caller if caller and time.time() < caller.expires_at else None

    def refresh_keys(self) -> None:
        """Reload the stored keys if the generation has changed. If it fails, the cached keys stay in use."""
        with self._refresh_lock:
            # Reset first, because after an outage the database may be a backup with the same generation.
            start_time, cached_generation, self._generation = time.monotonic(), self._generation, None
            with self._database.read() as connection:
                current_generation = connection.execute(select(generation.c.value)).scalar_one()
                if current_generation != cached_generation:
                    self._callers = self._environment_callers | _read_callers(connection)
                    self._verified_callers = {}
                    self.has_keys |= bool(self._callers)
            self._generation, self.refreshed_at = current_generation, start_time

    def has_restricted_keys(self) -> bool:
        """Return whether any key has a role below admin. Query the database, because a job has no key cache."""
        with self._database.read() as connection:
            stored_name = connection.scalar(select(api_keys.c.name).where(api_keys.c.role != "admin").limit(1))
        return bool(stored_name or self._settings.client_keys)

    def list_keys(self, page_request: PageRequest) -> Page[ApiKey]:
        with self._database.read() as connection:
            rows, cursor = fetch_page(connection, select(api_keys), api_keys.c.name, page_request)
        return Page(items=[ApiKey.model_validate(row._asdict()) for row in rows], next=cursor)

    def create_key(self, request: KeyRequest, actor: str) -> CreatedKey:
        if not self.has_keys:
            message = "The server has no keys, so a stored key would deny access to every other caller."
            raise Conflict("keys_required", message, hint="Set PCASERVE_ADMIN_KEYS first.")
        key = STORED_KEY_PREFIX + secrets.token_urlsafe(32)
        row = request.model_dump() | {
            "key_hash": sha256(key.encode()).hexdigest(),
            "expires_at": request.expires_at and request.expires_at.timestamp(),
            "created_at": time.time(),
            "created_by": actor,
        }
        with self._begin_change() as connection:
            if connection.scalar(select(api_keys.c.name).filter_by(name=request.name)):
                raise Conflict("key_exists", f"A key named {request.name!r} already exists.")
            connection.execute(insert(api_keys).values(row))
        return CreatedKey.model_validate(row | {"key": key})

    def delete_key(self, name: str) -> None:
        with self._begin_change() as connection:
            if not connection.execute(delete(api_keys).filter_by(name=name)).rowcount:
                raise NotFound("key_not_found", f"There is no stored key named {name!r}.")
            callers = (self._environment_callers | _read_callers(connection)).values()
            if not any(caller.can_manage_keys() and time.time() < caller.expires_at for caller in callers):
                message = f"{name!r} is the last key that can manage keys."
                raise Conflict("last_admin_key", message, hint="Create another admin key first.")

    @contextmanager
    def _begin_change(self) -> Generator[Connection]:
        """Open a write transaction that increments the generation, which serializes changes and notifies replicas."""
        with self._database.write() as connection:
            connection.execute(update(generation).values(value=generation.c.value + 1))
            yield connection
        # The change is committed, so a failure here must not fail the request. The next poll repeats the refresh.
        with suppress(Unavailable):
            self.refresh_keys()


def _read_callers(connection: Connection) -> dict[bytes, Caller]:
    return {
        bytes.fromhex(row.key_hash): Caller(
            row.name, row.role, row.models and tuple(row.models), row.expires_at or math.inf
        )
        for row in connection.execute(select(api_keys))
    }
