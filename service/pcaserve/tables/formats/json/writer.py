"""Writes JSON responses without creating a Python object for each number."""

from typing import Any

import numpy as np
import orjson

from pcaserve.memory_budget import reserve_memory
from pcaserve.tables.context import CHUNK_BYTES
from pcaserve.tables.table import ByteChunks, Dtype, OutputTable, TypedCells

_CHUNK_CELLS = CHUNK_BYTES // 20
_INITIAL_LIST_STEP = 256
_SEQUENCE_TYPES = frozenset((np.ndarray, list, tuple, TypedCells))


def write_json(fields: dict[str, Any]) -> ByteChunks:
    """Serialize one object. Large arrays and lists are written in chunks, since orjson holds the GIL."""
    chunked_names = [
        name
        for name, value in fields.items()
        if type(value) in _SEQUENCE_TYPES
        and (value.size > _CHUNK_CELLS if type(value) is np.ndarray else len(value) > 8 * _INITIAL_LIST_STEP)
    ]
    if not chunked_names:
        return [_serialize_value(fields)]
    chunks: ByteChunks = []
    for name, value in fields.items():
        chunks.append((b"," if chunks else b"{") + orjson.dumps(name) + b":")
        chunks.extend(_serialize_array_in_chunks(value) if name in chunked_names else [_serialize_value(value)])
    return [*chunks, b"}"]


def write_json_table(output: OutputTable, dtype: Dtype) -> ByteChunks:
    """Serialize `output` in the layout that `read_table` accepts. JSON has one number type, so `dtype` is ignored."""
    ids = {} if output.ids is None else {"ids": output.ids}
    return write_json({**ids, "columns": output.columns, "rows": output.values, **output.extra_columns})


def _serialize_array_in_chunks(items: Any) -> ByteChunks:
    chunks: ByteChunks = []
    start = 0
    step = max(_CHUNK_CELLS * len(items) // items.size, 1) if type(items) is np.ndarray else _INITIAL_LIST_STEP
    while start < len(items):
        chunk = _serialize_value(items[start : start + step])
        reserve_memory(len(chunk))
        chunks += [b"," if start else b"[", memoryview(chunk)[1:-1]]
        start += step
        step = max(min(step * CHUNK_BYTES // len(chunk), _CHUNK_CELLS), 1)
    return [*chunks, b"]"]


def _serialize_value(value: Any) -> bytes:
    return orjson.dumps(value, _convert_array, orjson.OPT_SERIALIZE_NUMPY)


def _convert_array(value: Any) -> Any:
    """Convert an array that orjson cannot serialize: one that is not C-contiguous, or that contains text."""
    if not isinstance(value, np.ndarray):
        raise TypeError
    return value.tolist() if value.flags.c_contiguous else np.ascontiguousarray(value)
