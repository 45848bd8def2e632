"""Converts Polars columns to a `Table`. Arrow, Parquet, large CSV files and the client's frames share this code."""

from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
import polars as pl

from pcaserve.errors import Invalid
from pcaserve.memory_budget import reserve_memory
from pcaserve.tables.array_utils import Matrix, format_cell
from pcaserve.tables.context import OBJECT_BYTES, ReadContext
from pcaserve.tables.parsing.blocks import Block, NonNumericCells
from pcaserve.tables.parsing.number_format import (
    ERROR_VALUE_PATTERN,
    FULL_WIDTH_DIGIT_PATTERN,
    LIST_PATTERN,
    NUMBER_PATTERN,
    ZERO_PADDED_PATTERN,
    NumberFormat,
    is_number,
)
from pcaserve.tables.parsing.table_builder import TableSource, build_table
from pcaserve.tables.parsing.type_inference import ParsedColumn, ParseError, build_list_length_error
from pcaserve.tables.table import MAX_DISTINCT_TEXTS, Cells, ColumnSummary, ColumnType, Table, TypedCells

# The memory that Polars uses for a column of any length, and for a text cell while it is parsed.
COLUMN_BYTES, _TEXT_CELL_BYTES = 4_096, 112

_POSSIBLE_NUMBER = f"^(?:{NUMBER_PATTERN}|{ERROR_VALUE_PATTERN})$|^{LIST_PATTERN}|{FULL_WIDTH_DIGIT_PATTERN}"
_TEXT_TYPES = (pl.String, pl.Categorical, pl.Enum)
_SLICE_ROWS = 50_000
_CONVERSION_CELLS, _MIN_CONVERSION_ROWS = 2**19, 2**9
# Python parses fewer text cells than this before Polars has planned its query.
_MIN_POLARS_TEXT_CELLS = 256
# The distinct values of a column that is mostly text are taken from this many cells.
_TEXT_SAMPLE_SIZE = 1_000


def read_frame(frame: pl.DataFrame, context: ReadContext) -> Table:
    """Convert `frame` to a `Table`."""
    context.check_shape(*frame.shape)
    indices = [index for index, dtype in enumerate(frame.dtypes) if dtype.is_numeric()]
    indexed_frame = frame.clone()
    indexed_frame.columns = list(map(str, range(frame.width)))  # Polars treats a name such as `*` as a pattern
    block = Block(convert_to_matrix(indexed_frame, indices), indices)
    table = read_columns(frame.columns, indexed_frame.to_series, block, context)
    return mark_categories(table, [name for name, dtype in frame.schema.items() if dtype in (pl.Categorical, pl.Enum)])


def mark_categories(table: Table, names: Collection[str]) -> Table:
    """Record that the columns `names` have a categorical type, which matters if their values are numbers."""
    if names:
        summaries = dict.fromkeys(set(names).intersection(table.columns or ()), ColumnSummary("category"))
        table.summaries = {**table.summaries, **summaries}
    return table


def read_columns(
    names: Sequence[str],
    get_series: Callable[[int], pl.Series],
    block: Block,
    context: ReadContext,
    id_indices: Sequence[int] = (),
) -> Table:
    """Convert the columns `names`, of which those in `block` are converted already. Names may repeat."""
    number_format = NumberFormat.from_options(context.options)
    text_columns: dict[int, pl.Series] = {}
    typed_columns: dict[int, ParsedColumn] = {}
    other_indices = range(len(names) if len(block.column_indices) < len(names) else 0)
    for index in sorted(set(other_indices).difference(block.column_indices, block.non_numeric_cells, id_indices)):
        context.reserve_memory_for("columns", COLUMN_BYTES * (len(text_columns) + len(typed_columns)))
        series = get_series(index)
        if series.dtype in _TEXT_TYPES:
            text_columns[index] = series.cast(pl.String)
        else:
            typed_columns[index] = _parse_typed_column(series, context)
    if text_columns:
        # Rows can share one stored string, and parsing gives each its own copy.
        sizes = (series.str.len_bytes().cast(pl.Int64).sum() for series in text_columns.values())
        context.check_decompressed_size(int(sum(sizes)))
        number_columns, non_numeric_cells = parse_text_columns(text_columns, number_format, context)
        block.non_numeric_cells |= non_numeric_cells
        if number_columns:
            block.values = np.column_stack([block.values, *(series.to_numpy() for series in number_columns.values())])
            block.column_indices = [*block.column_indices, *number_columns]

    def read_text(index: int, row_limit: int | None) -> Cells:
        series = get_series(index) if row_limit is None else get_series(index).head(row_limit)
        try:
            cells = TypedCells(format_series(series))
        except pl.exceptions.PolarsError, pl.exceptions.PanicException, ValueError, OverflowError, LookupError:
            message = f"Column {names[index]!r} contains a date or other value that is out of range."
            raise Invalid("bad_ids", message, column=names[index]) from None
        cells.series = series
        return cells

    source = TableSource(len(names), names, number_format, read_text, None, get_series, id_indices, typed_columns)
    table = build_table([block], source, context)
    table.is_columnar = True
    return table


