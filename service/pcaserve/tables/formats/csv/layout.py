"""Detects the layout of a CSV file from its first and last lines, before any row is converted."""

import csv
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import filterfalse
from typing import NamedTuple

from pcaserve.errors import Invalid
from pcaserve.tables.context import CHUNK_BYTES, ReadContext, count_byte, get_line_number
from pcaserve.tables.formats.csv.dialect import Dialect, detect_dialect
from pcaserve.tables.options import MAX_FOOTER_ROWS
from pcaserve.tables.parsing.blocks import Block
from pcaserve.tables.parsing.footer_detection import count_footer_rows
from pcaserve.tables.parsing.header_detection import Record, TableLayout, detect_layout
from pcaserve.tables.parsing.number_format import NumberFormat, are_unformatted_numbers
from pcaserve.tables.parsing.table_builder import INDEX_NAMES
from pcaserve.tables.table import Cells

_SEP_LINE = re.compile(rb'"?sep=([^"\r\n\x80-\xff])"?[,;]*\r?\n', re.IGNORECASE)
_MAX_FAST_PATH_HEADER_BYTES = 32_768


class CsvChunk(NamedTuple):
    """Complete records, as offsets in the body. A chunk that `is_in_place` ends the body and is not copied."""

    start: int
    end: int
    line: int
    line_count: int
    is_in_place: bool = False


class ParsedChunk(NamedTuple):
    """A converted chunk. `read_text` returns the cells of the column at an index."""

    chunk: CsvChunk
    row_count: int
    blocks: list[Block]
    read_text: Callable[[int], Cells]


@dataclass(frozen=True, slots=True)
class CsvLayout:
    """The detected dialect, number format and columns of a file, which apply to any range of its rows."""

    dialect: Dialect
    number_format: NumberFormat
    table: TableLayout
    names: list[str] | None
    column_count: int
    # The columns that are parsed as text. The others are parsed as unformatted numbers first.
    text_indices: frozenset[int]
    skipped_lines: tuple[int, ...]


def detect_csv_layout(head: bytes, delimiter: str | None, context: ReadContext) -> CsvLayout:
    """Detect the layout from `head`, which is UTF-8 and is the whole file or its first lines."""
    options, start, line = context.options, 0, 1
    if separator_match := _SEP_LINE.match(head):
        start, line, delimiter = separator_match.end(), 2, separator_match[1].decode()
    preamble_lines: list[int] = []
    while type(options.header) is int and line < options.header and start < len(head):
        end = head.find(b"\n", start) + 1 or len(head)
        if head[start:end].strip(b" \t\r\n,;"):
            preamble_lines.append(line)
        start, line = end, line + 1
    dialect, records = detect_dialect(head, start, line, options.delimiter or delimiter, context)
    number_format = NumberFormat.from_options(options, dialect.delimiter)
    # Numerical programs write whitespace-delimited files, usually with no header.
    table_layout = detect_layout(records, number_format, context, is_header_optional=dialect.delimiter == " ")
    rows = [record.cells for record in records if record.line > table_layout.last_header_line]
    number_format = number_format.infer_decimal(*row for row in rows)
    numeric_cells = (cell for row in rows for index, cell in enumerate(row) if index in table_layout.numeric_indices)
    if dialect.delimiter == "," or any("." in cell for cell in numeric_cells):
        number_format = number_format.with_default_decimal()
    if (names := table_layout.names) and _has_row_names(names, rows, head, table_layout):
        names = ["", *names]
    column_count = len(names) if names is not None else len(rows[0])
    text_names = {*INDEX_NAMES, *context.expected.text_columns}
    text_indices = {index for index in range(column_count) if (names[index] if names else f"x{index}") in text_names}
    for row in filterfalse(are_unformatted_numbers, rows) if number_format.decimal == "." else rows:
        values = map(number_format.parse_unformatted_cell, row)
        text_indices.update(index for index, value in enumerate(values) if row[index] and type(value) is not float)
    if context.expected.is_scoring:
        dialect = replace(dialect, empty_row_length=column_count)
        all_records = dialect.iter_records(head, start, len(head), line, context)
        data_records = (record for record in all_records if record.line > table_layout.last_header_line)
        table_layout = replace(table_layout, first_row=next(data_records, None))
    skipped_lines = (*preamble_lines, *table_layout.skipped_lines)
    return CsvLayout(dialect, number_format, table_layout, names, column_count, frozenset(text_indices), skipped_lines)


