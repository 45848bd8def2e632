"""The JSON schemas of the scoring operations. They document the API, and are not instantiated by requests."""

from typing import Any

from pydantic import ConfigDict

from pcaserve.model.metadata import StatisticLimits
from pcaserve.pca.methods.base import Statistic
from pcaserve.schemas import Record

Cell = float | str | bool | list[float] | None


class Table(Record):
    """Options may be sent as further members. The `rows` array alone is also accepted."""

    model_config = ConfigDict(extra="allow")

    columns: list[str] | None = None
    """Without it, columns are matched by position."""
    rows: list[list[Cell]] | list[dict[str, Cell]]
    ids: list[str] | None = None
    """One per row, returned unchanged."""


class VersionIdentity(Record):
    model: str
    version: int
    version_id: str
    """Identifies the version even after a restore, when `version` can be reused."""


class ImputedCells(Record):
    row: int
    columns: list[str]


class InputDescription(Record):
    lines: list[int] | None = None
    """The line number of each row in the file."""
    ignored_columns: list[str]
    imputed_cells: list[ImputedCells]


class ScoringResponse(VersionIdentity):
    ids: list[str | None] | None = None
    """Present if the request had ids."""
    imputed: list[bool] | None = None
    """With `missing=impute`: whether each row had missing values."""
    passthrough: dict[str, list[Any]] | None = None
    """With `passthrough`: the values of those columns, by name."""
    input: InputDescription | None = None
    """With `describe_input`."""


class Scores(ScoringResponse):
    columns: list[str]
    rows: list[list[float | list[float]]]
    """With `output=vector`, each row has one cell, which holds all its scores."""


class Reconstruction(ScoringResponse):
    columns: list[str]
    rows: list[list[float | str]]
    """The cells of a categorical column are text."""
    reconstruction_error: list[float | None] | None = None
    """Absent with `input=scores`."""


class BlamedFeature(Record):
    name: str
    share: float
    """This feature's fraction of all contributions to the row's statistic."""
    observed: float | str
    expected: float | str
    """The value that is most consistent with the row's other features."""


class Explanation(Record):
    row: int
    features: list[BlamedFeature]


class AnomalyScores(ScoringResponse):
    score: list[float | None]
    """The selected statistic divided by its limit. Null for a row with no values."""
    is_anomaly: list[bool]
    """Whether `score` is above 1."""
    distance: list[float | None]
    reconstruction_error: list[float | None]
    t2: list[float | None]
    log_likelihood: list[float | None] | None = None
    """For `probabilistic` models."""
    statistic: Statistic
    alpha: float
    limits: StatisticLimits
    explanations: list[Explanation]
    """One per flagged row."""
