"""Reads CSV and TSV. simdjson parses rows of numbers, Polars other large, regular chunks, and Python the rest."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import batched, islice

import numpy as np

from pcaserve.errors import Invalid, Remedy, combine_errors
from pcaserve.tables.context import CHUNK_BYTES, ReadContext, count_byte
from pcaserve.tables.decoding import convert_to_utf8, normalize_line_endings
from pcaserve.tables.formats.csv.layout import (
    CsvChunk,
    CsvLayout,
    ParsedChunk,
    detect_csv_layout,
    detect_fast_path_layout,
    find_footer,
)
from pcaserve.tables.formats.json.parser import parse_matrix
from pcaserve.tables.parsing.blocks import BATCH_CELLS, Block, build_block
from pcaserve.tables.parsing.header_detection import COMMENT_PREFIX, Record
from pcaserve.tables.parsing.table_builder import TableSource, build_table
from pcaserve.tables.table import Cells, Table
lazy from pcaserve.tables.formats.csv.polars_reader import parse_text_column, read_chunk
lazy from pcaserve.tables.parsing.polars_conversion import format_series

# Below this size, Python's parser finishes before Polars has started.
_POLARS_MIN_BYTES = 16_384
# Polars releases the GIL, so its chunks are bounded only by the time that it takes to copy one.
_CHUNK_BYTES = 8 * CHUNK_BYTES
_CHUNK_BYTES_PER_COLUMN = 1_024
# Up to this size a regular file is parsed in one call, which is a third faster and stores its numbers twice.
_MAX_IN_PLACE_BYTES = 128 * CHUNK_BYTES
# Polars decompresses any input that starts with one of these.
_ZLIB_MAGIC_NUMBERS = (b"x\x01", b"x^", b"x\xda")
_MAX_RAGGED_ROWS = 20
# simdjson is a third faster than one thread of Polars, and fastest on slices that stay in the processor's cache.
_JSON_SLICE_BYTES, _MAX_JSON_CPU_COUNT = 2**17, 2


def read_tsv(body: bytes, context: ReadContext) -> Table:
    """Read a file whose delimiter is the tab, if it contains one."""
    return read_csv(body, context, "\t" if body.find(b"\t", 0, CHUNK_BYTES) >= 0 else None)


def read_csv(body: bytes, context: ReadContext, delimiter: str | None = None) -> Table:
    """Read a whole file. In a fit, ragged rows are stored in `row_errors`, so that other errors are found too."""
    body = normalize_line_endings(convert_to_utf8(body, context.options.charset or context.charset))
    if context.options.header is not False and body.find(b"\n") < 0:
        hint = "With curl, send it with --data-binary, since -d removes them. A single row needs no header."
        raise Invalid("lost_line_ends", "The CSV has no line breaks.", hint=hint, remedies=[Remedy("header", False)])
    is_small_batch = context.expected.is_scoring and delimiter is None and len(body) <= CHUNK_BYTES
    if is_small_batch and (layout := detect_fast_path_layout(body, context)):
        return read_csv_rows(body, body.find(b"\n") + 1, len(body), 2, layout, context)
    layout = detect_csv_layout(body, delimiter, context)
    first_row = layout.table.first_row
    start, line = (first_row.offset, first_row.line) if first_row else (0, 1)
    end, footer_lines = find_footer(body, start, layout, context) if first_row else (0, ())
    defers_errors = context.expected.is_training and not context.expected.features
    table = read_csv_rows(body, start, end, line, layout, context, defers_errors)
    table.skipped_lines = (*layout.skipped_lines, *footer_lines)
    return table


def read_csv_rows(
    body: bytes, start: int, end: int, line: int, layout: CsvLayout, context: ReadContext, defers_errors: bool = False
) -> Table:
    """Read the complete records from `start`, which is on `line`, to `end`."""
    line_count = count_byte(body, b"\n", start, max(end - 1, start)) + 1
    may_exceed_limit = line_count * layout.column_count > context.limits.max_cells
    if may_exceed_limit and layout.column_count > 1 and body.find(b'"', start, end) < 0:
        delimiter_count = count_byte(body, layout.dialect.delimiter.encode(), start, end)
        context.check_shape(min(line_count, delimiter_count // (layout.column_count - 1)), layout.column_count)
    full_range = CsvChunk(start, end, line, line_count, is_in_place=True)
    read_arguments = body, full_range, layout, context
    parsed_chunk = _read_chunk_as_json(*read_arguments) or _read_chunk_in_place(*read_arguments)
    parsed_chunks = [parsed_chunk] if parsed_chunk else []
    row_errors: list[Invalid] = []
    row_count = 0
    for chunk in () if parsed_chunks else _split_chunks(body, start, end, line, layout.column_count):
        is_large = chunk.end - chunk.start >= _POLARS_MIN_BYTES
        parsed_chunk = read_chunk(body, chunk, layout, context) if is_large else None
        parsed_chunk = parsed_chunk or _read_chunk_with_python(body, chunk, row_count, layout, context, row_errors)
        parsed_chunks.append(parsed_chunk)
        row_count += parsed_chunk.row_count
        context.check_shape(row_count, layout.column_count)
        if not layout.number_format.decimal:
            cells = (*column.cells for block in parsed_chunk.blocks for column in block.non_numeric_cells.values())
            layout = replace(layout, number_format=layout.number_format.infer_decimal(cells))
    if row_errors and not defers_errors:
        raise combine_errors(row_errors)
    blocks = [*parsed_chunk.blocks for parsed_chunk in parsed_chunks]
    for parsed_chunk in parsed_chunks:
        parsed_chunk.blocks.clear()  # the table keeps a reference to `parsed_chunks`

    @cache
    def list_lines(chunk: CsvChunk) -> list[int]:
        return [record.line for record in _iter_records(body, chunk, layout, context)]

    @cache
    def read_first_rows(row_limit: int) -> list[list[str]]:
        records = islice(_iter_records(*read_arguments), row_limit)
        return [_normalize_row_length(record, layout) for record in records]

    def get_line(row: int) -> int:
        for chunk, chunk_row_count, _, _ in parsed_chunks:
            if row < chunk_row_count:
                return chunk.line + row if chunk_row_count == chunk.line_count else list_lines(chunk)[row]
            row -= chunk_row_count
        raise IndexError(row)

    def read_text(index: int, row_limit: int | None) -> Cells:
        if row_limit:
            return [row[index] or None for row in read_first_rows(row_limit)]
        return [*parsed_chunk.read_text(index) for parsed_chunk in parsed_chunks]

    source = TableSource(layout.column_count, layout.names, layout.number_format, read_text, get_line)
    table = build_table(blocks, source, context)
    table.row_errors = row_errors
    return table


def _read_chunk_in_place(body: bytes, chunk: CsvChunk, layout: CsvLayout, context: ReadContext) -> ParsedChunk | None:
    """Parse all rows in one call to Polars, without copying `body`. Return None if the file does not qualify."""
    is_mostly_numeric = layout.number_format.decimal == "." and 4 * len(layout.text_indices) <= layout.column_count
    is_in_size_range = _CHUNK_BYTES < chunk.end == len(body) <= _MAX_IN_PLACE_BYTES
    is_within_limit = chunk.line_count * layout.column_count <= context.limits.max_cells
    if is_mostly_numeric and is_in_size_range and is_within_limit and type(body) is bytes:
        return None if body.startswith(_ZLIB_MAGIC_NUMBERS) else read_chunk(body, chunk, layout, context)
    return None


def _read_chunk_as_json(body: bytes, chunk: CsvChunk, layout: CsvLayout, context: ReadContext) -> ParsedChunk | None:
    """Parse lines of unformatted numbers as JSON arrays. Return None for other lines, or if Polars is faster."""
    is_json_compatible = (layout.dialect.delimiter, layout.number_format.decimal) == (",", ".")
    size_bytes, shape = chunk.end - chunk.start, (chunk.line_count, layout.column_count)
    is_polars_faster = size_bytes > CHUNK_BYTES and (os.process_cpu_count() or 1) > _MAX_JSON_CPU_COUNT
    # Blank lines and short rows must not count towards the cell limit, nor be allocated.
    is_oversized = chunk.line_count * layout.column_count > min(context.limits.max_cells, size_bytes // 2 + 1)
    if not is_json_compatible or layout.text_indices or layout.dialect.comment or is_polars_faster or is_oversized:
        return None
    context.check_shape(*shape)
    values, row_count, start = np.empty(shape), 0, chunk.start
    while start < chunk.end:
        stop = body.find(b"\n", start + _JSON_SLICE_BYTES, chunk.end) + 1 or chunk.end
        rows = parse_matrix(b"[[%b]]" % body[start : stop - (body[stop - 1] == ord("\n"))].replace(b"\n", b"],["))
        if rows is None or rows.shape[1] != layout.column_count or row_count + len(rows) > len(values):
            return None
        values[row_count : row_count + len(rows)] = rows
        row_count, start = row_count + len(rows), stop

    def read_text(index: int) -> Cells:
        if size_bytes < _POLARS_MIN_BYTES:
            return _read_column(body, chunk, layout, context, index)
        return format_series(parse_text_column(body, chunk._replace(is_in_place=False), layout, index))

    blocks = [Block(values, range(layout.column_count))]
    return ParsedChunk(chunk, row_count, blocks, read_text) if row_count == len(values) else None


def _read_chunk_with_python(
    body: bytes, chunk: CsvChunk, first_row: int, layout: CsvLayout, context: ReadContext, row_errors: list[Invalid]
) -> ParsedChunk:
    """Parse `chunk`. A ragged row is added to `row_errors` and read as missing values."""
    blocks, row_count, parse_unformatted_cell = [], 0, layout.number_format.parse_unformatted_cell
    batch_size = BATCH_CELLS // layout.column_count + 1
    for records in batched(_iter_records(body, chunk, layout, context), batch_size, strict=False):
        context.check_shape(first_row + row_count + len(records), layout.column_count)
        for row, record in enumerate(records, first_row + row_count):
            if len(record.cells) != layout.column_count and _is_ragged_row(record, layout):
                row_errors.append(_build_ragged_row_error(record, row, layout))
                if len(row_errors) == _MAX_RAGGED_ROWS:
                    raise combine_errors(row_errors)
        rows = [list(map(parse_unformatted_cell, _normalize_row_length(record, layout))) for record in records]
        blocks.append(build_block(rows, layout.column_count))
        row_count += len(records)
    return ParsedChunk(chunk, row_count, blocks, partial(_read_column, body, chunk, layout, context))


def _read_column(body: bytes, chunk: CsvChunk, layout: CsvLayout, context: ReadContext, index: int) -> Cells:
    records = _iter_records(body, chunk, layout, context)
    return [_normalize_row_length(record, layout)[index] or None for record in records]


def _iter_records(body: bytes, chunk: CsvChunk, layout: CsvLayout, context: ReadContext) -> Iterator[Record]:
    return layout.dialect.iter_records(body, chunk.start, chunk.end, chunk.line, context)


def _is_ragged_row(record: Record, layout: CsvLayout) -> bool:
    """Return whether `record`, whose length differs from the header's, has extra values or lacks named columns."""
    if len(record.cells) > layout.column_count:
        return any(map(str.strip, record.cells[layout.column_count :]))
    return layout.names is None or any(map(str.strip, layout.names[len(record.cells) :]))


