"""Partitioning of `.npy` files. Each block is passed to the table reader as a small `.npy` file."""

from collections.abc import Generator, Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from pcaserve.datasets.formats.base import FilePartition, ScanConfig
from pcaserve.errors import Unreadable
from pcaserve.storage import SourceFile
from pcaserve.tables import Dtype, OutputTable, Table
from pcaserve.tables.array_utils import cast_output
from pcaserve.tables.formats.npy import read_npy
from pcaserve.tables.formats.npy_header import NpyHeader, build_npy_header, read_npy_header


def partition_file(file: SourceFile, config: ScanConfig) -> Iterator[FilePartition]:
    with file.open() as stream:
        header = read_npy_header(stream)
    # The table reader rejects an array that is not a numeric matrix.
    read_npy(build_npy_header(header.dtype, False, (0, *header.shape[1:])), config.create_read_context())
    row_count, column_count = header.shape
    if header.offset + row_count * column_count * header.dtype.itemsize != file.info.size:
        raise Unreadable("bad_npy", f"The file size does not match the shape {header.shape} in its header.")
    partition_rows = config.get_blocks_per_partition(column_count) * config.get_block_rows(column_count)
    for first_row in range(0, row_count if row_count and column_count else 1, partition_rows):
        yield FilePartition(file, first_row, min(partition_rows, row_count - first_row), column_count, header)


def read_partition(partition: FilePartition, config: ScanConfig) -> Generator[Table]:
    header: NpyHeader = partition.extent
    column_count, item_size = partition.column_count, header.dtype.itemsize
    block_rows = config.get_block_rows(column_count)
    with partition.file.open() as stream:

        def read_cells(start: int, cell_count: int) -> bytes:
            stream.seek(header.offset + start * item_size)
            return stream.read(cell_count * item_size)

        # Fortran order needs one read per column, so the whole partition is read at once.
        columns = [
            read_cells(index * header.shape[0] + partition.first_row, partition.row_count)
            for index in range(column_count if header.fortran_order else 0)
        ]
        for start in range(0, partition.row_count or 1, block_rows):
            row_count = min(block_rows, partition.row_count - start)
            if header.fortran_order:
                buffers = [column[start * item_size : (start + row_count) * item_size] for column in columns]
            else:
                buffers = [read_cells((partition.first_row + start) * column_count, row_count * column_count)]
            block_header = build_npy_header(header.dtype, header.fortran_order, (row_count, column_count))
            yield read_npy(b"".join([block_header, *buffers]), config.create_read_context())


def encode_block(output: OutputTable, dtype: Dtype) -> NDArray[Any]:
    return np.ascontiguousarray(cast_output(output, dtype))


def write_file(stream: BinaryIO, chunks: Iterable[NDArray[Any]], row_count: int) -> None:
    for index, values in enumerate(chunks):
        if not index:
            stream.write(build_npy_header(values.dtype, False, (row_count, values.shape[1])))
        stream.write(values.ravel().view(np.uint8).data)
