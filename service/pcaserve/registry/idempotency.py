"""Stored responses by idempotency key, so that a retried request returns the result of the first."""

import time
from dataclasses import dataclass

from pydantic import BaseModel
from sqlalchemy import Connection, Select, delete, insert, select, update

from pcaserve.database.schema.registry import idempotency_keys
from pcaserve.errors import Conflict

RETENTION_SECONDS = 24 * 3_600


@dataclass(frozen=True)
class IdempotencyKey:
    key: str
    fingerprint: str  # of the operation, model, options and body
    released_fingerprint: str = ""  # the same, as release 0.1.0 stored it

    def load_response[T: BaseModel](self, connection: Connection, response_type: type[T]) -> T | None:
        """Return the stored response, or None. Raise `Conflict` if it is for another request or was invalidated."""
        is_unexpired = idempotency_keys.c.created_at >= time.time() - RETENTION_SECONDS
        row = connection.execute(select(idempotency_keys).filter_by(key=self.key).where(is_unexpired)).first()
        if row is None:
            return None
        if row.fingerprint not in (self.fingerprint, self.released_fingerprint):
            message = "This Idempotency-Key was used in the last 24 hours with a different table, model or options."
            raise Conflict("idempotency_key_reused", message, hint="Use a unique key for each request.")
        if row.reply is None:
            message = "The version that this Idempotency-Key created has been deleted."
            raise Conflict("version_deleted", message, hint="Use a new key to create another.")
        return response_type.model_validate_json(row.reply)

    def save_response(self, connection: Connection, response: BaseModel, version_id: str | None = None) -> None:
        """Store `response` under this key, and delete expired keys."""
        now = time.time()
        connection.execute(delete(idempotency_keys).where(idempotency_keys.c.created_at < now - RETENTION_SECONDS))
        row = {"key": self.key, "fingerprint": self.fingerprint, "reply": response.model_dump_json()}
        connection.execute(insert(idempotency_keys).values(created_at=now, version_id=version_id, **row))


def invalidate_keys(connection: Connection, version_ids: Select[str]) -> None:
    """Erase the stored responses for versions that are being deleted, so that a retry is rejected."""
    is_affected = idempotency_keys.c.version_id.in_(version_ids)
    connection.execute(update(idempotency_keys).where(is_affected).values(reply=None))
