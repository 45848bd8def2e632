"""Screening of files for summary rows during another pass, so that a fit need not read its source twice."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from pcaserve.datasets.partition_tasks import BlockFunction
from pcaserve.pca.core.arrays import FloatArray, Matrix
from pcaserve.tables import Table
from pcaserve.tables.parsing.subtotal_rows import find_subtotal_rows
from pcaserve.tables.parsing.summary_rows import MAX_SUMMARY_ROWS, match_statistics, select_tested_columns, sum_powers

# Subtotals above their groups are detected from the end of a file. This covers three groups of the maximum size.
_TAIL_ROWS = 6_100


class FileSummary(NamedTuple):
    row_count: int
    totals: FloatArray  # the power sums, without the file's last `MAX_SUMMARY_ROWS` rows
    tail: Matrix
    starts_with_subtotals: bool


# The result of the other pass, and a summary by index of each file that is incomplete or may have summary rows.
type ScreenedResult[T] = tuple[T, dict[int, FileSummary]]


@dataclass(frozen=True)
class SummaryScreener:
    """The block and merge functions that find the files that may have summary rows.

    Attributes:
        file_offsets: The index in the source of each file's first row, and then the source's row count.
        names: The tested columns, or None if they are unnamed.
        shift: A value of each tested column, which is subtracted before summing.
    """

    file_offsets: list[int]
    names: tuple[str, ...] | None
    shift: Matrix

    @classmethod
    def from_first_block(cls, block: Table, file_offsets: list[int]) -> Self:
        columns = select_tested_columns(block.values.shape[1])
        shift = np.nan_to_num(block.values[0, columns].astype(np.float64))
        return cls(file_offsets, block.columns and block.columns[columns], shift)

    def read_values(self, block: Table, first_row: int) -> Matrix:
        """Return the tested columns of `block`, with NaN for those that it lacks."""
        column_count = block.values.shape[1]
        indices: list[int | None] = [*range(column_count)[select_tested_columns(column_count)]]
        if self.names and block.columns:
            indices = list(map({name: index for index, name in enumerate(block.columns)}.get, self.names))
        values = np.full((len(block.values), len(self.shift)), np.nan, order="F")
        for column, index in zip(values.T, indices, strict=False):
            if index is not None:
                column[:] = block.values[:, index]
        return values

    def summarize_block[T](self, summarize: BlockFunction[T], block: Table, first_row: int) -> ScreenedResult[T]:
        index, values = bisect_right(self.file_offsets, first_row) - 1, self.read_values(block, first_row)
        remaining_row_count = self.file_offsets[index + 1] - first_row
        totals = sum_powers(values[: max(remaining_row_count - MAX_SUMMARY_ROWS, 0)], self.shift)
        tail = values[max(remaining_row_count - _TAIL_ROWS, 0) :].copy()
        is_first_of_many = first_row == self.file_offsets[index] and remaining_row_count > _TAIL_ROWS
        summary = FileSummary(len(values), totals, tail, is_first_of_many and bool(find_subtotal_rows(values)))
        return summarize(block, first_row), {index: summary} if self._is_candidate(index, summary) else {}

    def merge_results[T](
        self, merge: Callable[[T, T], T], first_result: ScreenedResult[T], second_result: ScreenedResult[T]
    ) -> ScreenedResult[T]:
        summaries = first_result[1]
        for index, summary in second_result[1].items():
            if prefix := summaries.pop(index, None):
                row_count, totals = prefix.row_count + summary.row_count, prefix.totals + summary.totals
                tail = np.vstack([prefix.tail, summary.tail])
                summary = FileSummary(row_count, totals, tail, prefix.starts_with_subtotals)
            if not prefix or self._is_candidate(index, summary):
                summaries[index] = summary
        return merge(first_result[0], second_result[0]), summaries

    def _is_candidate(self, file_index: int, summary: FileSummary) -> bool:
        """Return whether the file may have summary rows, which is true while `summary` is incomplete."""
        return bool(
            summary.row_count < self.file_offsets[file_index + 1] - self.file_offsets[file_index]
            or summary.starts_with_subtotals
            or match_statistics(summary.totals, summary.tail[-MAX_SUMMARY_ROWS:], self.shift)[0].any()
            or find_subtotal_rows(summary.tail)
        )
