"""Conversions of matrices and cells that several readers and writers share."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pcaserve.errors import Invalid, Remedy
from pcaserve.tables.table import Cells, Dtype, OutputTable, get_positional_names

type Matrix = NDArray[np.floating[Any]]

_DECIMAL_SCALES = 10.0 ** np.arange(10)[:, None, None]


def mask_missing_markers(values: Matrix, na_values: Sequence[str], decimal: str | None = None) -> Matrix:
    """Replace each number in `na_values`, read with the separator `decimal`, by NaN in a copy of `values`."""
    group_separator = "." if decimal == "," else ","
    for marker in na_values:
        has_groups = re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}(\{group_separator}\d{{3}})+([.,]\d*)?", marker.strip())
        with suppress(ValueError), np.errstate(over="ignore"):
            number = float((marker.replace(group_separator, "") if has_groups else marker).replace(",", "."))
            values = np.where(values == number, np.nan, values)
    return values


def estimate_rounding(rows: Matrix) -> Matrix:
    """Return half a unit in the last decimal digit of each value, and at least the error of float32."""
    scaled_rows = rows * _DECIMAL_SCALES
    is_rounded = np.abs(scaled_rows - np.rint(scaled_rows)) <= 1e-7 * np.abs(scaled_rows)
    rounding_errors: Matrix = np.where(is_rounded, 0.5001 / _DECIMAL_SCALES, 0).max(axis=0) + 1e-6 * np.abs(rows)
    return rounding_errors


def build_text_reader(values: NDArray[Any], columns: Sequence[str] | None) -> Callable[[str], Cells]:
    """Return the `Table.read_text` function for a table of binary numbers."""
    return lambda name: format_numbers(values[:, (columns or get_positional_names(values.shape[1])).index(name)])


def format_numbers(values: NDArray[Any]) -> list[str | None]:
    """Format each number with the fewest digits that identify it in its own type, and NaN as None."""
    numbers = values if values.dtype == np.float32 else values.tolist()
    return [None if number != number else str(number).removesuffix(".0") for number in numbers]


def cast_output(output: OutputTable, dtype: Dtype) -> Matrix:
    """Return the values of `output` as `dtype`. Raise `Invalid` (`float32_overflow`) if one is out of range."""
    if dtype == "float64":
        return output.values
    try:
        with np.errstate(over="raise", under="ignore"):
            return output.values.astype(np.float32)
    except FloatingPointError:
        row, column_index = map(int, np.argwhere(np.abs(output.values) > np.finfo(np.float32).max)[0])
        message = f"The result {output.values[row, column_index]:g} exceeds the range of dtype=float32."
        remedies, column = [Remedy("dtype", "float64")], output.columns[column_index]
        raise Invalid("float32_overflow", message, remedies=remedies, row=row, column=column) from None


def format_cell(cell: Any) -> str | None:
    """Format a cell of any type as an id or a label."""
    if cell is None or isinstance(cell, str):
        return cell
    if isinstance(cell, bool | list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    if isinstance(cell, datetime):
        return cell.isoformat(" ").removesuffix(" 00:00:00")
    return str(cell)
