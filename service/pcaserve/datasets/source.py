"""The files of a source as a sequence of blocks, for a fit or a scoring job."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial, reduce
from itertools import accumulate, groupby

from pcaserve.datasets import schema_inference
from pcaserve.datasets.executors.base import Executor
from pcaserve.datasets.executors.local import LocalExecutor
from pcaserve.datasets.formats import validate_source_formats
from pcaserve.datasets.formats.base import PARTITION_CELLS, FilePartition, ScanConfig
from pcaserve.datasets.partition_tasks import BlockFunction, IndexedPartition, map_blocks, partition_file, reduce_blocks
from pcaserve.datasets.progress import Progress, ignore_progress
from pcaserve.errors import Invalid
from pcaserve.pca.core.arrays import get_strided_slice
from pcaserve.storage import SourceFile
from pcaserve.tables import Table

_PARTITIONING_FRACTION = 0.05
# Enough to recognize a timestamp or counter column, even if each file has only a few rows.
_MIN_FIRST_BLOCK_ROWS = 1_000
# A mostly numeric column is numeric in one of this many partitions, so real text columns need no extra pass.
_SAMPLED_PARTITION_COUNT = 4
# A cluster returns the results of a partition in one message; larger partitions run locally.
_MAX_REMOTE_RESULT_CELLS = 2 * PARTITION_CELLS


class FileBlockSource:
    """A `BlockSource` of files. The constructor partitions the files and counts their rows."""

    def __init__(self, files: list[SourceFile], config: ScanConfig, executor: Executor, progress: Progress) -> None:
        validate_source_formats(files)
        self._config, self._executor, self._progress = config, executor, progress
        self.file_count = len(files)
        on_progress = progress.start_stage(sum(file.info.size for file in files), _PARTITIONING_FRACTION)
        partitions = list(executor.map(partial(partition_file, config), files, on_progress))
        if not partitions:
            raise Invalid("empty_table", f"All files of the source are empty, including {files[0].name}.")
        self._set_partitions([partition for partition in partitions if partition.row_count] or partitions[:1])

    def apply_to_first_block[T](self, function: BlockFunction[T], partition: IndexedPartition | None = None) -> T:
        """Apply `function` to the first block of `partition`, by default the first partition, in this process."""
        config = replace(self._config, first_block_only=True)
        return next(map_blocks(config, function, partition or self._partitions[0], ignore_progress))

    @cached_property
    def first_block(self) -> Table:
        """Return the first rows, with each column typed as it is in the whole source."""
        block, file_name = self._unadjusted_first_block, self._partitions[0][0].file.name
        errors = {name: error.replace(file=file_name) for name, error in block.column_errors.items()}
        block = replace(block, column_errors=errors)
        if block.is_positional:
            self._require_equal_column_counts()
        min_row_count = min(_MIN_FIRST_BLOCK_ROWS, self.row_count, self._config.get_block_rows(block.values.shape[1]))
        if len(block.values) < min_row_count:
            task = partial(map_blocks, self._config, _get_block)
            blocks = LocalExecutor().map(task, self._partitions, ignore_progress)
            block = schema_inference.concatenate_blocks(block, blocks, min_row_count)
        return self._infer_column_types(block) if len(block.values) < self.row_count else block

    def reduce_blocks[T](self, summarize: BlockFunction[T], merge: Callable[[T, T], T]) -> T:
        """Summarize each block, and merge the summaries in row order."""
        task = partial(reduce_blocks, self._config, summarize, merge)
        return reduce(merge, self._executor.map(task, self._partitions, self._progress.start_pass(self.row_count)))

    def map[T](self, function: BlockFunction[T], result_column_count: int) -> Iterator[T]:
        """Yield the result of `function` for each block, in row order."""

        def exceeds_result_limit(partition: IndexedPartition) -> bool:
            return partition[0].row_count * result_column_count > _MAX_REMOTE_RESULT_CELLS

        task, on_progress = partial(map_blocks, self._config, function), self._progress.start_pass(self.row_count)
        for run_locally, partitions in groupby(self._partitions, exceeds_result_limit):
            yield from (LocalExecutor() if run_locally else self._executor).map(task, partitions, on_progress)

    def _set_partitions(self, partitions: list[FilePartition]) -> None:
        row_counts = (partition.row_count - len(partition.summary_rows) for partition in partitions)
        *first_rows, self.row_count = accumulate(row_counts, initial=0)
        self._partitions = list(zip(partitions, first_rows, strict=True))
        for cached_name in ("first_block", "_unadjusted_first_block"):
            vars(self).pop(cached_name, None)

    @cached_property
    def _unadjusted_first_block(self) -> Table:
        return self.apply_to_first_block(_get_block)

    def _infer_column_types(self, block: Table) -> Table:
        """Infer the type of each empty or text column of `block` from the majority of the source's rows."""
        count_votes = schema_inference.count_numeric_votes
        empty_columns, text_columns = schema_inference.find_empty_columns(block), list(block.other_columns)
        if text_columns:
            later_partitions = self._partitions[:0:-1]
            samples = [
                self.apply_to_first_block(partial(count_votes, text_columns), partition)
                for partition in later_partitions[get_strided_slice(len(later_partitions), _SAMPLED_PARTITION_COUNT)]
            ]
            text_columns = [name for name in text_columns if any(votes[name] > 0 for votes in samples)]
        if not empty_columns and not text_columns:
            return block
        self._progress.add_pass()
        votes = self.reduce_blocks(partial(count_votes, empty_columns + text_columns), schema_inference.add_votes)
        block = schema_inference.mark_columns_non_numeric(block, [name for name in empty_columns if votes[name] <= 0])
        return schema_inference.mark_columns_numeric(block, [name for name in text_columns if votes[name] > 0])

    def _require_equal_column_counts(self) -> None:
        file_name, column_count = self._partitions[0][0].file.name, self._partitions[0][0].column_count
        for partition, _ in self._partitions:
            if partition.column_count != column_count:
                message = f"The file has {partition.column_count} columns, but {file_name} has {column_count}."
                hint = "Unnamed columns are matched by index, so the counts must be equal."
                raise Invalid("wrong_width", message, hint=hint, file=partition.file.name)


def _get_block(block: Table, first_row: int) -> Table:
    return block
