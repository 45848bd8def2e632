"""The format-independent input and output tables."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy import polars as pl

from pcaserve.errors import Invalid, TooLarge
from pcaserve.tables.options import ReadOptions

MAX_ID_LENGTH = 1_024
MAX_DISTINCT_TEXTS = 20
BOOLEAN_VALUES = frozendict({"false": 0.0, "no": 0.0, "0": 0.0, "true": 1.0, "yes": 1.0, "1": 1.0})

# An alias is evaluated lazily, so that a dataclass field of this type does not import Polars.
type Series = pl.Series
Cells = Sequence[str | None]
# `zero_padded` and `category` are numeric columns whose text or type indicates that they are codes.
ColumnType = Literal["number", "zero_padded", "category", "boolean", "datetime", "text"]
Dtype = Literal["float64", "float32"]
ByteChunks = list[bytes | memoryview]


class ColumnSummary(NamedTuple):
    """The inferred type of a column, and its counts of numbers and of other values that are not missing."""

    type: ColumnType
    number_count: int = 0
    text_count: int = 0
    # The first row of each of up to `MAX_DISTINCT_TEXTS` values that are not numbers.
    text_rows: Mapping[str, int] = frozendict()


@dataclass(slots=True)
class Table:
    """A parsed table. Errors in a column are stored, not raised, so an unused column never fails a request."""

    # Shape (rows, numeric columns), float32 or float64, in either memory order and possibly read-only.
    # A missing value is NaN. Infinities are rejected by the model, which detects them at no extra cost.
    values: NDArray[np.floating[Any]]
    # The names of the columns of `values`, or None if the input has no names. They are then x0, x1, ... elsewhere.
    columns: tuple[str, ...] | None = None
    # Columns of text, dates or booleans. A column with only missing values counts as numeric.
    other_columns: tuple[str, ...] = ()
    # The error to raise if a column is used as a feature: its first invalid cell, which is NaN in `values`.
    column_errors: Mapping[str, Invalid] = frozendict()
    # Row ids that the input marks as such: a pandas index, an unnamed first column or JSON `ids`.
    ids: Cells | None = None
    id_column: str | None = None
    # Returns the cells of any column exactly as sent, so that `007` stays `007`.
    read_text: Callable[[str], Cells] | None = None
    # Returns the line of the file, from 1, that contains a row. None for formats without lines.
    get_line: Callable[[int], int] | None = None
    # The lines, from 1, that were skipped as a preamble, extra header rows or a footer.
    skipped_lines: tuple[int, ...] = ()
    # True if the columns are named x0, x1, ... because the input has no names.
    is_positional: bool = False
    # Returns the cells of any column in their own type, as a Polars series, an array or a list.
    read_native: Callable[[str], Any] | None = None
    # Whether `read_native` returns Polars series, at no cost.
    is_columnar: bool = False
    # The missing-value markers that the table was read with, besides the default ones.
    na_values: Sequence[str] = ()
    # A SciPy `csr_array` that holds the numbers of a sparse table, whose `values` has no columns.
    sparse: Any = None
    # All column names in the order of the input, if that differs from `columns` followed by `other_columns`.
    column_order: tuple[str, ...] = ()
    # Describes each column that has cells other than unformatted numbers.
    summaries: Mapping[str, ColumnSummary] = frozendict()
    # Like `read_text`, for at most the given number of first rows.
    read_head: Callable[[str, int], Cells] | None = None
    # In a fit, the errors of ragged rows, which are read as missing values. Column selection raises them.
    row_errors: Sequence[Invalid] = ()
    # The rows of the input that were removed because they are statistics of other rows, and their lines.
    summary_rows: Sequence[int] = ()
    summary_lines: Sequence[int] = ()
    # Whether this is all of a request's training input, as opposed to blocks of a job's files.
    is_whole_input: bool = False

    def get_type(self, name: str) -> ColumnType:
        """Return the inferred type of a column."""
        if name in self.summaries:
            return self.summaries[name].type
        return "text" if name in self.other_columns else "number"

    def get_location(self, row: int, column: str | None = None) -> dict[str, Any]:
        """Return the `row`, `line` and `column` fields of an error in one cell."""
        location = {"row": row, "line": self.get_line(row) if self.get_line else None, "column": column}
        return {key: value for key, value in location.items() if value is not None}


@dataclass(frozen=True, slots=True)
class ExpectedColumns:
    """The columns that the caller requires. They can identify a header or save time, and never change a value."""

    features: tuple[str, ...] = ()
    text_columns: tuple[str, ...] = ()
    # True for a fit, which excludes empty rows and totals even if `features` are known.
    is_training: bool = False

    @property
    def is_scoring(self) -> bool:
        """Whether the result has one row for each input row, so that no row may be excluded."""
        return bool(self.features) and not self.is_training


@dataclass(slots=True)
class TableDocument:
    """A request body whose options are parsed and whose rows are not yet converted."""

    read: Callable[[ReadOptions, ExpectedColumns], Table]
    # The members of a JSON body other than its rows, names and ids.
    options: Mapping[str, Any] = frozendict()
    has_rows: bool = True


class TypedCells(list[str | None]):
    """The text of a column, together with the column in its own type."""

    series: Series


@dataclass(slots=True)
class OutputTable:
    """A result: ids, `passthrough`, `columns`, then `extra_columns`. A `.npy` file contains only `values`."""

    values: NDArray[np.float64]
    columns: tuple[str, ...]
    # The `columns` that contain 0 or 1, and are written as booleans in formats that have them.
    boolean_columns: tuple[str, ...] = ()
    extra_columns: Mapping[str, Cells | NDArray[Any]] = field(default_factory=dict)
    ids: Cells | None = None
    id_column: str | None = None
    # Columns of the input, written unchanged after the ids.
    passthrough: Sequence[Series] = ()
    # If set, `values` is written as one list column of this name.
    vector_column: str | None = None
    # The cells that formats with types write instead of these columns of `values`.
    text_columns: Mapping[str, Cells] = frozendict()


def check_id_lengths(cells: Cells, column: str | None = None) -> Cells:
    """Return `cells`, or raise `TooLarge` if one is longer than `MAX_ID_LENGTH`."""
    if max(map(len, filter(None, cells)), default=0) <= MAX_ID_LENGTH:
        return cells
    row, length = next((row, len(cell)) for row, cell in enumerate(cells) if cell and len(cell) > MAX_ID_LENGTH)
    message = f"The id or label has {length:,} characters, and the limit is {MAX_ID_LENGTH:,}."
    raise TooLarge("id_too_long", message, row=row, column=column)


@lru_cache(maxsize=8)
def get_positional_names(column_count: int) -> tuple[str, ...]:
    """Return x0, x1, ..., the default names of `column_count` unnamed columns."""
    return tuple(f"x{index}" for index in range(column_count))
