"""The adapter for a `pyarrow.Table` and other frames that Narwhals supports, which are sent as Arrow streams."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pcaserve_client.adapters.base import NamedMatrix, ResultLayout, TableAdapter
from pcaserve_client.media_types import ARROW
from pcaserve_client.upload import Upload
from pcaserve_client.versions import VersionIdentity

try:
    import pyarrow as pa
except ModuleNotFoundError as error:
    error.add_note("Frames other than Polars require pyarrow. Install pcaserve-client[pandas], or pyarrow itself.")
    raise


class ArrowAdapter(TableAdapter):
    def __init__(self, table: pa.Table, convert_result: Callable[[pa.Table], Any]) -> None:
        self._table = table
        self._convert_result = convert_result

    def __len__(self) -> int:
        return len(self._table)

    @property
    def nbytes(self) -> int:
        return int(self._table.nbytes)

    def serialize_rows(self, rows: slice) -> Upload:
        return build_arrow_upload(self._table[rows])

    def deserialize_table(self, contents: Sequence[bytes], layout: ResultLayout) -> Any:
        result = read_arrow_responses(contents, layout)
        for name in layout.select_input_columns(result.column_names, self._table.column_names):
            result = result.set_column(result.column_names.index(name), name, self._table[name])
        return self._convert_result(result)

    def to_matrix(self) -> NamedMatrix | None:
        schema = self._table.schema
        names, index_columns = tuple(schema.names), (schema.pandas_metadata or {}).get("index_columns", ())
        is_float_table = set(schema.types) in ({pa.float64()}, {pa.float32()})
        if not is_float_table or len(set(names)) < len(names) or any(name in names for name in index_columns):
            return None
        return stack_columns(self._table), names

    def from_columns(self, columns: dict[str, NDArray[Any]], version: VersionIdentity) -> Any:
        arrays = [
            pa.array(cells, pa.large_string() if cells.dtype == object else None, from_pandas=True)
            for cells in columns.values()
        ]
        return self._convert_result(pa.table(arrays, list(columns)))


def read_arrow_responses(contents: Sequence[bytes], layout: ResultLayout) -> pa.Table:
    """Return the columns of consecutive responses that belong in the result, without copying them."""
    table = pa.concat_tables(pa.ipc.open_stream(content).read_all() for content in contents)
    return table.select(layout.select_columns(table.column_names)) if layout.drops_error else table


def stack_columns(table: pa.Table) -> NDArray[Any]:
    """Copy a table of one float type into a column-major matrix, in which null is NaN."""
    values, start = np.empty(table.shape, table.schema[0].type.to_pandas_dtype(), order="F"), 0
    for batch in table.to_batches():
        for destination, column in zip(values[start : start + len(batch)].T, batch.columns, strict=True):
            destination[:] = column.to_numpy(zero_copy_only=False)
        start += len(batch)
    return values


def build_arrow_upload(table: pa.Table) -> Upload:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return Upload([memoryview(sink.getvalue()).cast("B")], ARROW)
