"""Arrow IPC files and streams. A file is one partition, which is read one record batch at a time."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any, BinaryIO

import pyarrow as pa

from pcaserve.datasets.formats.arrow_tables import cast_to_first_schema, encode_block, slice_range_index
from pcaserve.datasets.formats.base import FilePartition, ScanConfig
from pcaserve.storage import SourceFile
from pcaserve.tables import Table
from pcaserve.tables.formats.arrow import translate_decode_errors
from pcaserve.tables.formats.arrow_conversion import read_arrow_table


@dataclass(frozen=True)
class ArrowFormat:
    """A `FileFormat` that reads both IPC formats, and writes the format of `open_writer`."""

    open_writer: Callable[[BinaryIO, Any], Any]
    encode_block = staticmethod(encode_block)

    def partition_file(self, file: SourceFile, config: ScanConfig) -> Iterator[FilePartition]:
        row_count, cells_per_row = 0, 1
        with _open_batches(file) as (schema, batches):
            for batch in batches:
                row_count += batch.num_rows
                cells_per_row = max(cells_per_row, len(schema), batch.nbytes // 8 // max(batch.num_rows, 1))
        yield FilePartition(file, 0, row_count, len(schema), config.get_block_rows(cells_per_row))

    def read_partition(self, partition: FilePartition, config: ScanConfig) -> Generator[Table]:
        block_rows, first_row = partition.extent, 0
        with _open_batches(partition.file) as (schema, batches):
            tables = (
                pa.Table.from_batches([batch.slice(start, block_rows)])
                for batch in batches
                for start in range(0, batch.num_rows, block_rows)
            )
            for table in tables if partition.row_count else [schema.empty_table()]:
                table.validate(full=True)
                table = slice_range_index(table, first_row, partition.row_count)
                yield read_arrow_table(table, config.create_read_context(), is_dictionary_categorical=True)
                first_row += table.num_rows

    def write_file(self, stream: BinaryIO, chunks: Iterable[Any], row_count: int) -> None:
        tables = cast_to_first_schema(chunks)
        first_table = next(tables)
        with self.open_writer(stream, first_table.schema) as writer:
            for table in chain([first_table], tables):
                writer.write_table(table)


FILE_FORMAT, STREAM_FORMAT = ArrowFormat(pa.ipc.new_file), ArrowFormat(pa.ipc.new_stream)


@contextmanager
def _open_batches(file: SourceFile) -> Generator[tuple[Any, Iterable[Any]]]:
    """Yield the schema and the record batches."""
    with file.open() as stream, translate_decode_errors("Arrow IPC"):
        is_file_format = stream.read(6) == b"ARROW1"
        stream.seek(0)
        reader = pa.ipc.open_file(stream) if is_file_format else pa.ipc.open_stream(stream)
        yield reader.schema, map(reader.get_batch, range(reader.num_record_batches)) if is_file_format else reader
