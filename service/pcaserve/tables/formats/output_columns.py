"""Lists the columns of a result in the order and with the names that the tabular formats share."""

from typing import Any

import numpy as np

from pcaserve.tables.array_utils import cast_output
from pcaserve.tables.table import Dtype, OutputTable, TypedCells


def list_output_columns(output: OutputTable, dtype: Dtype, preserve_id_type: bool = False) -> dict[str, Any]:
    """Return each column by name, as an array, a matrix (the vector column), a list of text or a Polars series.

    An id, passthrough or extra column with a duplicate name gets underscores appended. With `typed_ids`, the ids
    have the type of their input column.
    """
    values = cast_output(output, dtype)
    results: dict[str, Any] = (
        {output.vector_column: values} if output.vector_column else dict(zip(output.columns, values.T, strict=True))
    )
    results |= {name: results[name] != 0 for name in output.boolean_columns}
    results |= output.text_columns
    inputs: dict[str, Any] = {}

    def add_column(columns: dict[str, Any], name: str, cells: Any) -> None:
        while name in results or name in inputs:
            name += "_"
        columns[name] = cells

    for name, cells in output.extra_columns.items():
        is_float = isinstance(cells, np.ndarray) and cells.dtype.kind == "f"
        add_column(results, name, np.asarray(cells, dtype) if is_float else cells)
    if (ids := output.ids) is not None and output.id_column not in {series.name for series in output.passthrough}:
        add_column(
            inputs, output.id_column or "id", ids.series if preserve_id_type and isinstance(ids, TypedCells) else ids
        )
    for series in output.passthrough:
        add_column(inputs, series.name, series)
    return inputs | results
