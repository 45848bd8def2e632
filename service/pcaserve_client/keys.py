"""Calls on stored API keys."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from pcaserve_client.schemas import ApiKey, CreatedKey, Identity
from pcaserve_client.transport import Transport, format_path, to_list


class KeyCalls(Transport):
    async def create_key(
        self,
        name: str,
        role: Literal["client", "operator", "trainer", "admin"],
        *,
        models: str | Iterable[str] | None = None,
        expires_at: datetime | str | None = None,
    ) -> CreatedKey:
        """Create a key. Its secret is the result's `key`, and cannot be retrieved again.

        `models` restricts it to the model names that match these globs. `expires_at` needs a time zone.
        """
        globs = None if models is None else to_list(models)
        body = {"name": name, "role": role, "models": globs, "expires_at": expires_at}
        return await self._request_json("POST", "/v1/keys", json=body)

    async def list_keys(self) -> list[ApiKey]:
        """List the stored keys, without their secrets."""
        return await self._list_items("/v1/keys")

    async def delete_key(self, name: str) -> None:
        """Revoke a stored key."""
        await self._send_with_retries("DELETE", format_path("/v1/keys/{}", name))

    async def get_identity(self) -> Identity:
        """Return the name, role and model globs of this client's key."""
        return await self._request_json("GET", "/v1/identity")
