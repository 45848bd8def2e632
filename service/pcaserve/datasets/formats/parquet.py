"""Partitioning of Parquet files into ranges of row groups, which are decoded a few pages at a time."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack
from functools import lru_cache
from itertools import accumulate
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from pcaserve.datasets.formats.arrow_tables import cast_to_first_schema, slice_range_index
from pcaserve.datasets.formats.arrow_tables import encode_block as encode_block
from pcaserve.datasets.formats.base import FilePartition, ScanConfig
from pcaserve.datasets.formats.delta_rows import apply_log_entry, get_deletion_mask
from pcaserve.datasets.formats.parquet_decoding import read_batches
from pcaserve.storage import SourceFile, is_remote
from pcaserve.tables import Table
from pcaserve.tables.formats.arrow import translate_decode_errors
from pcaserve.tables.formats.arrow_conversion import read_arrow_table

# Divided among the columns. Each S3 read is a request, so remote buffers are larger.
_BUFFER_BYTES, _REMOTE_BUFFER_BYTES = 2**22, 2**25
_MAX_PREFETCH_BYTES = 2**27
_OUTPUT_ROW_GROUP_BYTES = 2**24


class _RowGroupRange(NamedTuple):
    indices: range
    first_stored_row: int  # counting the rows that a deletion vector removes
    block_rows: int


def partition_file(file: SourceFile, config: ScanConfig) -> Iterator[FilePartition]:
    metadata = _read_metadata(file)
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    cells_per_row = _estimate_cells_per_row(groups)
    block_rows = config.get_block_rows(cells_per_row)
    partition_rows = config.get_blocks_per_partition(cells_per_row) * block_rows
    stored_offsets = list(accumulate((group.num_rows for group in groups), initial=0))
    first_group = first_row = row_count = 0
    for index, group in enumerate(groups):
        group_rows = group.num_rows
        if file.delta_entry and file.delta_entry.deleted_rows:
            group_rows -= int(get_deletion_mask(file.delta_entry, stored_offsets[index], group_rows).sum())
        if row_count and group_rows and row_count + group_rows > partition_rows:
            extent = _RowGroupRange(range(first_group, index), stored_offsets[first_group], block_rows)
            yield FilePartition(file, first_row, row_count, metadata.num_columns, extent)
            first_group, first_row, row_count = index, first_row + row_count, 0
        row_count += group_rows
    extent = _RowGroupRange(range(first_group, len(groups)), stored_offsets[first_group], block_rows)
    yield FilePartition(file, first_row, row_count, metadata.num_columns, extent)


def read_partition(partition: FilePartition, config: ScanConfig) -> Generator[Table]:
    extent: _RowGroupRange = partition.extent
    metadata, first_row = _read_metadata(partition.file), extent.first_stored_row
    delta_entry = partition.file.delta_entry
    is_on_s3 = is_remote(partition.file.path)
    buffer_size = max((_REMOTE_BUFFER_BYTES if is_on_s3 else _BUFFER_BYTES) // max(partition.column_count, 1), 2**12)
    is_small = sum(metadata.row_group(index).total_byte_size for index in extent.indices) <= _MAX_PREFETCH_BYTES
    with partition.file.open() as stream, translate_decode_errors("Parquet"):
        reader = pq.ParquetFile(stream, metadata=metadata, pre_buffer=is_on_s3 and is_small, buffer_size=buffer_size)
        # Any number of leading batches can consist of deleted rows.
        max_batches = 1 if config.first_block_only and not (delta_entry and delta_entry.deleted_rows) else None
        batches = read_batches(reader, list(extent.indices), extent.block_rows, max_batches)
        for batch in batches if partition.row_count else [reader.schema_arrow.empty_table()]:
            batch.validate(full=True)
            if delta_entry:
                table = apply_log_entry(delta_entry, batch, first_row)
            else:
                table = slice_range_index(batch, first_row, metadata.num_rows)
            yield read_arrow_table(table, config.create_read_context())
            first_row += batch.num_rows


def write_file(stream: BinaryIO, chunks: Iterable[Any], row_count: int) -> None:
    with ExitStack() as stack:
        writer = None
        for group in _combine_into_row_groups(cast_to_first_schema(chunks)):
            if writer is None:
                dictionary_columns = [field.name for field in group.schema if not pa.types.is_floating(field.type)]
                writer = stack.enter_context(pq.ParquetWriter(stream, group.schema, use_dictionary=dictionary_columns))
            writer.write_table(group)


@lru_cache(maxsize=4)
def _read_metadata(file: SourceFile) -> Any:
    """Parse the footer once for all partitions of a file."""
    with file.open() as stream, translate_decode_errors("Parquet"):
        return pq.read_metadata(stream)


def _estimate_cells_per_row(groups: list[Any]) -> int:
    """Estimate the cells per row, counting each list item and each 8 bytes of a string as one cell."""
    largest_group = max(groups, key=lambda group: group.total_byte_size, default=None)
    if largest_group is None or not largest_group.num_rows:
        return 1
    cell_count = sum(
        max(chunk.num_values, chunk.total_uncompressed_size // 8 if chunk.physical_type == "BYTE_ARRAY" else 0)
        for chunk in map(largest_group.column, range(largest_group.num_columns))
    )
    return int(cell_count // largest_group.num_rows)


def _combine_into_row_groups(tables: Iterable[Any]) -> Iterator[Any]:
    """Concatenate tables, because one row group per block would enlarge the footer and slow down readers."""
    buffered_tables, buffered_bytes = [], 0
    for table in tables:
        buffered_tables.append(table)
        buffered_bytes += table.nbytes
        if buffered_bytes >= _OUTPUT_ROW_GROUP_BYTES:
            yield pa.concat_tables(buffered_tables)
            buffered_tables, buffered_bytes = [], 0
    if buffered_tables:
        yield pa.concat_tables(buffered_tables)
