"""Parses a chunk of CSV rows with Polars, which is given the schema and infers nothing."""

from collections.abc import Collection

import polars as pl

from pcaserve.tables.context import ReadContext, count_byte
from pcaserve.tables.formats.csv.layout import CsvChunk, CsvLayout, ParsedChunk
from pcaserve.tables.parsing.blocks import Block
from pcaserve.tables.parsing.polars_conversion import COLUMN_BYTES, convert_to_matrix, format_series, parse_text_columns
from pcaserve.tables.table import Cells


def read_chunk(body: bytes, chunk: CsvChunk, layout: CsvLayout, context: ReadContext) -> ParsedChunk | None:
    """Parse `chunk`. Return None if it has ragged rows, comments, unmatched quotes or line breaks inside cells."""
    # Polars pads short rows, so a few bytes of them could exhaust the memory.
    has_short_rows = chunk.line_count * layout.column_count > 2 * (chunk.end - chunk.start)
    if layout.dialect.is_padded or has_short_rows or layout.dialect.has_comments(body, chunk.start, chunk.end):
        return None
    context.reserve_memory_for("columns", COLUMN_BYTES * layout.column_count)
    context.reserve_memory_for("table", 16 * chunk.line_count * layout.column_count)
    all_indices = range(layout.column_count)
    # With a decimal comma, Polars would still parse `1.234` as a fraction.
    text_index_candidates = [layout.text_indices, all_indices] if layout.number_format.decimal == "." else [all_indices]
    for text_indices in text_index_candidates[: 1 if chunk.is_in_place else None]:
        try:
            frame = _parse_chunk(body, chunk, layout, text_indices)
            break
        except pl.exceptions.PolarsError, pl.exceptions.PanicException:
            continue
    else:
        return None
    if frame.height != chunk.line_count:
        return None
    row_mask = None if layout.dialect.empty_row_length else _find_non_empty_rows(frame)
    frame = frame if row_mask is None else frame.filter(row_mask)
    # A short row has no last cell. Empty rows can have any length, so with them the delimiter count is inconclusive.
    may_have_short_rows = frame.to_series(-1).has_nulls()
    if may_have_short_rows and (row_mask is not None or not _has_all_delimiters(frame, body, chunk, layout)):
        return None
    text_columns = {index: frame.to_series(index) for index in layout.text_indices if index < frame.width}

    def read_text(index: int) -> Cells:
        series = text_columns.get(index)
        if series is None:
            series = parse_text_column(body, chunk, layout, index)
            series = series if row_mask is None else series.filter(row_mask)
        return format_series(series.replace("", None))

    return ParsedChunk(chunk, frame.height, [_build_block(frame, text_indices, layout, context)], read_text)


def parse_text_column(body: bytes, chunk: CsvChunk, layout: CsvLayout, index: int) -> pl.Series:
    """Parse the column at `index` as text, with one cell for each line of `chunk`."""
    return _parse_chunk(body, chunk, layout, range(layout.column_count), [index]).to_series()


def _parse_chunk(
    body: bytes, chunk: CsvChunk, layout: CsvLayout, text_indices: Collection[int], columns: list[int] | None = None
) -> pl.DataFrame:
    # An empty first line keeps Polars from interpreting the first cell as the magic number of a compressed file.
    source = body if chunk.is_in_place else b"".join((b"\n", memoryview(body)[chunk.start : chunk.end]))
    return pl.read_csv(
        source,
        has_header=False,
        skip_lines=count_byte(body, b"\n", 0, chunk.start) if chunk.is_in_place else 1,
        separator=layout.dialect.delimiter,
        schema={str(index): pl.String if index in text_indices else pl.Float64 for index in range(layout.column_count)},
        columns=columns,
    )


def _build_block(frame: pl.DataFrame, text_indices: Collection[int], layout: CsvLayout, context: ReadContext) -> Block:
    text_columns = {index: frame.to_series(index) for index in text_indices if index < frame.width}
    number_columns, non_numeric_cells = (
        parse_text_columns(text_columns, layout.number_format, context) if text_columns else ({}, {})
    )
    indices = [index for index in range(frame.width) if index not in text_columns or index in number_columns]
    for index, series in number_columns.items():
        frame.replace_column(index, series)
    return Block(convert_to_matrix(frame, indices), indices, non_numeric_cells)


def _find_non_empty_rows(frame: pl.DataFrame) -> pl.Series | None:
    """Return a mask of the rows that have a value, or None if all do."""
    last_column = frame.to_series(-1)
    if not last_column.has_nulls() and (
        last_column.dtype != pl.String or not (last_column.str.strip_chars() == "").any()
    ):
        return None
    is_blank = pl.col(pl.String).str.strip_chars().fill_null("") == ""
    row_mask = frame.select(~pl.all_horizontal(pl.col(pl.Float64).is_null(), is_blank)).to_series()
    return None if row_mask.all() else row_mask


def _has_all_delimiters(frame: pl.DataFrame, body: bytes, chunk: CsvChunk, layout: CsvLayout) -> bool:
    delimiter = layout.dialect.delimiter
    quoted_counts = frame.select(pl.col(pl.String).str.count_matches(delimiter, literal=True).sum()).rows()
    delimiter_count = count_byte(body, delimiter.encode(), chunk.start, chunk.end) - sum(map(sum, quoted_counts))
    return bool(delimiter_count == chunk.line_count * (frame.width - 1))
