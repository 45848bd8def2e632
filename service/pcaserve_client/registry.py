"""Calls on models, versions and aliases. A list call returns the items of all pages."""

import re
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress

from pcaserve_client.errors import Conflict, NotFound
from pcaserve_client.schemas import Alias, Event, ModelSummary, Parameters, VersionDocument, VersionSummary
from pcaserve_client.transport import Transport, format_path, to_list

SCRATCH_TAG = "remote-pca"
_SCRATCH_PREFIX = "scratch-"


def generate_scratch_name() -> str:
    return _SCRATCH_PREFIX + uuid.uuid4().hex


class RegistryCalls(Transport):
    async def models(self, prefix: str = "") -> list[ModelSummary]:
        """List the models whose names start with `prefix`."""
        return await self._list_items("/v1/models", {"prefix": prefix})

    async def versions(self, name: str) -> list[VersionSummary]:
        """List a model's versions, oldest first."""
        return await self._list_items(format_path("/v1/models/{}/versions", name))

    async def history(self, name: str) -> list[Event]:
        """List a model's fits, alias moves and deletions, oldest first."""
        return await self._list_items(format_path("/v1/models/{}/history", name))

    async def describe(self, model: str) -> VersionDocument:
        """Return a version's document."""
        return await self._request_json("GET", format_path("/v1/models/{}", model))

    async def parameters(self, model: str) -> Parameters:
        """Return a version's scaler and components."""
        return await self._request_json("GET", format_path("/v1/models/{}/parameters", model))

    async def set_alias(
        self, name: str, alias: str, version: int, *, expected_version: int | None = None, force: bool = False
    ) -> Alias:
        """Set `alias` to `version`.

        With `expected_version`, raise `Conflict` unless that is the current target; 0 means no alias.
        Unless `force` is true, also raise `Conflict` if the version needs features that the current target does not.
        """
        target = {"version": version, "expected_version": expected_version, "force": force}
        return await self._request_json("PUT", format_path("/v1/models/{}/aliases/{}", name, alias), json=target)

    async def delete_alias(self, name: str, alias: str) -> None:
        """Delete an alias other than `default`."""
        await self._send_with_retries("DELETE", format_path("/v1/models/{}/aliases/{}", name, alias))

    async def set_component_names(self, model: str, names: Mapping[str, str]) -> VersionDocument:
        """Replace the names, such as `{"PC1": "body"}`, that plots and reports show for a version's components."""
        return await self._request_json("PUT", format_path("/v1/models/{}/component-names", model), json=dict(names))

    async def delete(self, model: str) -> None:
        """Delete a version (`name@3`) or a whole model (`name`)."""
        await self._send_with_retries("DELETE", format_path("/v1/models/{}", model))

    async def clear_scratch(self, name: str | None = None, *, keep: Iterable[str] = ()) -> list[str]:
        """Delete `RemotePCA`'s scratch models or, with `name`, the versions of that model that it fitted.

        Versions that have an alias, were created by `publish` or `partial_fit`, or are listed in `keep` as `name@3`
        are not deleted. Return the references of the deleted models or versions.
        """
        retained_references = set(to_list(keep))
        if name is None:
            retained_references = {model.partition("@")[0] for model in retained_references}
            candidates = [
                summary["model"]
                for summary in await self.models(_SCRATCH_PREFIX)
                # A second version means that the model was extended, refitted or imported into.
                if re.fullmatch(f"{_SCRATCH_PREFIX}[0-9a-f]{{32}}", summary["model"]) and summary["latest_version"] == 1
            ]
        else:
            # partial-fit and import copy the tag, so the history determines which versions RemotePCA fitted.
            fitted_versions = {event["version"] for event in await self.history(name) if event["event"] == "fit"}
            tagged_versions = [
                summary["version"] for summary in await self.versions(name) if SCRATCH_TAG in summary["tags"]
            ]
            candidates = [f"{name}@{version}" for version in tagged_versions if version in fitted_versions]
        deleted_references = []
        for model in candidates:
            if model not in retained_references:
                with suppress(Conflict, NotFound):
                    await self.delete(model)
                    deleted_references.append(model)
        return deleted_references

    async def health(self) -> dict[str, str]:
        """Return the liveness status, or raise `Unavailable` if the server is down."""
        return await self._request_json("GET", "/healthz")

    async def readiness(self) -> dict[str, str]:
        """Return the readiness status, or raise `Unavailable` if the server cannot serve requests."""
        return await self._request_json("GET", "/readyz")
