"""Decodes rows of JSON objects into structs, which is faster than dicts, if all have the first row's keys and types."""

from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import orjson

from pcaserve.memory_budget import reserve_memory
from pcaserve.tables.array_utils import Matrix
from pcaserve.tables.context import OBJECT_BYTES
from pcaserve.tables.parsing.blocks import NUMERIC_TYPES, pack_rows

# Building a typed decoder is worthwhile only for many rows, and is too slow for very many keys.
_MIN_BYTES, _MAX_KEYS = 16_384, 4_096


class ObjectKeys(NamedTuple):
    """The keys of the first row: all in order, those with a number or null, and the others."""

    names: tuple[str, ...]
    numeric_names: tuple[str, ...]
    non_numeric_names: tuple[str, ...]


def find_keys(text: bytes, max_row_count: int) -> ObjectKeys | None:
    """Return the keys of the first object in the array `text`, or None if a typed decoder would not be faster."""
    if len(text) < _MIN_BYTES:
        return None
    try:
        first_row = orjson.loads(text[1 : text.find(b"}") + 1])
    except ValueError:
        return None
    # A struct has a slot for every key, even if most rows lack most keys.
    if type(first_row) is not dict or not 1 < len(first_row) <= _MAX_KEYS or max_row_count * len(first_row) > len(text):
        return None
    numeric_names = tuple(name for name, cell in first_row.items() if type(cell) in NUMERIC_TYPES)
    non_numeric_names = tuple(name for name, cell in first_row.items() if type(cell) not in NUMERIC_TYPES)
    return ObjectKeys(tuple(first_row), numeric_names, non_numeric_names)


def decode_objects(text: bytes, keys: ObjectKeys) -> tuple[Matrix, list[list[Any]]] | None:
    """Return the matrix of the numeric keys and the cells of each other key, or None if a row does not match `keys`."""
    try:
        rows = _build_decoder(keys).decode(text)
    except ValueError, TypeError, msgspec.MsgspecError:
        return None
    numeric_count, astuple = len(keys.numeric_names), msgspec.structs.astuple
    reserve_memory(OBJECT_BYTES * len(keys.non_numeric_names) * len(rows))
    columns = [list(map(attrgetter(f"f{index}"), rows)) for index in range(numeric_count, len(keys.names))]
    return pack_rows(rows, numeric_count, (lambda row: astuple(row)[:numeric_count]) if columns else astuple), columns


@lru_cache(maxsize=64)
def _build_decoder(keys: ObjectKeys) -> msgspec.json.Decoder[list[Any]]:
    names = {f"f{index}": name for index, name in enumerate(keys.numeric_names + keys.non_numeric_names)}
    numeric_count = len(keys.numeric_names)
    fields = [(field, float | None if index < numeric_count else Any, None) for index, field in enumerate(names)]
    row_class = msgspec.defstruct("Row", fields, rename=names, forbid_unknown_fields=True, gc=False)
    return msgspec.json.Decoder(list[row_class])  # type: ignore[valid-type]
