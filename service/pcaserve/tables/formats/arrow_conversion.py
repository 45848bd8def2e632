"""Converts a PyArrow table or record batch to a `Table`: numeric columns directly, and the others through Polars."""

from functools import cache
from typing import Any

import numpy as np
import orjson
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from pcaserve.tables.array_utils import Matrix
from pcaserve.tables.context import ReadContext
from pcaserve.tables.parsing.blocks import Block, NonNumericCells
from pcaserve.tables.parsing.polars_conversion import mark_categories, read_columns
from pcaserve.tables.table import Table

_FLOAT32_ID = pa.float32().id
_TENSOR_TYPE_IDS = frozenset(pa.from_numpy_dtype(np.dtype(code)).id for code in "bBhHiIqQfd")
_STRING_TYPE_IDS = frozenset({pa.string().id, pa.large_string().id})
_MAX_DECIMAL128_PRECISION = 38
# Python parses the strings of this many rows before Polars has planned its query.
_MAX_PYTHON_ROWS = 64


def read_arrow_table(table: Any, context: ReadContext, is_dictionary_categorical: bool = False) -> Table:
    """Convert `table`. Parquet uses dictionaries for compression, so there only pandas' metadata marks categories."""
    context.check_shape(table.num_rows, table.num_columns)
    schema = table.schema
    names, types = schema.names, schema.types
    pandas_metadata = orjson.loads(schema.metadata.get(b"pandas", b"{}")) if schema.metadata else {}
    id_indices = []
    for index_level in pandas_metadata.get("index_columns", ()):
        if isinstance(index_level, str) and index_level in names:
            id_indices.append(names.index(index_level))
        elif isinstance(index_level, dict) and (
            index_level.get("name") or (index_level["start"], index_level["step"]) != (0, 1)
        ):
            index_values = range(index_level["start"], index_level["stop"], index_level["step"])
            if len(index_values) == table.num_rows:
                id_indices.append(len(names))
                names.append(str(index_level.get("name") or ""))
                table = table.append_column("", pa.array(index_values, pa.int64()))
    column_type_ids = {index: arrow_type.id for index, arrow_type in enumerate(types) if index not in id_indices}
    numeric_indices = [index for index, type_id in column_type_ids.items() if type_id in _TENSOR_TYPE_IDS]
    is_float32 = all(column_type_ids[index] == _FLOAT32_ID for index in numeric_indices)
    values = convert_numbers(
        table if len(numeric_indices) == table.num_columns else table.select(numeric_indices), is_float32
    )
    get_series = cache(lambda index: _convert_column(table.column(index), context))
    block = Block(values, numeric_indices)
    categorical_names = [
        column.get("field_name")
        for column in pandas_metadata.get("columns", ())
        if column.get("pandas_type") == "categorical"
    ]
    for index, type_id in column_type_ids.items() if len(numeric_indices) < len(types) else ():
        if type_id in _STRING_TYPE_IDS and table.num_rows <= _MAX_PYTHON_ROWS:
            block.non_numeric_cells[index] = NonNumericCells(range(table.num_rows), table.column(index).to_pylist())
        elif is_dictionary_categorical and pa.types.is_dictionary(types[index]):
            categorical_names.append(names[index])
    return mark_categories(read_columns(names, get_series, block, context, id_indices), categorical_names)


def convert_numbers(table: Any, is_float32: bool) -> Matrix:
    """Convert a table or record batch of integers and floats to a column-major matrix, with NaN for null."""
    dtype = np.float32 if is_float32 else np.float64
    if not table.num_columns or not table.num_rows:
        return np.empty(table.shape, dtype)
    batches = table.to_batches() if isinstance(table, pa.Table) else [table]
    if len(batches) == 1:
        values: Matrix = batches[0].to_tensor(null_to_nan=True, row_major=False).to_numpy().astype(dtype, copy=False)
        return values
    values, start = np.empty(table.shape, dtype, "F"), 0
    for batch in filter(len, batches):
        values[start : start + len(batch)] = batch.to_tensor(null_to_nan=True, row_major=False).to_numpy()
        start += len(batch)
    return values


def _convert_column(column: Any, context: ReadContext) -> pl.Series:
    """Convert an array or chunked array. A type that Polars cannot represent gives a column of empty structs."""
    chunks = [column] if isinstance(column, pa.Array) else column.chunks or [pa.array([], pa.null())]
    try:
        series = [_convert_array(chunk, context) for chunk in chunks]
    except pl.exceptions.PolarsError, pl.exceptions.PanicException, pa.ArrowNotImplementedError:
        return pl.Series([{"unsupported": None}]).new_from_index(0, len(column))
    return series[0] if len(series) == 1 else pl.concat(series)


def _convert_array(array: Any, context: ReadContext) -> pl.Series:
    arrow_type = array.type
    if isinstance(arrow_type, pa.BaseExtensionType):
        # A pandas period is stored as an integer, but is not a measurement.
        is_integer = pa.types.is_integer(arrow_type.storage_type)
        storage = array.storage.cast(pa.int64()).cast(pa.duration("s")) if is_integer else array.storage
        return _convert_array(storage, context)
    if pa.types.is_dictionary(arrow_type):
        # Polars would convert a dictionary to categories, which it keeps in one pool for the whole process.
        return _convert_array(array.dictionary, context).gather(pl.Series(array.indices))
    if pa.types.is_run_end_encoded(arrow_type):
        run_indices = np.searchsorted(array.run_ends.to_numpy(), array.offset + np.arange(len(array)), "right")
        return _convert_array(array.values, context).gather(run_indices)
    if pa.types.is_timestamp(arrow_type) and (arrow_type.tz or "").startswith(("+", "-")):
        array = array.cast(pa.timestamp(arrow_type.unit, "UTC"))  # Polars supports only named time zones
    elif pa.types.is_decimal(arrow_type) and not pa.types.is_decimal128(arrow_type):
        fits_decimal128 = arrow_type.precision <= _MAX_DECIMAL128_PRECISION
        array = array.cast(pa.decimal128(arrow_type.precision, arrow_type.scale) if fits_decimal128 else pa.string())
    elif pa.types.is_list_view(arrow_type) or pa.types.is_large_list_view(arrow_type):
        lengths = pc.list_value_length(array).fill_null(0).to_numpy()
        offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
        # Views can overlap, so the item count can far exceed the stored value count.
        context.check_shape(int(offsets[-1]), 1)
        if not pa.types.is_primitive(arrow_type.value_type):
            context.check_decompressed_size(len(array) * array.values.nbytes)
        array = pa.LargeListArray.from_arrays(offsets, array.flatten(), mask=array.is_null())
    return pl.Series(array)
