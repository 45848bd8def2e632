"""The tasks that an executor runs on the files and partitions of a source."""

from bisect import bisect_left
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from functools import reduce

from pcaserve.datasets.formats import get_file_format
from pcaserve.datasets.formats.base import FilePartition, ScanConfig
from pcaserve.datasets.progress import ProgressCallback
from pcaserve.errors import PcaserveError
from pcaserve.storage import SourceFile
from pcaserve.storage.source_file import build_source_changed_error
from pcaserve.tables import Table
from pcaserve.tables.parsing.summary_rows import exclude_rows

# A partition, and the index of its first row in the whole source.
IndexedPartition = tuple[FilePartition, int]
# Receives a block, and the index of its first row in the whole source.
type BlockFunction[T] = Callable[[Table, int], T]


def partition_file(config: ScanConfig, file: SourceFile, on_progress: ProgressCallback) -> list[FilePartition]:
    with _add_error_location(file):
        partitions = list(get_file_format(file.name).partition_file(file, config))
    on_progress(file.info.size)
    return partitions


def map_blocks[T](
    config: ScanConfig, function: BlockFunction[T], indexed_partition: IndexedPartition, on_progress: ProgressCallback
) -> Iterator[T]:
    """Yield the result of `function` for each block of a partition."""
    (partition, first_source_row), read_row_count = indexed_partition, 0
    summary_rows = partition.summary_rows
    with closing(get_file_format(partition.file.name).read_partition(partition, config)) as blocks:
        while True:
            with _add_error_location(partition.file, partition.first_row + read_row_count):
                block = next(blocks, None)
                row_count = 0 if block is None else len(block.values)
                # The folds and the sample were drawn from the row counts of the partitioning pass.
                if read_row_count + row_count > partition.row_count or (
                    block is None and read_row_count < partition.row_count
                ):
                    raise build_source_changed_error()
                if block is None:
                    return
                start, end = (bisect_left(summary_rows, row) for row in (read_row_count, read_row_count + row_count))
                first_row, read_row_count = read_row_count, read_row_count + row_count
                if partition.row_count and row_count == end - start:
                    continue
                if start < end:
                    block = exclude_rows(block, [row - first_row for row in summary_rows[start:end]])
                result = function(block, first_source_row + first_row - start)
            del block
            on_progress(row_count)
            yield result


def reduce_blocks[T](
    config: ScanConfig,
    summarize: BlockFunction[T],
    merge: Callable[[T, T], T],
    indexed_partition: IndexedPartition,
    on_progress: ProgressCallback,
) -> list[T]:
    """Return a one-element list with the merged summaries of a partition's blocks."""
    return [reduce(merge, map_blocks(config, summarize, indexed_partition, on_progress))]


@contextmanager
def _add_error_location(file: SourceFile, first_row: int = 0) -> Generator[None]:
    """Make the `row` of an error relative to the file. The readers already do so for `line`."""
    try:
        yield
    except PcaserveError as error:
        raise error.offset_row(first_row).replace(file=file.name) from None
