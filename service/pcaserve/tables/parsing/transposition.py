"""Transposes a table whose samples are columns."""

import numpy as np

from pcaserve.errors import Invalid, combine_errors
from pcaserve.tables.array_utils import build_text_reader, format_numbers
from pcaserve.tables.context import ReadContext
from pcaserve.tables.parsing.blocks import Block, NonNumericCells
from pcaserve.tables.parsing.number_format import NumberFormat
from pcaserve.tables.parsing.table_builder import TableSource, build_table
from pcaserve.tables.table import Cells, Table, get_positional_names


def transpose_table(table: Table, context: ReadContext) -> Table:
    """Transpose the numeric columns. The ids or the first column become the names, and the names become the ids."""
    if table.row_errors:
        raise combine_errors(table.row_errors)
    if table.sparse is not None:
        raise Invalid("invalid_option", "transpose is not supported for a sparse table.", option="transpose")
    numeric_names = table.columns or get_positional_names(table.values.shape[1])
    names, sample_names = table.ids, list(table.column_order or numeric_names)
    read_text = table.read_text or build_text_reader(table.values, table.columns)
    if names is None and sample_names and (not table.is_positional or sample_names[0] in table.other_columns):
        names = read_text(sample_names.pop(0))
    # A column with no numbers, such as a description of each feature, is not a sample.
    text_names = {name for name, summary in table.summaries.items() if not summary.number_count} - set(numeric_names)
    sample_names = [name for name in sample_names if name not in text_names]
    context.check_shape(len(sample_names), len(table.values))
    indices = {name: index for index, name in enumerate(numeric_names)}
    values = np.full((len(sample_names), len(table.values)), np.nan, table.values.dtype)
    text_cells: dict[int, dict[int, str]] = {}
    for row, name in enumerate(sample_names):
        if name in indices:
            values[row] = table.values[:, indices[name]]
        if name in table.column_errors:
            cells = read_text(name)
            for index in np.flatnonzero(np.isnan(values[row])).tolist():
                if cell := cells[index]:
                    text_cells.setdefault(index, {})[row] = cell

    def read_feature_text(index: int, row_limit: int | None) -> Cells:
        numbers = format_numbers(values[:row_limit, index])
        return [text_cells.get(index, {}).get(row, number) for row, number in enumerate(numbers)]

    non_numeric_cells = {
        index: NonNumericCells(list(cells), list(cells.values())) for index, cells in text_cells.items()
    }
    feature_names = None if names is None else [(name or "").strip() for name in names]
    source = TableSource(values.shape[1], feature_names, NumberFormat.from_options(context.options), read_feature_text)
    transposed_table = build_table([Block(values, range(values.shape[1]), non_numeric_cells)], source, context)
    transposed_table.ids = None if table.is_positional else sample_names
    transposed_table.skipped_lines = table.skipped_lines
    return transposed_table
