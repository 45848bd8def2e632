"""The identity of the model version that produced a result."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from pcaserve_client.errors import Conflict


class VersionIdentity(NamedTuple):
    model: str
    version: int
    version_id: str | None  # None in files and frames written by release 0.1.0

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> Self:
        return cls(document["model"], document["version"], document.get("version_id"))

    @classmethod
    def from_frame(cls, frame: Any) -> Self | None:
        """Return the version that `annotate_frame` recorded in a pandas frame, or None for any other table."""
        attrs = getattr(frame, "attrs", None)
        if not isinstance(attrs, Mapping) or "pcaserve" not in attrs:
            return None
        return cls(attrs["pcaserve"]["model"], attrs["pcaserve"]["version"], attrs.get("pcaserve_version_id"))

    def annotate_frame(self, frame: Any) -> Any:
        """Record this version in the `attrs` of a pandas frame, and return the frame."""
        frame.attrs["pcaserve"] = {"model": self.model, "version": self.version}
        frame.attrs["pcaserve_version_id"] = self.version_id
        return frame

    @property
    def reference(self) -> str:
        """The version as `name@number`."""
        return f"{self.model}@{self.version}"

    def validate_target(self, target_version: Self) -> None:
        """Raise `Conflict` unless scores from this version are valid input for `target_version`."""
        if self.reference != target_version.reference:
            message = f"The scores were computed by {self.reference}, not by {target_version.reference}."
            raise Conflict("version_mismatch", message)
        target_version.validate_id(self.version_id)

    def validate_id(self, expected_id: str | None) -> None:
        """Raise `Conflict` if this version's `version_id` differs from `expected_id`."""
        if expected_id and self.version_id and expected_id != self.version_id:
            message = f"{self.reference} has version_id={self.version_id}, but version_id={expected_id} was expected."
            raise Conflict("version_mismatch", message)
