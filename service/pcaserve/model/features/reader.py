"""Reading of a model's feature rows from a table, with its categorical and boolean columns."""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pcaserve.errors import Invalid
from pcaserve.memory_budget import reserve_memory
from pcaserve.model.features.matching import find_column_indices, get_column_names, match_columns, select_columns
from pcaserve.pca.core.arrays import FloatArray, Matrix, Vector
from pcaserve.preprocessing import EncodedColumn, Preprocessor
from pcaserve.tables import Table, read_booleans, read_categories

# For each categorical feature, by index: the stored categories, followed by the unseen ones of a table.
type CategoryLabels = dict[int, list[str]]


@dataclass(frozen=True)
class FeatureReader:
    features: tuple[str, ...]
    unnamed_column_count: int | None = None  # see `match_columns`
    preprocessor: Preprocessor | None = None

    @cached_property
    def text_features(self) -> tuple[str, ...]:
        """The features whose cells need not be numbers."""
        columns = self.preprocessor.columns if self.preprocessor else ()
        return tuple(column.name for column in columns if column.feature_type != "numeric")

    @property
    def encoded_features(self) -> tuple[str, ...]:
        return self.preprocessor.encoded_features if self.preprocessor else self.features

    @property
    def categorical_columns(self) -> dict[int, EncodedColumn]:
        return self.preprocessor.categorical_columns if self.preprocessor else {}

    def get_feature_index(self, encoded_index: int) -> int:
        return int(self.preprocessor.feature_indices[encoded_index]) if self.preprocessor else encoded_index

    def encode_rows(self, rows: FloatArray) -> Matrix:
        return self.preprocessor.encode_rows(rows)[0] if self.preprocessor else rows  # type: ignore[return-value]

    def read_rows(self, table: Table, labels: CategoryLabels | None = None) -> FloatArray:
        """Return the feature rows, as `Preprocessor` takes them, and add their categories to `labels`.

        The rows of a sparse table are a `csr_array`, unless columns must be selected or read as categories.
        """
        if table.sparse is not None:
            if table.sparse.shape[1] == len(self.features) and not self.text_features:
                return table.sparse  # type: ignore[no-any-return]
            # Matching the names first rejects a wrong column count before any memory is allocated.
            empty_table = Table(np.empty((0, table.sparse.shape[1])))
            match_columns(empty_table, self.features, self.unnamed_column_count)
            table = densify_table(table)
        if not self.preprocessor or not self.text_features:
            return select_columns(table, self.features, self.unnamed_column_count)
        rows = np.empty((len(table.values), len(self.features)), order="F")
        if not len(rows):
            return rows
        names, indices = get_column_names(table), match_columns(table, self.features, self.unnamed_column_count)
        for feature_index, (column, index) in enumerate(zip(self.preprocessor.columns, indices.tolist(), strict=True)):
            if column.categories:
                codes, categories = read_categories(table, names[index])
                index_by_category = self._category_indices[feature_index].copy()
                model_codes = [index_by_category.setdefault(name, len(index_by_category)) for name in categories]
                rows[:, feature_index] = np.array([*model_codes, np.nan])[codes]
                if labels is not None:
                    labels[feature_index] = list(index_by_category)
            elif names[index] not in table.column_errors:
                rows[:, feature_index] = table.values[:, index]
            elif column.feature_type == "boolean":
                rows[:, feature_index] = read_booleans(table, names[index])
            else:
                raise table.column_errors[names[index]].replace(column=column.name)
        return rows

    def count_missing_values(self, table: Table) -> Vector:
        """Return the number of missing values of each feature. An absent column is missing in every row."""
        if table.sparse is not None:
            return np.zeros(len(self.features))
        with suppress(Invalid):
            missing_counts: Vector = np.isnan(self.read_rows(table)).sum(axis=0, dtype=np.float64)
            return missing_counts
        is_absent = np.array(find_column_indices(self.features, get_column_names(table))) < 0
        return np.where(is_absent, float(len(table.values)), 0.0)

    @cached_property
    def _category_indices(self) -> dict[int, dict[str, int]]:
        return {
            feature_index: {category: index for index, category in enumerate(column.categories)}
            for feature_index, column in self.categorical_columns.items()
        }


def densify_table(table: Table) -> Table:
    """Return `table` with its sparse matrix, if it has one, converted to dense values."""
    if table.sparse is None:
        return table
    reserve_memory(8 * math.prod(table.sparse.shape))
    return Table(table.sparse.toarray())
