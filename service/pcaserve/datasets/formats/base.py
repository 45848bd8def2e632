"""The interface of a file format. A file has independently readable partitions, each of bounded-size blocks."""

from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO, Protocol

from pcaserve.limits import Limits
from pcaserve.storage import SourceFile
from pcaserve.tables import Dtype, ExpectedColumns, OutputTable, ReadOptions, Table
from pcaserve.tables.context import ReadContext

PARTITION_CELLS = 2**23
_BLOCK_CELLS = 2**19
# A block has a fixed cost per column, so blocks of wide tables may grow to this many rows, up to half a partition.
_WIDE_BLOCK_ROWS = 4_096
_MAX_BLOCK_ROWS = 2**17  # each row's id is a Python object
_MIN_CELLS_PER_ROW = 8


@dataclass(frozen=True)
class ScanConfig:
    options: ReadOptions
    expected_columns: ExpectedColumns
    # The column count during scoring, which sizes the blocks if it exceeds the file's.
    min_column_count: int = 1
    # Lets a reader that decodes ahead stop after one block.
    first_block_only: bool = False

    def create_read_context(self) -> ReadContext:
        # The configured limits apply to request bodies. A block is far below the defaults.
        return ReadContext(self.options, self.expected_columns, Limits())

    def get_block_rows(self, column_count: int) -> int:
        column_count = max(column_count, self.min_column_count)
        wide_block_rows = min(_WIDE_BLOCK_ROWS, PARTITION_CELLS // 2 // column_count)
        return max(min(_BLOCK_CELLS // column_count, _MAX_BLOCK_ROWS), wide_block_rows, 1)

    def get_blocks_per_partition(self, column_count: int) -> int:
        cells_per_row = max(column_count, self.min_column_count, _MIN_CELLS_PER_ROW)
        return max(PARTITION_CELLS // (self.get_block_rows(column_count) * cells_per_row), 1)


@dataclass(frozen=True)
class FilePartition:
    file: SourceFile
    first_row: int  # within the file
    row_count: int
    column_count: int
    extent: Any  # the format-specific location within the file
    summary_rows: tuple[int, ...] = ()  # the indices among `row_count` that a fit excludes


class FileFormat(Protocol):
    """The reader and writer of one file format, implemented by a module or an object."""

    def partition_file(self, file: SourceFile, config: ScanConfig) -> Iterator[FilePartition]:
        """Yield the partitions of `file`. A file with columns but no rows has one empty partition."""

    def read_partition(self, partition: FilePartition, config: ScanConfig) -> Generator[Table]:
        """Yield the blocks of `partition`. An empty partition has one empty block."""

    def encode_block(self, output: OutputTable, dtype: Dtype) -> Any:
        """Convert one block of results to a picklable chunk for `write_file`."""

    def write_file(self, stream: BinaryIO, chunks: Iterable[Any], row_count: int) -> None:
        """Write one or more chunks, which contain `row_count` rows in total."""
