"""Builds a `Table` from blocks. All formats with column names share this step, so that they give equal tables."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, filterfalse
from typing import Any, NamedTuple

import numpy as np

from pcaserve.errors import Invalid, Remedy
from pcaserve.tables.array_utils import Matrix, format_numbers, mask_missing_markers
from pcaserve.tables.context import ReadContext, check_name_lengths
from pcaserve.tables.parsing.blocks import Block, gather_column, join_blocks
from pcaserve.tables.parsing.number_format import NumberFormat
from pcaserve.tables.parsing.type_inference import ParsedColumn, ParseError, parse_column
from pcaserve.tables.table import Cells, ColumnSummary, Table, check_id_lengths, get_positional_names

# The names that pandas and R give to a first column of row names.
INDEX_NAMES = frozenset({"", "Unnamed: 0", "__index_level_0__"})


@dataclass(slots=True)
class TableSource:
    """The metadata and cell accessors of a table. Columns are identified by their index in the input."""

    column_count: int
    names: Sequence[str] | None
    number_format: NumberFormat
    # Returns the cells of a column as sent, in all rows or in at most the given number of first rows.
    read_text: Callable[[int, int | None], Cells]
    get_line: Callable[[int], int] | None = None
    # Returns the cells of a column in their own type, in formats that have types.
    read_native: Callable[[int], Any] | None = None
    # The columns that the input marks as its index.
    id_indices: Sequence[int] = ()
    # Columns whose type in the input makes inference unnecessary.
    typed_columns: Mapping[int, ParsedColumn] = frozendict()


class LazyColumnErrors(Mapping[str, Invalid]):
    """Column errors that are built on access, since finding the line of a row can require parsing again."""

    def __init__(self, errors: Mapping[str, ParseError | Invalid], get_line: Callable[[int], int] | None) -> None:
        self._errors, self._get_line = errors, get_line

    def __getitem__(self, name: str) -> Invalid:
        error = self._errors[name]
        if isinstance(error, Invalid):
            return error
        line = self._get_line(error.row) if self._get_line else None
        return Invalid(error.code, error.message, remedies=error.remedies, row=error.row, line=line, column=name)

    def __contains__(self, name: object) -> bool:
        return name in self._errors

    def __iter__(self) -> Iterator[str]:
        return iter(self._errors)

    def __len__(self) -> int:
        return len(self._errors)


class _ResolvedColumns(NamedTuple):
    """The columns of a table by name, after list columns are expanded."""

    # The index or the values of each numeric column. The first name of an expanded list column has all its values.
    numeric_columns: Mapping[str, int | Matrix | None]
    all_names: Collection[str]
    input_indices: Mapping[str, int]
    id_names: Mapping[int, str] = frozendict()
    errors: Mapping[str, ParseError | Invalid] = frozendict()
    duplicate_errors: Mapping[str, Invalid] = frozendict()
    summaries: Mapping[str, ColumnSummary] = frozendict()


def build_table(blocks: list[Block], source: TableSource, context: ReadContext) -> Table:
    """Join `blocks` into a table. The list is emptied."""
    context.check_shape(sum(len(block.values) for block in blocks), source.column_count)
    check_name_lengths(source.names or ())
    all_cells = (*column.cells for block in blocks for column in block.non_numeric_cells.values())
    number_format = source.number_format.infer_decimal(all_cells)
    parsed_columns = {**_parse_columns(blocks, number_format, context), **source.typed_columns}
    indices = dict(zip(source.names or (), range(source.column_count), strict=False))
    has_regular_names = len(indices) == source.column_count and INDEX_NAMES.isdisjoint(indices)
    if has_regular_names and not parsed_columns and not source.id_indices:
        resolved_columns = _ResolvedColumns(indices, indices, indices)
    else:
        resolved_columns = _resolve_columns(blocks, source, parsed_columns, context)
    numeric_columns, all_names, input_indices, id_names, errors, duplicate_errors, summaries = resolved_columns
    matrix = join_blocks(blocks, [column for column in numeric_columns.values() if column is not None])
    columns = tuple(numeric_columns)

    def read_text(name: str, row_limit: int | None = None) -> Cells:
        if name in duplicate_errors and row_limit is None:
            raise duplicate_errors[name]
        if name not in input_indices:
            return format_numbers(matrix[:row_limit, columns.index(name)])
        cells = source.read_text(input_indices[name], row_limit)
        return cells if row_limit else check_id_lengths(cells, name)

    def read_native_column(name: str) -> Any:
        is_input_column = name in input_indices and name not in duplicate_errors
        return source.read_native(input_indices[name]) if source.read_native and is_input_column else read_text(name)

    id_column = next(iter(id_names.values())) if len(id_names) == 1 else ""
    return Table(
        mask_missing_markers(matrix, context.options.na_values, number_format.decimal),
        None if source.names is None and columns == get_positional_names(source.column_count) else columns,
        tuple(filterfalse(numeric_columns.__contains__, all_names)),
        LazyColumnErrors({**errors, **duplicate_errors}, source.get_line) if errors or duplicate_errors else {},
        _join_index_levels([check_id_lengths(source.read_text(index, None), name) for index, name in id_names.items()]),
        None if id_column in INDEX_NAMES else id_column,
        read_text,
        source.get_line,
        is_positional=source.names is None,
        read_native=read_native_column,
        na_values=context.options.na_values,
        column_order=tuple(all_names),
        summaries=summaries,
        read_head=read_text,
    )


def _resolve_columns(
    blocks: Sequence[Block], source: TableSource, parsed_columns: Mapping[int, ParsedColumn], context: ReadContext
) -> _ResolvedColumns:
    """Name the columns, expand the list columns and collect the errors of each column."""
    row_count = sum(len(block.values) for block in blocks)
    names, id_indices = _name_columns(blocks, source, parsed_columns)
    numeric_columns: dict[str, int | Matrix | None] = {}
    errors: dict[str, ParseError | Invalid] = {}
    all_names: list[str] = []
    summaries = {}
    for index, name in names.items():
        column = parsed_columns.get(index)
        if column and column.summary:
            summaries[name] = column.summary
        if index in id_indices:
            if name not in INDEX_NAMES:
                all_names.append(name)
                message = f"Column {name!r} is the index, which holds the row ids."
                errors[name] = Invalid("not_a_number", message, column=name)
            continue
        if column is None:
            numeric_columns.setdefault(name, index)
            all_names.append(name)
        else:
            context.check_shape(row_count, len(numeric_columns))
            column_names = _add_parsed_column(numeric_columns, name, column.values, source.names is not None)
            all_names += column_names
            errors |= dict.fromkeys(column_names, column.error) if column.error else {}
        if source.names and not source.names[index] and name in numeric_columns:
            message = f"Column {index + 1} has values but no name."
            errors[name] = Invalid("unnamed_column", message, remedies=[Remedy("exclude", [name])], column=name)
    context.check_shape(row_count, len(numeric_columns))
    name_counts, duplicate_errors = Counter(all_names), {}
    for name, name_count in name_counts.items():
        if name_count > 1:
            message = f"The column name {name!r} appears {name_count} times."
            duplicate_errors[name] = Invalid("duplicate_column", message, hint="Rename the columns.", column=name)
    indices, id_names = {name: index for index, name in names.items()}, {index: names[index] for index in id_indices}
    return _ResolvedColumns(numeric_columns, name_counts, indices, id_names, errors, duplicate_errors, summaries)


def _parse_columns(
    blocks: Sequence[Block], number_format: NumberFormat, context: ReadContext
) -> dict[int, ParsedColumn]:
    """Parse each column that has cells other than unformatted numbers."""
    cells: dict[int, list[Iterable[tuple[int, Any]]]] = {}
    text_counts: dict[int, int] = {}
    start = 0
    for block in blocks:
        for index, column in block.non_numeric_cells.items():
            cells.setdefault(index, []).append(zip(map(start.__add__, column.rows), column.cells, strict=True))
            text_counts[index] = text_counts.get(index, 0) + column.omitted_text_count
        start += len(block.values)
    number_format = number_format.with_default_decimal() if cells else number_format
    return {
        index: parse_column(gather_column(blocks, index), chain(*segments), text_counts[index], number_format, context)
        for index, segments in sorted(cells.items())
    }


def _name_columns(
    blocks: Sequence[Block], source: TableSource, parsed_columns: Mapping[int, ParsedColumn]
) -> tuple[dict[int, str], Sequence[int]]:
    """Return the name of each column by index, omitting unnamed empty columns, and the indices of the id columns."""
    if source.names is None:
        return dict(enumerate(get_positional_names(source.column_count))), ()

    def is_empty_column(index: int) -> bool:
        values, error, _ = parsed_columns.get(index) or ParsedColumn(gather_column(blocks, index))
        return error is None and values is not None and bool(np.isnan(values).all())

    names = {
        index: name
        for index, name in enumerate(source.names)
        if name or index in source.id_indices or not is_empty_column(index)
    }
    id_indices = source.id_indices or [index for index in list(names)[:1] if names[index] in INDEX_NAMES]
    return {index: name if name or index in id_indices else f"x{index}" for index, name in names.items()}, id_indices


def _add_parsed_column(
    numeric_columns: dict[str, int | Matrix | None], name: str, values: Matrix | None, is_named: bool
) -> list[str]:
    """Add a column with `values` to `numeric_columns`. Return its name, or the names that its lists expand to."""
    if values is None or values.ndim == 1:
        if values is not None:
            numeric_columns.setdefault(name, values[:, None])
        return [name]
    if not is_named:
        message = f"Column {name!r} contains lists, but rows without names must be flat."
        raise Invalid("ragged_rows", message, column=name)
    names = [f"{name}_{index}" for index in range(values.shape[1])]
    new_indices = [index for index, item_name in enumerate(names) if item_name not in numeric_columns]
    numeric_columns.update(dict.fromkeys(names[index] for index in new_indices))
    if new_indices:
        numeric_columns[names[new_indices[0]]] = values if len(new_indices) == len(names) else values[:, new_indices]
    return names


def _join_index_levels(levels: Sequence[Cells]) -> Cells | None:
    if len(levels) < 2:
        return levels[0] if levels else None
    return ["/".join(cell or "" for cell in row) for row in zip(*levels, strict=True)]
