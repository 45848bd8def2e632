"""Writes results as CSV. orjson formats the numbers, so that no Python object is created for each."""

import re
from itertools import groupby
from typing import Any

import numpy as np
import orjson

from pcaserve.memory_budget import reserve_memory
from pcaserve.tables.formats.output_columns import list_output_columns
from pcaserve.tables.table import ByteChunks, Dtype, OutputTable
lazy from pcaserve.tables.parsing.polars_conversion import format_series

_CHUNK_CELLS = 50_000
# A spreadsheet evaluates a cell that starts with one of these characters, also after whitespace, unless it is a number.
_NUMBER_PATTERN = r"[+-]?[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?\Z"
_match_formula = re.compile(rf"(?!{_NUMBER_PATTERN})(?:\s*[=+\-@＝＋－＠]|[\t\r\n])").match
_find_special_character = re.compile(r'[,"\r\n]').search


def write_csv(output: OutputTable, dtype: Dtype) -> ByteChunks:
    """Serialize `output`. The first chunk is the header."""
    reserve_memory(3 * output.values.nbytes)
    columns = list_output_columns(output, dtype)
    chunks: ByteChunks = [b",".join(map(_format_text, columns)) + b"\n"]
    # Adjacent columns of one numeric type are formatted in one call.
    groups = [(group_key, list(group)) for group_key, group in groupby(columns.values(), _get_group_key)]
    chunk_row_count = _CHUNK_CELLS // max(len(output.columns), 1) + 1
    for start in range(0, len(output.values), chunk_row_count):
        rows = slice(start, start + chunk_row_count)
        fragments = [*_format_group(group_key, [cells[rows] for cells in group]) for group_key, group in groups]
        lines = list(map(b",".join, zip(*fragments, strict=True))) if len(fragments) > 1 else fragments[0]
        chunks.append(b"\n".join(lines if len(columns) > 1 else [line or b'""' for line in lines]) + b"\n")
    return chunks


def _get_group_key(cells: Any) -> str:
    if not isinstance(cells, np.ndarray):
        return "text"
    return "vector" if cells.ndim == 2 else cells.dtype.str


def _format_group(group_key: str, columns: list[Any]) -> list[list[bytes]]:
    """Format adjacent `columns` as one or more lists, each with one CSV fragment per row."""
    if group_key == "text":
        text_columns = (cells if isinstance(cells, list | tuple) else format_series(cells) for cells in columns)
        return [list(map(_format_text, cells)) for cells in text_columns]
    matrix = columns[0] if group_key == "vector" else np.array(columns).T
    text = orjson.dumps(np.ascontiguousarray(matrix), option=orjson.OPT_SERIALIZE_NUMPY)[2:-2]
    if group_key == "vector":
        return [[b'"[%b]"' % row for row in text.split(b"],[")]]
    return [(text.replace(b"null", b"") if b"n" in text else text).split(b"],[")]


def _format_text(cell: str | None) -> bytes:
    """Escape a cell against formula injection, and quote it if necessary."""
    if not cell:
        return b""
    if not cell.isalnum():
        cell = "'" + cell if _match_formula(cell) else cell
        cell = '"' + cell.replace('"', '""') + '"' if _find_special_character(cell) else cell
    return cell.encode()
