"""Results of the scoring operations, each convertible to JSON fields or to a table."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pcaserve.memory_budget import reserve_memory
from pcaserve.model.features.reader import FeatureReader
from pcaserve.model.scoring.batch import Batch
from pcaserve.model.scoring.explanations import Explainer, Explanations
from pcaserve.pca.core.arrays import Mask, Matrix, Vector
from pcaserve.pca.methods.base import STATISTICS
from pcaserve.tables import OutputTable

VECTOR_COLUMN = "embedding"


@dataclass(slots=True)
class TransformResult:
    """Scores, or rows in their original units."""

    batch: Batch
    columns: tuple[str, ...]
    rows: Matrix  # a category is its numeric value, or NaN
    reconstruction_error: Vector | None = None
    categories: dict[int, list[str]] | None = None  # the text of each categorical column, by column index
    is_vector: bool = False

    @classmethod
    def from_feature_rows(cls, batch: Batch, reader: FeatureReader, rows: Matrix, errors: Vector | None = None) -> Self:
        """Build a reconstruction from `rows`, whose category indices are overwritten with numeric values."""
        categories = {}
        for index, column in reader.categorical_columns.items():
            codes = rows[:, index].astype(np.intp)
            categories[index] = np.array(column.categories, object)[codes].tolist()
            rows[:, index] = np.array(list(map(_parse_number, column.categories)))[codes]
        return cls(batch, reader.features, rows, errors, categories)

    def to_fields(self) -> dict[str, Any]:
        fields = self.batch.to_fields()
        fields["columns"] = (VECTOR_COLUMN,) if self.is_vector else self.columns
        fields["rows"] = self.rows[:, None] if self.is_vector else self.rows
        if self.categories:
            reserve_memory(40 * self.rows.size)
            fields["rows"] = self.rows.astype(object)
            for index, cells in self.categories.items():
                fields["rows"][:, index] = cells
        if self.reconstruction_error is not None:
            fields["reconstruction_error"] = self.reconstruction_error
        return fields

    to_json_fields = to_fields

    def to_output(self) -> OutputTable:
        errors = {} if self.reconstruction_error is None else {"reconstruction_error": self.reconstruction_error}
        output = self.batch.to_output(self.rows, self.columns, **errors)
        if self.is_vector:
            output.vector_column = VECTOR_COLUMN
        if self.categories:
            output.text_columns = {self.columns[index]: cells for index, cells in self.categories.items()}
        return output


@dataclass(slots=True)
class AnomalyResult:
    batch: Batch
    feature_names: tuple[str, ...]
    statistic: str
    alpha: float
    limits: dict[str, float]
    statistics: Matrix  # one row for each of STATISTICS
    score: Vector
    is_anomaly: Mask
    log_likelihood: Vector | None
    explained_feature_count: int
    explainer: Explainer

    def compute_explanations(self, feature_count: int | None = None) -> Explanations | None:
        if not self.explained_feature_count or not np.count_nonzero(self.is_anomaly):
            return None
        flagged_indices = np.flatnonzero(self.is_anomaly)
        return self.explainer.explain_rows(flagged_indices, feature_count or self.explained_feature_count)

    def to_fields(self) -> dict[str, Any]:
        return self._build_fields(Explanations.to_records)

    def to_json_fields(self) -> dict[str, Any]:
        """Return the fields for `write_json`, in which the explanations may be serialized JSON."""
        return self._build_fields(Explanations.to_json)

    def _build_fields(self, convert_explanations: Callable[..., Any]) -> dict[str, Any]:
        statistics, explanations = self.statistics, self.compute_explanations()
        fields = self.batch.to_fields()
        fields |= {
            "score": self.score,
            "is_anomaly": self.is_anomaly,
            "distance": statistics[0],
            "reconstruction_error": statistics[1],
            "t2": statistics[2],
            "statistic": self.statistic,
            "alpha": self.alpha,
            "limits": self.limits,
            "explanations": [],
        }
        if explanations:
            fields["explanations"] = convert_explanations(explanations, self.feature_names, self.batch.labels)
        if self.log_likelihood is not None:
            fields["log_likelihood"] = self.log_likelihood
        return fields

    def to_output(self) -> OutputTable:
        columns = {"score": self.score, "is_anomaly": self.is_anomaly}
        columns |= zip(STATISTICS, self.statistics, strict=True)
        if self.log_likelihood is not None:
            columns["log_likelihood"] = self.log_likelihood
        top_features = np.full(len(self.score), None)
        if self.explained_feature_count and len(flagged_indices := np.flatnonzero(self.is_anomaly)):
            feature_indices = self.explainer.find_top_features(flagged_indices)
            top_features[flagged_indices] = np.array(self.feature_names, object)[feature_indices]
        values = np.array(list(columns.values())).T
        output = self.batch.to_output(values, tuple(columns), top_feature=top_features.tolist())
        output.boolean_columns = ("is_anomaly",)
        return output


ScoringResult = TransformResult | AnomalyResult


def _parse_number(category: str) -> float:
    try:
        return float(category)
    except ValueError:
        return np.nan