def format_series(series: pl.Series) -> Cells:
    """Format a column of any type as ids or labels."""
    reserve_memory(OBJECT_BYTES * len(series))
    dtype = series.dtype
    if dtype.is_integer() or dtype in _TEXT_TYPES:
        series = series if dtype == pl.String else series.cast(pl.String)
    elif dtype.is_float():
        series = series.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    elif dtype in (pl.Date, pl.Datetime):
        # Python's datetime has no nanoseconds and a shorter range.
        series = series.dt.to_string("iso").str.replace(r"\.0+($|[+-])", "$1").str.strip_suffix(" 00:00:00")
    elif dtype.is_temporal():
        series = series.dt.to_string("iso")
    elif dtype == pl.Binary:
        series = series.bin.encode("hex")
    cells: list[str | None] = []
    for start in range(0, len(series), _SLICE_ROWS):
        items = (series if len(series) <= _SLICE_ROWS else series.slice(start, _SLICE_ROWS)).to_list()
        cells += items if series.dtype == pl.String else map(format_cell, items)
    return cells


def convert_to_matrix(frame: pl.DataFrame, indices: Sequence[int] = (0,)) -> Matrix:
    """Convert the columns at `indices` to float32 if all have at most that precision, and otherwise to float64."""
    if not indices:
        return np.empty((frame.height, 0))
    frame = frame if len(indices) == frame.width else frame[:, indices]
    dtypes = set(map(type, frame.dtypes))
    dtype = pl.Float32 if dtypes <= {pl.Float32, pl.Float16} else pl.Float64
    slice_row_count = max(_CONVERSION_CELLS // frame.width, _MIN_CONVERSION_ROWS)
    if frame.height <= slice_row_count or (dtypes == {dtype} and frame.width == 1):
        return (frame if dtypes == {dtype} else frame.cast(dtype)).to_numpy()
    # NumPy raises MemoryError where Polars aborts the process, and small slices reuse the same memory.
    values = np.empty(frame.shape, np.float32 if dtype is pl.Float32 else np.float64, "F")
    for start in range(0, frame.height, slice_row_count):
        values[start : start + slice_row_count] = frame.slice(start, slice_row_count).cast(dtype).to_numpy()
    return values


def parse_text_columns(
    text_columns: Mapping[int, pl.Series], number_format: NumberFormat, context: ReadContext
) -> tuple[dict[int, pl.Series], dict[int, NonNumericCells]]:
    """Return the unformatted numbers of each column that has any, and the cells that need further parsing."""
    row_count = len(next(iter(text_columns.values())))
    context.reserve_memory_for("text", _TEXT_CELL_BYTES * len(text_columns) * row_count)
    if len(text_columns) * row_count < _MIN_POLARS_TEXT_CELLS:
        return {}, {
            index: NonNumericCells(range(row_count), series.to_list()) for index, series in text_columns.items()
        }
    label_columns = {index: _collect_distinct_labels(series, number_format) for index, series in text_columns.items()}
    non_numeric_cells = {index: labels for index, labels in label_columns.items() if labels}
    if not (
        text_columns := {index: series for index, series in text_columns.items() if index not in non_numeric_cells}
    ):
        return {}, non_numeric_cells
    # The columns are concatenated, because each query has a fixed cost.
    cells = pl.concat([series.alias("cell") for series in text_columns.values()]).str.strip_chars()
    text_expression = pl.col("cell")
    if number_format.decimal != ".":
        text_expression = pl.when(~text_expression.str.contains(".", literal=True)).then(text_expression)
    if number_format.decimal == ",":
        text_expression = text_expression.str.replace(",", ".", literal=True)
    number_expression = text_expression.cast(pl.Float64, strict=False)
    numbers = cells.to_frame().select(pl.when(number_expression.is_finite()).then(number_expression)).to_series()
    unparsed_indices = (numbers.is_null() & cells.is_not_null()).arg_true()
    unparsed_cells = cells.gather(unparsed_indices)
    is_present = ~unparsed_cells.is_in(list(number_format.missing_markers))
    # For each column and row: whether the cell is unparsed text, may be a formatted number, or is zero-padded.
    is_text, may_be_number, is_zero_padded = np.zeros((3, len(text_columns), row_count), bool)
    present_indices = unparsed_indices.filter(is_present).to_numpy()
    may_be_number.flat[present_indices] = unparsed_cells.filter(is_present).str.contains(_POSSIBLE_NUMBER).to_numpy()
    is_text.flat[present_indices] = True
    is_zero_padded.flat[cells.str.contains(f"^{ZERO_PADDED_PATTERN}$").arg_true().to_numpy()] = True
    number_columns = {}
    for text_index, (index, series) in enumerate(text_columns.items()):
        column_numbers = numbers.slice(text_index * row_count, row_count)
        if column_numbers.null_count() < row_count:
            number_columns[index] = column_numbers.alias(series.name)
        is_retained = may_be_number[text_index]
        text_rows = np.flatnonzero(is_text[text_index] & ~is_retained)
        sample_rows = text_rows[: _TEXT_SAMPLE_SIZE if 2 * len(text_rows) > row_count else None]
        if len(sample_rows):
            sample_rows = sample_rows[series.gather(sample_rows).arg_unique()[:MAX_DISTINCT_TEXTS].to_numpy()]
        is_retained[sample_rows] = is_retained[np.flatnonzero(is_zero_padded[text_index])[:1]] = True
        if len(rows := np.flatnonzero(is_retained)):
            reserve_memory(OBJECT_BYTES // 2 * len(rows))
            retained_cells, omitted_count = format_series(series.gather(rows)), len(text_rows) - len(sample_rows)
            non_numeric_cells[index] = NonNumericCells(rows.tolist(), retained_cells, omitted_count)
    return number_columns, non_numeric_cells


def _collect_distinct_labels(series: pl.Series, number_format: NumberFormat) -> NonNumericCells | None:
    """Return the cells of a long column with few distinct values, if none is a number or a missing-value marker."""
    if len(series) < 5 * _TEXT_SAMPLE_SIZE or series.head(_TEXT_SAMPLE_SIZE).n_unique() > _TEXT_SAMPLE_SIZE // 4:
        return None
    if len(rows := series.arg_unique()) > _TEXT_SAMPLE_SIZE:
        return None
    label_rows = dict(zip(series.gather(rows).to_list(), rows.to_list(), strict=True))
    label_rows.pop(None, None)
    if not label_rows or any(
        is_number(label) or label.strip() in number_format.missing_markers for label in label_rows
    ):
        return None
    return NonNumericCells(list(label_rows.values()), list(label_rows), series.count() - len(label_rows))


def _parse_typed_column(series: pl.Series, context: ReadContext) -> ParsedColumn:
    """Convert a column of numbers or of lists of numbers, or describe one whose type is not numeric."""
    dtype, value_count = series.dtype, series.count()
    if not value_count:
        return ParsedColumn(np.full(len(series), np.nan, np.float32))
    if dtype.is_numeric():
        return ParsedColumn(convert_to_matrix(series.to_frame())[:, 0])
    first_row = 0 if value_count == len(series) else series.is_not_null().arg_max() or 0
    column_type: ColumnType = "boolean" if dtype == pl.Boolean else "datetime" if dtype.is_temporal() else "text"
    summary = ColumnSummary(column_type, 0, value_count)
    if not isinstance(dtype, pl.List | pl.Array) or not dtype.inner.is_numeric():
        message = f"The cell has the type {dtype.base_type().__name__.lower()}, which is not numeric."
        return ParsedColumn(None, ParseError(first_row, "not_a_number", message), summary)
    lengths = series.list.len() if isinstance(dtype, pl.List) else series.arr.len()
    modal_length: int = lengths.drop_nulls().mode().min()  # type: ignore[assignment]
    has_modal_length, error = lengths == modal_length, None
    if not has_modal_length.all():
        row = (~has_modal_length).arg_max() or 0
        error = build_list_length_error(row, lengths[row], modal_length)
    if not modal_length or 2 * has_modal_length.sum() < value_count:
        return ParsedColumn(None, error or ParseError(first_row, "not_a_number", "The list is empty."), summary)
    context.check_shape(len(series), modal_length)
    has_modal_length = has_modal_length.fill_null(False)
    items = (series if has_modal_length.all() else series.filter(has_modal_length)).explode()
    values = convert_to_matrix(items.to_frame()).reshape(-1, modal_length)
    if len(values) == len(series):
        return ParsedColumn(values, error)
    padded_values = np.full((len(series), modal_length), np.nan, values.dtype)
    padded_values[has_modal_length.to_numpy()] = values
    return ParsedColumn(padded_values, error)