def _normalize_row_length(record: Record, layout: CsvLayout) -> list[str]:
    """Return the cells of `record`, padded or truncated to the length of the header. A ragged row has no values."""
    if len(record.cells) == layout.column_count:
        return record.cells
    cells = [] if _is_ragged_row(record, layout) else record.cells[: layout.column_count]
    return cells + [""] * (layout.column_count - len(cells))


def _build_ragged_row_error(record: Record, row: int, layout: CsvLayout) -> Invalid:
    message = f"The row has {len(record.cells)} cells, and the table has {layout.column_count} columns."
    remedies = [Remedy("delimiter")]
    if prefix_match := COMMENT_PREFIX.match(record.cells[0]):
        remedies = [Remedy("comment", prefix_match[0])]
    elif row == 0:
        remedies.insert(0, Remedy("header", record.line))
    hint = "Give each row every cell, even empty ones."
    if len(record.cells) > layout.column_count:
        hint = f"Quote the cells that contain {layout.dialect.delimiter!r}."
    return Invalid("ragged_rows", message, hint=hint, remedies=remedies, row=row, line=record.line)


def _split_chunks(body: bytes, start: int, end: int, line_number: int, column_count: int) -> Iterator[CsvChunk]:
    min_chunk_bytes = max(_CHUNK_BYTES, _CHUNK_BYTES_PER_COLUMN * column_count)
    while start < end:
        chunk_end = body.find(b"\n", start + min_chunk_bytes, end) + 1 or end
        quote_count = count_byte(body, b'"', start, chunk_end) if body.find(b'"', start, chunk_end) >= 0 else 0
        while quote_count % 2 and chunk_end < end:
            # That line break is inside a quoted cell, so continue to the first one after the next quote.
            quote_offset = body.find(b'"', chunk_end, end)
            next_end = end if quote_offset < 0 else body.find(b"\n", quote_offset, end) + 1 or end
            quote_count, chunk_end = quote_count + count_byte(body, b'"', chunk_end, next_end), next_end
        line_count = count_byte(body, b"\n", start, chunk_end - 1) + 1
        yield CsvChunk(start, chunk_end, line_number, line_count)
        start, line_number = chunk_end, line_number + line_count
