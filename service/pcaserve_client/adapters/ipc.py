"""Decoding of Arrow IPC streams to NumPy arrays, with nanoarrow, so that pyarrow is not required.

Import this module on first use: Python before 3.15 has no lazy imports, and nanoarrow is slow to load.
"""

from collections.abc import Sequence
from itertools import dropwhile
from typing import Any

import nanoarrow
import numpy as np
from nanoarrow.ipc import InputStream
from numpy.typing import NDArray


def read_columns(contents: Sequence[bytes], first_name: str) -> dict[str, NDArray[Any]]:
    """Return the concatenated float, boolean and string columns of Arrow streams, from the column `first_name` on."""
    chunks: dict[str, list[NDArray[Any]]] = {}
    for content in contents:
        with InputStream.from_readable(content) as stream:
            batches = nanoarrow.c_array_stream(stream)
            schema = batches.get_schema()
            for batch in list(batches) or [nanoarrow.c_array([], schema)]:  # an empty table may have no batch
                for column in dropwhile(lambda column: column.schema.name != first_name, batch.children):
                    chunks.setdefault(column.schema.name, []).append(_to_numpy(column))
    return {name: arrays[0] if len(arrays) == 1 else np.concatenate(arrays) for name, arrays in chunks.items()}


def read_column_formats(content: bytes) -> dict[str, str]:
    """Return each column's format string in the Arrow C data interface, such as `g` for float64."""
    with InputStream.from_readable(content) as stream:
        return {field.name: field.format for field in nanoarrow.c_array_stream(stream).get_schema().children}


def _to_numpy(column: Any) -> NDArray[Any]:
    column_format = column.schema.format
    if column_format in ("f", "g") and not column.null_count:
        return np.asarray(column.view().buffer(1))
    if column_format in ("u", "U"):
        return _decode_strings(column)
    return np.asarray(nanoarrow.Array(column).to_pysequence(handle_nulls=nanoarrow.nulls_as_sentinel()))


def _decode_strings(column: Any) -> NDArray[np.object_]:
    """Decode the non-empty cells, and leave the others None. nanoarrow would iterate over every null in Python."""
    cells = np.full(column.length, None)
    if column.null_count < column.length:
        offsets, content = np.asarray(column.view().buffer(1)), bytes(column.view().buffer(2))
        indices = np.flatnonzero(np.diff(offsets))
        bounds = zip(offsets[indices].tolist(), offsets[indices + 1].tolist(), strict=True)
        cells[indices] = [content[start:end].decode() for start, end in bounds]
    return cells