def detect_fast_path_layout(body: bytes, context: ReadContext) -> CsvLayout | None:
    """Return the layout of a comma-separated file whose first line names the features, or None for any other file.

    If the first and last rows have unformatted numbers for the features, there is no extra header row and no footer.
    This check is much faster than `detect_csv_layout`.
    """
    options, start = context.options, body.find(b"\n") + 1
    has_options = options.delimiter or options.decimal or options.comment or options.footer or options.transpose
    has_header = options.header in (None, True) and 0 < start <= _MAX_FAST_PATH_HEADER_BYTES
    if has_options or not has_header or body.find(b'"', start) >= 0:
        return None
    layout = _parse_fast_path_header(bytes(body[:start]), context.expected.features)
    if layout is None:
        return None
    last_start = max(body.rfind(b"\n", start, len(body) - 1) + 1, start)
    for offset in {start, last_start}:
        cells = body[offset : body.find(b"\n", offset) + 1 or None].split(b",")
        if len(cells) != layout.column_count:
            return None
        feature_bytes = b"".join([cells[index] for index in layout.table.feature_indices])
        if not feature_bytes.translate(None, b".+-eE\r\n").isdigit():
            return None
    if options.na_values:
        return replace(layout, number_format=NumberFormat.from_options(options).with_default_decimal())
    return layout


@lru_cache(maxsize=64)
def _parse_fast_path_header(header: bytes, features: tuple[str, ...]) -> CsvLayout | None:
    if header.count(b'"') % 2 or b"\r" in header.rstrip():
        return None
    names = [name.strip() for name in next(csv.reader([header.decode().rstrip()])) or [""]]
    indices = {name: index for index, name in enumerate(names)}
    if len(names) < 2 or not all(map(indices.__contains__, features)):
        return None
    feature_indices = frozenset(map(indices.__getitem__, features))
    table_layout = TableLayout(names, Record(2, 2, [], len(header)), 1, (), feature_indices, feature_indices)
    text_indices = frozenset(range(len(names))) - feature_indices
    dialect = Dialect(",", empty_row_length=len(names))
    return CsvLayout(dialect, NumberFormat(decimal="."), table_layout, names, len(names), text_indices, ())


def find_footer(body: bytes, start: int, layout: CsvLayout, context: ReadContext) -> tuple[int, tuple[int, ...]]:
    """Return the offset at which the rows that begin at `start` end, and the lines of the footer after them."""
    end = tail_start = _find_end_of_text(body, start, layout.dialect.delimiter)
    for _ in range(MAX_FOOTER_ROWS):
        tail_start = max(body.rfind(b"\n", start, max(tail_start - 1, start)) + 1, start)
    if count_byte(body, b'"', tail_start, end) % 2 and tail_start > start:
        # The tail would begin inside a quoted cell, so begin after that cell.
        tail_start = body.find(b"\n", body.find(b'"', tail_start, end), end) + 1 or end
    try:
        tail_records = list(
            replace(layout.dialect, empty_row_length=None).iter_records(body, tail_start, end, 0, context)
        )
    except Invalid:
        return end, ()  # converting the rows raises the error again, with its line
    footer_row_count = count_footer_rows(tail_records, layout.table, layout.column_count, layout.number_format, context)
    if not footer_row_count:
        return end, ()
    first_line = get_line_number(body, tail_start)
    end = (
        _find_end_of_text(body[tail_start : tail_records[-footer_row_count].offset], 0, layout.dialect.delimiter)
        + tail_start
    )
    return end, tuple(first_line + record.line for record in tail_records[-footer_row_count:])


def _find_end_of_text(body: bytes, start: int, delimiter: str) -> int:
    """Return the end of the last line that has a value. A spreadsheet can write a million empty rows after it."""
    end, window_size, text_length = len(body), 256, 0
    while end > start and not text_length:
        window_start = max(end - window_size, start)
        text_length = len(body[window_start:end].rstrip(b" \t\r\n\x1a" + delimiter.encode()))
        end, window_size = window_start + text_length, min(4 * window_size, CHUNK_BYTES)
    return body.find(b"\n", end) + 1 or len(body) - body.endswith(b"\x1a")


def _has_row_names(names: list[str], rows: list[list[str]], head: bytes, table_layout: TableLayout) -> bool:
    """Return whether the rows start with a name that has no header cell, as R's `write.table` writes them."""
    longer_rows = [row for row in rows if len(row) == len(names) + 1]
    first_row = table_layout.first_row
    if first_row is None or 2 * len(longer_rows) <= len(rows) or not any(row[-1].strip() for row in longer_rows):
        return False
    return head.startswith(b'"', first_row.offset) or 0 not in table_layout.numeric_indices
