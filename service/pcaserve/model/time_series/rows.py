"""Rows with their timestamps and series, as read from a table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from pcaserve.errors import Invalid
from pcaserve.model.features.cell_errors import build_cell_error
from pcaserve.model.features.matching import find_column_indices, get_column_names
from pcaserve.model.time_series.segments import Segments
from pcaserve.model.timestamps import Timestamps, read_timestamps
from pcaserve.pca.core.arrays import FloatArray, Indices, Mask, Matrix
from pcaserve.tables import Table, read_categories

MAX_SERIES_NAME_LENGTH = 255
# The name of the only series of a model without `series_column`.
DEFAULT_SERIES = ""
_MAX_VALUE = 1e100
_SCATTER_ROWS = 1_024


@dataclass(frozen=True)
class SeriesRows:
    values: Matrix  # one column per feature, with NaN for a missing value
    timestamps: Timestamps
    codes: Indices  # into `names`
    names: list[str]

    @classmethod
    def from_blocks(cls, blocks: Sequence[Self]) -> Self:
        if len(blocks) == 1:
            return blocks[0]
        indices: dict[str, int] = {}
        codes = [
            np.array([indices.setdefault(name, len(indices)) for name in block.names], np.intp)[block.codes]
            for block in blocks
        ]
        values, timestamps = [block.values for block in blocks], [block.timestamps for block in blocks]
        return cls(np.concatenate(values), np.concatenate(timestamps), np.concatenate(codes), list(indices))

    def take_rows(self, rows: Indices | Mask | slice) -> Self:
        return type(self)(np.ascontiguousarray(self.values[rows]), self.timestamps[rows], self.codes[rows], self.names)

    def sort_distinct_rows(self) -> tuple[Self, Indices, Indices]:
        """Return the first row of each series and timestamp, sorted by both.

        Also return `first_indices` and `inverse`, which correspond to the index arrays of `numpy.unique`.
        """
        order = np.lexsort((self.timestamps, self.codes))
        is_first = np.ones(len(order), bool)
        is_first[1:] = (np.diff(self.codes[order]) != 0) | (np.diff(self.timestamps[order]) != 0)
        inverse = np.empty_like(order)
        inverse[order] = np.cumsum(is_first) - 1
        first_indices = order[is_first]
        if len(first_indices) < len(order):
            return self.take_rows(first_indices), first_indices, inverse
        if np.array_equal(first_indices, np.arange(len(order))):
            return self, first_indices, inverse
        # Arrow and Parquet give column-major values. Scattering reads them in order, and gathering would not.
        values = np.empty(self.values.shape)
        for start in range(0, len(order), _SCATTER_ROWS):
            rows = slice(start, start + _SCATTER_ROWS)
            values[inverse[rows]] = np.ascontiguousarray(self.values[rows])
        return type(self)(values, self.timestamps[order], self.codes[order], self.names), first_indices, inverse

    @cached_property
    def segments(self) -> Segments:
        """The runs of each series. The rows must be sorted by series."""
        return Segments.from_sorted_codes(self.codes)


@dataclass(frozen=True)
class SeriesReader:
    """A reader of `SeriesRows` from a table. It is picklable if `select_features` is."""

    features: tuple[str, ...]
    select_features: Callable[[Table], FloatArray]
    time_column: str
    series_column: str | None

    def read_rows(self, table: Table) -> SeriesRows:
        timestamps = read_timestamps(table, find_column(table, self.time_column, "time_column"))
        codes, names = self._read_series(table)
        values = np.asarray(self.select_features(table), np.float64)
        if max(np.fmax.reduce(values, None, initial=0), -np.fmin.reduce(values, None, initial=0)) > _MAX_VALUE:
            row, column = divmod(int((np.abs(values) > _MAX_VALUE).argmax()), len(self.features))
            raise build_cell_error(table, row, self.features[column], float(values[row, column]), ())
        return SeriesRows(values, timestamps, codes, names)

    def _read_series(self, table: Table) -> tuple[Indices, list[str]]:
        if self.series_column is None:
            return np.zeros(len(table.values), np.intp), [DEFAULT_SERIES]
        column = find_column(table, self.series_column, "series_column")
        codes, names = read_categories(table, column, normalize=False)
        is_valid = np.array([*(len(name) <= MAX_SERIES_NAME_LENGTH and "\0" not in name for name in names), False])
        if not is_valid[codes].all():
            raise Invalid(
                "bad_series",
                f"A series name must have 1 to {MAX_SERIES_NAME_LENGTH} characters, and no NUL character.",
                **table.get_location(int(is_valid[codes].argmin()), column),
            )
        return codes, names


def find_column(table: Table, name: str, option: str) -> str:
    """Return the column of `table` that matches `name`. Raise `Invalid`, naming `option`, if there is none."""
    names = get_column_names(table)
    if (index := find_column_indices([name], names)[0]) < 0:
        raise Invalid("missing_columns", f"The table has no column {name!r}, which is the {option}.", column=name)
    return names[index]
