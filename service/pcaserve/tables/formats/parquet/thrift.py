"""Parses the subset of Thrift's compact protocol that Parquet's footer and page headers use.

No library exposes page headers, and PyArrow's metadata accessors can abort the process on a corrupt footer.
"""

from typing import Any

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _STRUCT = 1, 2, 3, 4, 5, 6, 7, 8, 9, 12
_MAX_DEPTH = 12
_CORRUPT_MESSAGE = "its metadata is corrupt"


def read_struct(body: bytes, offset: int, first_list_only: bool = False, depth: int = 0) -> tuple[dict[int, Any], int]:
    """Return the integers, lists and structs of a struct by field id, and its end offset. Skip other types.

    With `first_list_only`, stop at the first list of structs, and return its length and first item.
    """
    fields: dict[int, Any] = {}
    field_id = 0
    while header := body[offset]:
        field_type, offset = header & 15, offset + 1
        if header > 15:
            field_id += header >> 4
        else:
            field_id, offset = _read_value(body, offset, _I16, depth)
        if field_type == _LIST and first_list_only:
            length, _, offset = _read_list_header(body, offset)
            return {field_id: (length, read_struct(body, offset)[0])}, offset
        # Small integers and short strings are most of a footer, so they are handled without a call.
        if _I16 <= field_type <= _I64 and not body[offset] & 0b1000_0001:
            fields[field_id], offset = body[offset] >> 1, offset + 1
        elif field_type == _BINARY and body[offset] < 128:
            offset += 1 + body[offset]
        elif field_type > _FALSE:
            fields[field_id], offset = _read_value(body, offset, field_type, depth)
    return fields, offset + 1


def _read_value(body: bytes, offset: int, value_type: int, depth: int) -> tuple[Any, int]:
    if _I16 <= value_type <= _I64:
        value, offset = (body[offset], offset + 1) if body[offset] < 128 else _read_varint(body, offset)
        return (value >> 1) ^ -(value & 1), offset
    if value_type == _BINARY:
        length, offset = _read_varint(body, offset)
        return None, offset + length
    if value_type == _STRUCT and depth < _MAX_DEPTH:
        return read_struct(body, offset, False, depth + 1)
    if value_type == _LIST and depth < _MAX_DEPTH:
        length, item_type, offset = _read_list_header(body, offset)
        items = []
        for _ in range(length):
            item, offset = _read_value(body, offset, item_type, depth + 1)
            items.append(item)
        return items, offset
    if value_type in (_TRUE, _FALSE, _BYTE, _DOUBLE) and offset < len(body):
        return None, offset + (8 if value_type == _DOUBLE else 1)
    raise ValueError(_CORRUPT_MESSAGE)


def _read_list_header(body: bytes, offset: int) -> tuple[int, int, int]:
    length, item_type = body[offset] >> 4, body[offset] & 15
    length, offset = (length, offset + 1) if length < 15 else _read_varint(body, offset + 1)
    return length, item_type, offset


def _read_varint(body: bytes, offset: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte, offset = body[offset], offset + 1
        value |= (byte & 127) << shift
        if byte < 128:
            return value, offset
    raise ValueError(_CORRUPT_MESSAGE)
