"""Writes results as Arrow streams, Arrow files and Parquet."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
lazy import polars as pl
lazy import pyarrow.parquet as pq

from pcaserve.memory_budget import reserve_memory
from pcaserve.tables.formats.output_columns import list_output_columns
from pcaserve.tables.table import ByteChunks, Dtype, OutputTable

# The memory that PyArrow uses to write a column of any length.
_COLUMN_BYTES = 8_192
# Without options, PyArrow builds them from environment variables on every call.
_IPC_OPTIONS = pa.ipc.IpcWriteOptions()


def build_arrow_table(output: OutputTable, dtype: Dtype = "float64", preserve_id_type: bool = False) -> Any:
    """Convert `output` to a `pyarrow.Table`, with null for NaN. With `typed_ids`, ids keep their input type."""
    # Reserve memory for the table and for its serialized form.
    reserve_memory(2 * output.values.nbytes + _COLUMN_BYTES * len(output.columns))
    columns = list_output_columns(output, dtype, preserve_id_type)
    has_nan = bool(output.extra_columns) or bool(np.isnan(output.values).any())
    return pa.Table.from_arrays([_convert_column(cells, has_nan) for cells in columns.values()], list(columns))


def write_arrow_stream(output: OutputTable, dtype: Dtype) -> ByteChunks:
    """Serialize `output` in the IPC stream format."""
    return _write_table(partial(pa.ipc.new_stream, options=_IPC_OPTIONS), build_arrow_table(output, dtype))


def write_arrow_file(output: OutputTable, dtype: Dtype) -> ByteChunks:
    """Serialize `output` in the IPC file format, which is also Feather version 2."""
    return _write_table(partial(pa.ipc.new_file, options=_IPC_OPTIONS), build_arrow_table(output, dtype))


def write_parquet(output: OutputTable, dtype: Dtype) -> ByteChunks:
    """Serialize `output` as Parquet. Floats are seldom repeated, so only strings are dictionary-encoded."""
    table = build_arrow_table(output, dtype)
    string_column_names = [field.name for field in table.schema if field.type == pa.large_string()]
    return _write_table(partial(pq.ParquetWriter, use_dictionary=string_column_names), table)


def _write_table(open_writer: Callable[[Any, Any], Any], table: Any) -> ByteChunks:
    stream = pa.BufferOutputStream()
    with open_writer(stream, table.schema) as writer:
        writer.write_table(table)
    return [memoryview(stream.getvalue()).cast("B")]


def _convert_column(cells: Any, has_nan: bool) -> Any:
    if isinstance(cells, list | tuple):
        return pa.array(cells, pa.large_string())
    if not isinstance(cells, np.ndarray):
        # The oldest level uses strings instead of string views, so every Arrow library reads it.
        return cells.to_arrow(compat_level=pl.CompatLevel.oldest())
    if cells.dtype == np.float64 and not has_nan:  # `pa.array` takes twice as long on a few rows
        array = pa.Array.from_buffers(pa.float64(), cells.size, [None, pa.py_buffer(cells.ravel())], 0)
    else:
        array = pa.array(cells.ravel(), from_pandas=has_nan)
    return array if cells.ndim == 1 else pa.FixedSizeListArray.from_arrays(array, cells.shape[1])
