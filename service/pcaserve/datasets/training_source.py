"""The source of a fit, which excludes the summary rows and subtotals of each file, as the fit of a request body does.

The first pass of the fit screens the files. Only the candidates are read again, and the fit is repeated only if one of
them does have summary rows.
"""

import tempfile
from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, partial
from itertools import groupby

import numpy as np

from pcaserve.datasets.formats.base import ScanConfig
from pcaserve.datasets.partition_tasks import BlockFunction, IndexedPartition, map_blocks
from pcaserve.datasets.progress import ProgressCallback, ignore_progress
from pcaserve.datasets.source import FileBlockSource
from pcaserve.datasets.summary_screening import ScreenedResult, SummaryScreener
from pcaserve.errors import Invalid
from pcaserve.tables.parsing.summary_rows import find_summary_rows


class _SummaryRowsError(Exception):
    """Summary rows were excluded from the source, so the results of its earlier passes are invalid."""


class TrainingSource(FileBlockSource):
    """A `FileBlockSource` for `run_fit`."""

    _needs_check = False

    def run_fit[T](self, fit: Callable[[], T]) -> T:
        """Return the result of `fit`, which reads this source. It is called again if summary rows are detected."""
        self._needs_check = self._config.options.footer is None and self.row_count > 0
        try:
            return fit()
        except _SummaryRowsError:
            return fit()
        except Invalid as error:
            # A label or an empty cell in a summary row ends the first pass before the sums are complete.
            indices = {partitions[0][0].file.name: index for index, partitions in enumerate(self._partitions_by_file)}
            if not self._needs_check or not self._find_summary_rows([indices.get(error.fields.get("file", ""), 0)]):
                raise
        self._exclude_rows(self._find_summary_rows(indices.values()))
        return fit()

    def reduce_blocks[T](self, summarize: BlockFunction[T], merge: Callable[[T, T], T]) -> T:
        if not self._needs_check:
            return super().reduce_blocks(summarize, merge)
        summarize_block: BlockFunction[ScreenedResult[T]] = partial(self._screener.summarize_block, summarize)
        result: T
        result, candidates = super().reduce_blocks(summarize_block, partial(self._screener.merge_results, merge))
        self._needs_check = False
        if rows := self._find_summary_rows(candidates):
            self._exclude_rows(rows)
            raise _SummaryRowsError
        return result

    @cached_property
    def _partitions_by_file(self) -> list[list[IndexedPartition]]:
        return [list(group) for _, group in groupby(self._partitions, lambda partition: partition[0].file.path)]

    @cached_property
    def _screener(self) -> SummaryScreener:
        file_offsets = [*(partitions[0][1] for partitions in self._partitions_by_file), self.row_count]
        return SummaryScreener.from_first_block(self._unadjusted_first_block, file_offsets)

    def _find_summary_rows(self, file_indices: Iterable[int]) -> list[int]:
        """Return the sorted indices in the source of the summary rows of the files at `file_indices`."""
        files = (self._partitions_by_file[index] for index in file_indices)
        task = partial(_find_file_summary_rows, self._config, self._screener)
        return sorted(self._executor.map(task, files, ignore_progress))

    def _exclude_rows(self, rows: list[int]) -> None:
        """Exclude the source's `rows` from all later passes, and record them in `first_block` for the findings."""
        partitions = []
        for partition, first_row in self._partitions:
            partition_rows = rows[bisect_left(rows, first_row) : bisect_left(rows, first_row + partition.row_count)]
            if len(partition_rows) < partition.row_count:
                partitions.append(replace(partition, summary_rows=tuple(row - first_row for row in partition_rows)))
        self._needs_check = False
        self._set_partitions(partitions)
        self._progress.add_pass()
        if self.first_block.summary_rows != rows:
            self.first_block = replace(self.first_block, summary_rows=rows, summary_lines=())


def _find_file_summary_rows(
    config: ScanConfig, screener: SummaryScreener, partitions: list[IndexedPartition], on_progress: ProgressCallback
) -> list[int]:
    """Return the indices in the source of the summary rows of the file that consists of `partitions`."""
    with tempfile.TemporaryFile() as file:  # memory-mapped, because the source may have any number of rows
        for partition in partitions:
            for values in map_blocks(config, screener.read_values, partition, on_progress):
                file.write(values.tobytes())
        file.flush()
        if not file.tell():
            return []
        values = np.asarray(np.memmap(file, float, "r")).reshape(-1, len(screener.shift))
        return [partitions[0][1] + row for row in find_summary_rows(values)]
