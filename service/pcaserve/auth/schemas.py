"""The request and response schemas of stored API keys."""

from datetime import UTC, datetime
from typing import Annotated

from pydantic import AwareDatetime, ConfigDict, Field, field_validator

from pcaserve.auth.caller import Role
from pcaserve.schemas import Options, Record

KEY_NAME_PATTERN = "^[a-z0-9][a-z0-9_.-]{0,62}$"

ModelGlob = Annotated[str, Field(pattern="^[a-z0-9_*?-]{1,63}$")]


class KeyRequest(Options):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"name": "fraud", "role": "trainer", "models": ["fraud-*"]}]}
    )

    name: Annotated[str, Field(pattern=KEY_NAME_PATTERN)]
    """Identifies the key, and is recorded as the `actor` of its changes."""
    role: Role
    """Each role has the permissions of those before it."""
    models: Annotated[list[ModelGlob], Field(min_length=1, max_length=100)] | None = None
    """Globs of the model names that the key may access, with the wildcards `*` and `?`. Default: all models."""
    expires_at: AwareDatetime | None = None
    """When the key expires, with a time zone. Default: never."""

    @field_validator("expires_at")
    @classmethod
    def _validate_expiry(cls, expires_at: datetime | None) -> datetime | None:
        if expires_at and not datetime.now(UTC) < expires_at < datetime(9999, 12, 31, tzinfo=UTC):
            raise ValueError(f"expires_at={expires_at.isoformat()} must be in the future, and before 9999-12-31")
        return expires_at


class ApiKey(Record):
    name: str
    role: Role
    models: list[str] | None
    """Null means all models."""
    expires_at: datetime | None
    created_at: datetime
    created_by: str
    """The name of the key that created this one."""


class CreatedKey(ApiKey):
    key: str
    """The secret. Only its hash is stored, so it cannot be retrieved again."""


class Identity(Record):
    name: str
    """The key's name; `env:ROLE:N` for the Nth key in an environment variable; `local` on a server with no keys."""
    role: Role
    models: list[str] | None
    """Null means all models."""
