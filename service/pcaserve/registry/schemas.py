"""The response schemas of the registry."""

from datetime import datetime
from typing import Literal

from pcaserve.model.metadata import ModelMetadata
from pcaserve.pca.core.config import Method
from pcaserve.schemas import Record


class VersionIdentity(Record):
    model: str
    version: int
    version_id: str
    """Identifies this version in any registry. Unlike the number, it is not assigned again after a restore."""
    parent: int | None
    """The version that `partial-fit` extended."""
    aliases: list[str]
    created_at: datetime


class VersionDocument(ModelMetadata, VersionIdentity):
    """The metadata of one version of a model."""

    component_names: dict[str, str] = {}  # noqa: RUF012
    """Labels for plots and reports, by component."""


class Summary(Record):
    method: Method
    description: str | None
    tags: list[str]
    n_samples: int
    n_features: int
    n_components: int


class VersionSummary(Summary, VersionIdentity):
    pass


class ModelSummary(Record):
    model: str
    created_at: datetime
    n_versions: int
    latest_version: int
    aliases: dict[str, int]


class Alias(Record):
    model: str
    alias: str
    version: int
    previous_version: int | None


VersionOrigin = Literal["fit", "partial_fit", "import"]
EventType = Literal[VersionOrigin, "alias_moved", "alias_deleted", "version_deleted", "model_deleted"]


class Event(Record):
    at: datetime
    event: EventType
    version: int | None
    alias: str | None
    previous_version: int | None
    """The alias's previous target, or the parent of a `partial_fit`."""
    actor: str | None = None
    """The name of the key that made the change. Null for events of release 0.1.0."""
