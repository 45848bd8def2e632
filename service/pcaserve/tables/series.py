"""Reads one column of a table in its own type, as categories or as booleans."""

import re
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray
lazy import polars as pl

from pcaserve.errors import Invalid, Remedy
from pcaserve.tables.array_utils import build_text_reader, format_cell
from pcaserve.tables.parsing.number_format import MISSING_MARKERS
from pcaserve.tables.table import BOOLEAN_VALUES, MAX_ID_LENGTH, Cells, Table

_MIN_DEDUPLICATED_ROWS = 5_000
_TRAILING_ZEROS = re.compile(r"(-?(?:0|[1-9][0-9]*))(?:[.,]0+|(\.[0-9]*[1-9])0+)")


def read_series(table: Table, name: str) -> pl.Series:
    """Return column `name` in the type that it has in the input. The cells of a CSV file are strings."""
    cells = table.read_native(name) if table.read_native else _read_cells(table, name)
    if isinstance(cells, pl.Series | np.ndarray):
        return pl.Series(name, cells)
    cell_types = set(map(type, cells)) - {type(None)}
    if (len(cell_types) == 1 and str not in cell_types) or cell_types == {int, float}:
        with suppress(TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
            return pl.Series(name, cells, pl.Float64 if float in cell_types else None)
    # JSON or Excel values with no common type are returned as text.
    return pl.Series(name, list(map(format_cell, cells)), pl.String)


def read_categories(table: Table, name: str, normalize: bool = True) -> tuple[NDArray[np.intp], list[str]]:
    """Return the category index of each row, or -1 for a missing value, and the categories in order of appearance.

    With `normalize`, equivalent representations of a value are merged (`True` and `true`, `1.0` and `1`),
    and missing-value markers are missing values. Without it, only empty cells are.
    """
    cells, cell_indices = _read_unique_cells(table, name)
    markers = MISSING_MARKERS.union(table.na_values) if normalize else {""}
    categories: dict[str, int] = {}
    codes: dict[str | None, int] = {}
    for cell in dict.fromkeys(cells):
        category = _normalize_category(cell or "") if normalize else cell or ""
        is_missing = category in markers or cell in markers
        codes[cell] = -1 if is_missing else categories.setdefault(category, len(categories))
    cell_codes = np.fromiter(map(codes.__getitem__, cells), np.intp, len(cells))
    return cell_codes[cell_indices], list(categories)


def read_booleans(table: Table, name: str) -> NDArray[np.float64]:
    """Return column `name` as 0, 1 and NaN. Raise `Invalid` (`not_a_number`) for a cell that is not a boolean."""
    codes, categories = read_categories(table, name)
    for code, category in enumerate(categories):
        if category.lower() not in BOOLEAN_VALUES:
            message, remedies = f"{category[:60]!r} is not true or false.", [Remedy("na_values", [category[:60]])]
            location = table.get_location(int(np.argmax(codes == code)), name)
            raise Invalid("not_a_number", message, remedies=remedies, **location)
    return np.array([*(BOOLEAN_VALUES[category.lower()] for category in categories), np.nan])[codes]


def _read_unique_cells(table: Table, name: str) -> tuple[Cells, NDArray[np.intp] | slice]:
    """Return cells, and the index of each row's cell among them. Only a long column of strings is deduplicated."""
    if table.is_columnar and table.read_native and len(table.values) >= _MIN_DEDUPLICATED_ROWS:
        series = table.read_native(name)
        if isinstance(series, pl.Series) and series.dtype == pl.String:
            series = series.fill_null("")
            unique_cells = series.unique(maintain_order=True)
            if max(map(len, cells := unique_cells.to_list())) <= MAX_ID_LENGTH:
                return cells, series.replace_strict(unique_cells, pl.Series(np.arange(len(cells)))).to_numpy()
    return _read_cells(table, name), slice(None)


def _read_cells(table: Table, name: str) -> Cells:
    return (table.read_text or build_text_reader(table.values, table.columns))(name)


def _normalize_category(cell: str) -> str:
    cell = cell.strip()
    if cell.lower() in ("true", "false"):
        return cell.lower()
    number_match = _TRAILING_ZEROS.fullmatch(cell)
    return number_match[1] + (number_match[2] or "") if number_match else cell
