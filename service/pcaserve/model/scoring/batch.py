"""The rows of a scoring request, with the input columns that are returned with the result."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic_core import to_jsonable_python

from pcaserve.errors import Invalid
from pcaserve.model.features.matching import (
    find_column_indices,
    get_column_names,
    get_text_column,
    is_unnamed,
    match_columns,
)
from pcaserve.model.features.reader import CategoryLabels, FeatureReader
from pcaserve.model.messages import format_names
from pcaserve.model.options import ScoreOptions
from pcaserve.pca.core.arrays import FloatArray, Mask, Matrix
from pcaserve.tables import Cells, OutputTable, Table, read_series
from pcaserve.tables.table import Series


@dataclass(slots=True)
class Batch:
    """The rows of a table, matched to a model's features."""

    rows: FloatArray  # feature rows, with NaN for a missing value
    labels: CategoryLabels
    ids: Cells | None
    id_column: str | None
    missing_mask: Mask | None  # None unless imputing
    passthrough: Sequence[Series] = ()
    input_description: dict[str, Any] | None = None

    @property
    def is_imputing(self) -> bool:
        return self.missing_mask is not None

    def to_fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = {} if self.ids is None else {"ids": self.ids}
        if self.passthrough:
            columns = {series.name: series.to_list() for series in self.passthrough}
            fields["passthrough"] = to_jsonable_python(columns, bytes_mode="base64")
        if self.missing_mask is not None:
            fields["imputed"] = self.missing_mask.any(axis=1)
        if self.input_description:
            fields["input"] = self.input_description
        return fields

    def to_output(self, values: Matrix, columns: tuple[str, ...], **extra_columns: Any) -> OutputTable:
        if self.missing_mask is not None:
            extra_columns["imputed"] = self.missing_mask.any(axis=1)
        return OutputTable(values, columns, (), extra_columns, self.ids, self.id_column, self.passthrough)


def build_batch(
    table: Table,
    rows: FloatArray,
    options: ScoreOptions,
    reader: FeatureReader,
    default_id_column: str | None,
    should_impute: bool,
    labels: CategoryLabels,
) -> Batch:
    """Return the batch of `rows`, which `reader` read from `table`."""
    batch = Batch(rows, labels, table.ids, table.id_column, np.isnan(rows) if should_impute else None)
    if options.id_column:
        if not (id_column := get_text_column(table, options.id_column)):
            raise _build_unknown_column_error(table, "id_column", options.id_column)
        batch.id_column, batch.ids = id_column
    # In an unnamed table, the id column is known only if the layout is that of the training table.
    elif default_id_column and (not is_unnamed(table) or len(get_column_names(table)) == reader.unnamed_column_count):
        batch.id_column, batch.ids = get_text_column(table, default_id_column) or (table.id_column, table.ids)
    if options.passthrough:
        batch.passthrough = _read_passthrough(table, options.passthrough, batch.id_column)
    if options.describe_input:
        batch.input_description = _describe_input(table, batch, reader)
    return batch


def _read_passthrough(table: Table, columns: list[str], id_column: str | None) -> list[Series]:
    """Return `columns` in their own types, except `id_column`, which is always returned."""
    names, columns = get_column_names(table), [column for column in dict.fromkeys(columns) if column != id_column]
    indices = find_column_indices(columns, names)
    if -1 in indices and (names or len(table.values)):
        raise _build_unknown_column_error(table, "passthrough", columns[indices.index(-1)])
    return [read_series(table, names[index]) for index in indices if index >= 0]


def _describe_input(table: Table, batch: Batch, reader: FeatureReader) -> dict[str, Any]:
    row_count, names = len(table.values), get_column_names(table)
    indices = match_columns(table, reader.features, reader.unnamed_column_count) if row_count and names else ()
    used_columns = {batch.id_column} | {series.name for series in batch.passthrough}
    used_columns |= {names[index] for index in indices}
    missing_mask = np.zeros((0, 0), bool) if batch.missing_mask is None else batch.missing_mask
    return {
        "lines": list(map(table.get_line, range(row_count))) if table.get_line else None,
        "ignored_columns": [name for name in names if name not in used_columns],
        "imputed_cells": [
            {"row": row, "columns": [reader.features[index] for index in np.flatnonzero(missing_mask[row])]}
            for row in np.flatnonzero(missing_mask.any(axis=1)).tolist()
        ],
    }


def _build_unknown_column_error(table: Table, option: str, column: str) -> Invalid:
    column_list = format_names(get_column_names(table)) or "unnamed"
    message = f"{option} names {column!r}, but the table's columns are {column_list}."
    return Invalid("unknown_column", message, column=column, option=option)
