"""Reads JSON and JSON Lines of any size and shape, in chunks, so that no parser holds the GIL for long."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from typing import Any

from pcaserve.errors import Unreadable
from pcaserve.tables.context import CHUNK_BYTES, ReadContext, count_byte, get_line_number
from pcaserve.tables.decoding import convert_to_utf8, normalize_line_endings
from pcaserve.tables.formats.json.parser import JsonChunk, parse_json
from pcaserve.tables.formats.json.row_reader import RowReader
from pcaserve.tables.formats.json.scanner import RowArray, check_depth
from pcaserve.tables.table import Table

_LINE_BREAK = re.compile(rb"\n(\s*)")
_NON_BLANK_LINE = re.compile(rb"\S[^\n]*")
_NON_WHITESPACE = re.compile(rb"\S")
_COMMA = re.compile(rb"\s*,")
_JSON_LINES_HINT = "JSON Lines has one complete object or array on each line. For other JSON, use application/json."


def read_chunked_rows(body: bytes, rows: RowArray, names: tuple[str, ...] | None, context: ReadContext) -> Table:
    """Read the array of rows that a scan has located."""
    reader = RowReader(names, context)
    for chunk, row_count in _split_array(body, rows, context):
        reader.add_chunk(chunk, row_count)
        context.check_shape(rows.row_count, reader.column_count)
    return reader.build_table(lambda as_text: _parse_rows(_split_array(body, rows, context), as_text))


def read_json_lines(body: bytes, context: ReadContext) -> Table:
    """Read one object or array from each line that is not blank."""
    body = normalize_line_endings(convert_to_utf8(body, context.options.charset or context.charset))

    def get_line(row_index: int) -> int:
        return get_line_number(body, next(islice(_NON_BLANK_LINE.finditer(body), row_index, None)).start())

    reader = RowReader(None, context, get_line)
    for chunk, line_count in _split_lines(body, context):
        expected_row_count = reader.row_count + line_count
        check_depth(chunk.text)
        try:
            reader.add_chunk(chunk, count_byte(chunk.text, b"{"))  # an invalid line can contain many rows
        except Unreadable as error:
            raise error.replace(hint=_JSON_LINES_HINT) from None
        if reader.row_count != expected_row_count:
            raise Unreadable("bad_json", "The number of rows differs from the number of lines.", hint=_JSON_LINES_HINT)
    return reader.build_table(lambda as_text: _parse_rows(_split_lines(body, context), as_text))


def _split_array(body: bytes, rows: RowArray, context: ReadContext) -> Iterator[tuple[JsonChunk, int]]:
    """Yield consecutive rows as JSON arrays, each with its row count."""
    inner_points = (point for point in rows.split_points if point[1] < rows.row_count)
    split_points = [(rows.start + 1, 0), *inner_points, (rows.end or 0, rows.row_count)]
    for (start, first_row), (end, end_row) in pairwise(split_points):
        if first_row:
            comma_match = _COMMA.match(body, start)
            if not comma_match:
                raise Unreadable("bad_json", "A comma is missing between two rows.", line=get_line_number(body, start))
            start = comma_match.end()
        _check_column_count(body, start, end, end_row - first_row, context)
        yield _build_chunk(body, start, memoryview(body)[start:end]), end_row - first_row


def _split_lines(body: bytes, context: ReadContext) -> Iterator[tuple[JsonChunk, int]]:
    """Yield consecutive lines as JSON arrays, each with its line count."""
    end = 0
    while match := _NON_WHITESPACE.search(body, end):
        start = match.start()
        end = body.find(b"\n", start + CHUNK_BYTES // 2) + 1 or len(body)
        _check_column_count(body, start, end, count_byte(body, b"\n", start, end - 1) + 1, context)
        # A comma replaces each line break, so that offsets do not change.
        text, break_count = _LINE_BREAK.subn(rb",\1", body[start:end].rstrip())
        yield _build_chunk(body, start, text), break_count + 1


def _build_chunk(body: bytes, start: int, rows: bytes | memoryview) -> JsonChunk:
    return JsonChunk(b"".join((b"[", rows, b"]")), lambda offset: get_line_number(body, start + offset - 1))


def _parse_rows(chunks: Iterable[tuple[JsonChunk, int]], numbers_as_text: bool) -> Iterator[Any]:
    for chunk, _ in chunks:
        yield from parse_json(chunk, numbers_as_text)


def _check_column_count(body: bytes, start: int, end: int, row_count: int, context: ReadContext) -> None:
    """Check the column limit before parsing an oversized chunk, most of which is a single row."""
    if end - start > 2 * CHUNK_BYTES:
        context.check_shape(0, count_byte(body, b",", start, end) - CHUNK_BYTES // 2 * (row_count > 1))
