"""The results of evaluating a rule. `Contribution` and `Measurement` are stored by field order: only append fields."""

from collections.abc import Sequence
from math import isnan
from typing import NamedTuple, Self

from msgspec import Struct

from pcaserve.model import Model
from pcaserve.monitoring.schemas import ResolutionReason

MAX_TOP_FEATURES = 5

type CellValue = float | str | None  # text for a category, and None if missing
type FeatureValues = dict[str, tuple[CellValue, CellValue]]  # observed and expected, by feature name


class Contribution(Struct, array_like=True, frozen=True):
    """The contribution of one feature, or one error code, to an alert."""

    name: str
    share: float
    observed: CellValue = None
    expected: CellValue = None


class FeatureLabels(NamedTuple):
    """The names of a model's features, and the categories of the categorical ones by feature index."""

    names: tuple[str, ...]
    categories: dict[int, Sequence[str]]

    @classmethod
    def from_model(cls, model: Model) -> Self:
        columns = model.reader.categorical_columns
        return cls(model.features, {index: column.categories for index, column in columns.items()})

    def build_contribution(self, index: int, share: float, observed: float, expected: float) -> Contribution:
        values = (self._decode_value(index, value) for value in (observed, expected))
        return Contribution(self.names[index], float(share), *values)

    def _decode_value(self, index: int, value: float) -> CellValue:
        if isnan(value):
            return None
        if (categories := self.categories.get(index)) is None:
            return float(value)
        return categories[int(value)] if value < len(categories) else "(unseen category)"


class Measurement(Struct, array_like=True, frozen=True):
    """The current values of a rule that fires."""

    value: float
    threshold: float
    score: float | None = None
    contributions: list[Contribution] = []  # in descending order of share
    row_id: str | int | float | None = None


class RuleResult(NamedTuple):
    """The result of evaluating a rule. The alert is unchanged if both `measurement` and `reason` are None."""

    measurement: Measurement | None = None  # opens or updates the alert
    reason: ResolutionReason | None = None  # resolves the alert, if it is firing
    due_at: float | None = None  # when the result could change without further traffic
