"""Reads one sheet of an Excel workbook as a table."""

from itertools import batched, islice
from typing import Any

from pcaserve.errors import Invalid, Remedy
from pcaserve.tables.array_utils import format_cell
from pcaserve.tables.context import ReadContext
from pcaserve.tables.formats.workbook import Sheet, Workbook, open_workbook
from pcaserve.tables.options import MAX_FOOTER_ROWS
from pcaserve.tables.parsing.blocks import BATCH_CELLS, build_block
from pcaserve.tables.parsing.footer_detection import count_footer_rows
from pcaserve.tables.parsing.header_detection import Record, detect_layout, sample_records
from pcaserve.tables.parsing.number_format import NumberFormat, is_number
from pcaserve.tables.parsing.table_builder import TableSource, build_table
from pcaserve.tables.table import Cells, Table

_SAMPLE_ROWS, _MAX_LISTED_SHEETS = 200, 50


def read_excel(body: bytes, context: ReadContext) -> Table:
    """Read the values that were saved with the cells of the selected sheet."""
    options = context.options
    with open_workbook(body, context) as workbook:
        records = list(workbook.iter_records(_select_sheet(workbook, options.sheet)))
    if options.comment:
        records = [record for record in records if not (format_cell(record.cells[0]) or "").startswith(options.comment)]
    preamble_lines = [record.line for record in records if type(options.header) is int and record.line < options.header]
    number_format = NumberFormat.from_options(options)
    layout = detect_layout(sample_records(records[len(preamble_lines) :]), number_format, context)
    rows = [record for record in records if record.line > layout.last_header_line]
    column_count = len(layout.names or rows[0].cells)
    # A sheet omits trailing empty cells, so a short row is padded and is not ragged.
    tail_records = [record._replace(cells=_pad_cells(record.cells, column_count)) for record in rows[-MAX_FOOTER_ROWS:]]
    row_count = len(rows) - count_footer_rows(tail_records, layout, column_count, number_format, context)
    rows, footer_records = rows[:row_count], rows[row_count:]
    column_count = max([column_count, *(len(row.cells) for row in rows)])
    first_indices = (next(index for index, cell in enumerate(row.cells) if cell is not None) for row in rows)
    first_column_index = 0 if layout.names else min(first_indices, default=0)
    if context.expected.is_scoring and rows and not options.comment:
        rows_by_line = {row.line: row for row in rows}
        lines = range(layout.last_header_line + 1 if layout.names else rows[0].line, rows[-1].line + 1)
        rows = [rows_by_line.get(line) or Record(line, line, []) for line in lines]
    workbook.check_cell_count(len(rows) * column_count)
    context.check_shape(len(rows), column_count)
    data_column_count = column_count - first_column_index
    blocks = [
        build_block([_pad_cells(row.cells, column_count)[first_column_index:] for row in batch], data_column_count)
        for batch in batched(rows, BATCH_CELLS // column_count + 1, strict=False)
    ]

    def read_native_column(index: int, row_limit: int | None = None) -> list[Any]:
        index += first_column_index
        return [row.cells[index] if index < len(row.cells) else None for row in rows[:row_limit]]

    def read_text(index: int, row_limit: int | None) -> Cells:
        return list(map(format_cell, read_native_column(index, row_limit)))

    names = layout.names and layout.names + [""] * (column_count - len(layout.names))
    source = TableSource(
        data_column_count, names, number_format, read_text, lambda row: rows[row].line, read_native_column
    )
    table = build_table(blocks, source, context)
    table.skipped_lines = (*preamble_lines, *layout.skipped_lines, *(record.line for record in footer_records))
    return table


def _select_sheet(workbook: Workbook, name: str | None) -> Sheet:
    if name is not None:
        matching_sheets = [sheet for sheet in workbook.sheets if sheet.name.strip().lower() == name.strip().lower()]
        code, message = "unknown_sheet", f"The workbook has no sheet named {name[:60]!r}."
    else:
        visible_sheets = [sheet for sheet in workbook.sheets if sheet.is_visible] or workbook.sheets
        matching_sheets = (
            visible_sheets
            if len(visible_sheets) == 1
            else [sheet for sheet in visible_sheets if _has_numbers(workbook, sheet)]
        )
        code, message = "ambiguous_sheet", f"{'More than one' if matching_sheets else 'No'} sheet contains numbers."
    if len(matching_sheets) != 1:
        sheets = (matching_sheets or workbook.sheets)[:_MAX_LISTED_SHEETS]
        raise Invalid(code, message, remedies=[Remedy("sheet", sheet.name) for sheet in sheets])
    return matching_sheets[0]


def _has_numbers(workbook: Workbook, sheet: Sheet) -> bool:
    records = islice(workbook.iter_records(sheet), _SAMPLE_ROWS)
    return any(is_number(cell) for record in records for cell in record.cells)


def _pad_cells(cells: list[Any], length: int) -> list[Any]:
    return cells + [None] * (length - len(cells))
