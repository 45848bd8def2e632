"""Conversion between callers' tables and the model's tables, for in-process scoring."""

from typing import Any

import numpy as np

from pcaserve.limits import Limits
from pcaserve.tables import ARROW, ExpectedColumns, OutputTable, ReadOptions, Table, read_table, write_table
from pcaserve.tables.array_utils import build_text_reader
from pcaserve_client.adapters import ResultLayout, TableAdapter

_NO_LIMITS = Limits(2**62, 2**62)


def read_input(adapter: TableAdapter, expected_columns: ExpectedColumns, needs_native_columns: bool) -> Table:
    """Return the `Table` that the server would read from the adapter's request body."""
    # For a few rows, serialization would cost many times as much as scoring.
    if not needs_native_columns and (matrix := adapter.to_matrix()):
        values, names = matrix
        float_values = values if values.dtype.char in "fd" else values.astype(np.float64)
        return Table(
            float_values,
            names,
            read_text=lambda name: build_text_reader(values, names)(name),
            is_positional=names is None,
        )
    upload = adapter.serialize_rows(slice(None))
    return read_table(b"".join(upload.iter_chunks()), upload.media_type, ReadOptions(), expected_columns, _NO_LIMITS)


def build_result(adapter: TableAdapter, output: OutputTable, layout: ResultLayout, operation: str) -> Any:
    """Return the table that the client would build from the server's response."""
    if adapter.get_response_type(operation) != ARROW:
        return output.values
    has_duplicate_names = output.extra_columns and not output.extra_columns.keys().isdisjoint(output.columns)
    needs_arrow = output.ids is not None or output.passthrough or output.vector_column or output.text_columns
    if needs_arrow or has_duplicate_names:
        input_names: set[str | None] = {column.name for column in output.passthrough}
        input_names |= {output.id_column} if output.ids is not None else set()
        layout = layout._replace(input_column_count=len(input_names))
        return adapter.deserialize_table([b"".join(write_table(output, ARROW))], layout)
    if not (extra_names := layout.select_columns(list(output.extra_columns))):
        return adapter.from_matrix(output.values, output.columns, layout.version)
    columns = dict(zip(output.columns, output.values.T, strict=True))
    columns |= {name: columns[name] != 0 for name in output.boolean_columns}
    for name in extra_names:
        cells = output.extra_columns[name]
        columns[name] = np.asarray(cells, getattr(cells, "dtype", object))
    return adapter.from_columns(columns, layout.version)
