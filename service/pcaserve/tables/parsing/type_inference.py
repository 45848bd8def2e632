"""Infers the type of a column that has cells other than unformatted numbers, and finds its first invalid cell."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from pcaserve.errors import Remedy
from pcaserve.tables.array_utils import Matrix, format_cell
from pcaserve.tables.context import ReadContext
from pcaserve.tables.parsing.blocks import NUMERIC_TYPES, convert_to_float
from pcaserve.tables.parsing.number_format import (
    NumberFormat,
    ParsedNumber,
    match_error_value,
    match_list,
    match_zero_padded,
    parse_number,
)
from pcaserve.tables.table import BOOLEAN_VALUES, MAX_DISTINCT_TEXTS, ColumnSummary, ColumnType

# A formatted number or a list is stored as several objects until its column is parsed.
_PENDING_CELL_BYTES, _RESERVATION_INTERVAL = 320, 4_096
_DATETIME = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{1,2}:\d\d")
_DECIMAL_REMEDIES = Remedy("decimal", "."), Remedy("decimal", ",")

# The row, the text and the value of a cell.
type FormattedCell = tuple[int, str, ParsedNumber]


class ParseError(NamedTuple):
    """The error in one cell. It becomes an `Invalid` when the column's name and the row's line are added."""

    row: int
    code: str
    message: str
    remedies: Sequence[Remedy] = ()


class ParsedColumn(NamedTuple):
    """A parsed column. `values` is None if it is not numeric, and two-dimensional if it holds lists."""

    values: Matrix | None
    error: ParseError | None = None
    summary: ColumnSummary | None = None


def parse_column(
    values: Matrix,
    cells: Iterable[tuple[int, Any]],
    omitted_text_count: int,
    number_format: NumberFormat,
    context: ReadContext,
) -> ParsedColumn:
    """Parse `cells`, given with their rows, into `values`, which holds the unformatted numbers of the column."""
    formatted_cells: list[FormattedCell] = []
    list_cells: list[tuple[int, Matrix]] = []
    first_rows: dict[str, int] = {}
    text_count, error_value_count, is_zero_padded = omitted_text_count, 0, False
    for row, cell in cells:
        if type(cell) in NUMERIC_TYPES:
            values[row] = convert_to_float(cell)
            continue
        text = cell.strip() if isinstance(cell, str) else None
        if text in number_format.missing_markers:
            continue
        if (pending_count := len(formatted_cells) + len(list_cells)) and not pending_count % _RESERVATION_INTERVAL:
            context.reserve_memory_for("type inference", _PENDING_CELL_BYTES * pending_count)
        if text and match_zero_padded(text):
            values[row], is_zero_padded = float(text), True
        elif text and (number := parse_number(text)):
            formatted_cells.append((row, text, number))
        elif (items := _parse_list(text or cell)) is not None:
            list_cells.append((row, items))
        else:
            text_count += 1
            error_value_count += bool(text and match_error_value(text))
            if len(first_rows) < MAX_DISTINCT_TEXTS:
                first_rows.setdefault((text or format_cell(cell) or "")[:100], row)
    number_count = len(values) - int(np.count_nonzero(np.isnan(values))) + len(formatted_cells)
    errors = [
        ParseError(row, "not_a_number", f"{text!r} is not a number.", [Remedy("na_values", [text])])
        for text, row in islice(first_rows.items(), 1)
    ]
    if len(list_cells) > number_count + error_value_count and len(list_cells) >= text_count - error_value_count:
        scalar_rows = [*np.flatnonzero(~np.isnan(values))[:1].tolist(), *(row for row, _, _ in formatted_cells[:1])]
        message = "The cell is a number, and the others are lists."
        errors += [ParseError(row, "ragged_rows", message) for row in scalar_rows]
        return _expand_lists(list_cells, len(values), errors, context)
    errors += [ParseError(row, "not_a_number", "The cell is a list, not a number.") for row, _ in list_cells[:1]]
    text_count += len(list_cells)
    if text_count - error_value_count > number_count + error_value_count:
        summary = ColumnSummary(_infer_text_type(first_rows, number_count), number_count, text_count, first_rows)
        return ParsedColumn(None, _get_first_error(errors), summary)
    errors += _store_formatted_numbers(values, formatted_cells, number_format)
    column_type: ColumnType = "zero_padded" if is_zero_padded and not np.any(np.floor(values) < values) else "number"
    summary = ColumnSummary(column_type, number_count, text_count, first_rows)
    return ParsedColumn(values, _get_first_error(errors), summary)


def build_list_length_error(row: int, length: int, expected_length: int) -> ParseError:
    """Return the error for a list whose length differs from that of the others in its column."""
    return ParseError(row, "ragged_rows", f"The list has {length} numbers, and the others have {expected_length}.")


def _get_first_error(errors: Iterable[ParseError]) -> ParseError | None:
    return min(errors, key=attrgetter("row"), default=None)


def _infer_text_type(texts: Iterable[str], number_count: int) -> ColumnType:
    if not number_count and all(text.lower() in BOOLEAN_VALUES for text in texts):
        return "boolean"
    return "datetime" if not number_count and all(map(_DATETIME.match, texts)) else "text"


def _store_formatted_numbers(
    values: Matrix, cells: Sequence[FormattedCell], number_format: NumberFormat
) -> list[ParseError]:
    """Write the value of each cell into `values`, and return the errors."""
    if not cells:
        return []
    errors, decimal = _find_mixed_units(values, cells), number_format.decimal
    invalid_cells: list[tuple[int, str]] = []
    ambiguous_cells: list[tuple[int, str, float]] = []
    has_grouping = False
    for row, text, number in cells:
        value = number.comma_value if decimal == "," else number.dot_value
        if value is None:
            invalid_cells.append((row, text))
        elif number.is_ambiguous and (decimal is None or decimal not in text):
            ambiguous_cells.append((row, text, value))
        else:
            values[row] = value
            has_grouping |= ("." if decimal == "," else ",") in text
    for row, text in invalid_cells[:1]:
        message = f"{text!r} is not a number with the decimal separator {decimal!r}."
        errors.append(ParseError(row, "not_a_number", message, [Remedy("decimal", "." if decimal == "," else ",")]))
    if not ambiguous_cells:
        return errors
    # Among fractions, `1,234` is as likely to have the wrong decimal separator as to mean 1234.
    is_integer_column = not np.any(np.floor(values) < values)
    decimal_source = number_format.decimal_source
    if decimal_source == "option" or has_grouping or (decimal_source == "inferred" and is_integer_column):
        values[[row for row, _, _ in ambiguous_cells]] = [value for _, _, value in ambiguous_cells]
        return errors
    row, text, _ = ambiguous_cells[0]
    message = f"The separator in {text!r} could mark decimals or thousands."
    return [*errors, ParseError(row, "ambiguous_number", message, _DECIMAL_REMEDIES)]


def _find_mixed_units(values: Matrix, cells: Sequence[FormattedCell]) -> list[ParseError]:
    """Find a cell with a different unit. An amount may omit its currency, but `5` among percentages is ambiguous."""
    unit_counts = Counter(number.unit for _, _, number in cells)
    unit_counts[""] += int(np.count_nonzero(np.abs(values) > 0))
    if "%" not in unit_counts or not unit_counts[""]:
        del unit_counts[""]
    if len(unit_counts) < 2:
        return []
    common_unit = unit_counts.most_common(1)[0][0]
    mismatches = (cell for cell in cells if cell[2].unit != common_unit and cell[2].unit in unit_counts)
    row, text, _ = next(mismatches, cells[0])
    return [ParseError(row, "mixed_units", f"The unit of {text!r} differs from that of other cells in the column.")]


def _parse_list(cell: Any) -> Matrix | None:
    if isinstance(cell, str) and match_list(cell) and cell.endswith("]") and "_" not in cell:
        cell = cell[1:-1].split("," if "," in cell else None)
    elif not (isinstance(cell, list) and cell and NUMERIC_TYPES.issuperset(map(type, cell))):
        return None
    try:
        return np.array(cell, np.float64)
    except ValueError, OverflowError:
        return None


def _expand_lists(
    list_cells: Sequence[tuple[int, Matrix]], row_count: int, errors: list[ParseError], context: ReadContext
) -> ParsedColumn:
    length, matching_count = Counter(len(items) for _, items in list_cells).most_common(1)[0]
    mismatches = [(row, len(items)) for row, items in list_cells if len(items) != length]
    errors += [build_list_length_error(row, actual_length, length) for row, actual_length in mismatches[:1]]
    if 2 * matching_count < len(list_cells):
        return ParsedColumn(None, _get_first_error(errors), ColumnSummary("text", 0, len(list_cells)))
    context.check_shape(row_count, length)
    values = np.full((row_count, length), np.nan)
    for row, items in list_cells:
        if len(items) == length:
            values[row] = items
    return ParsedColumn(values, _get_first_error(errors))
