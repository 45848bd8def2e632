"""Decoding of Parquet row groups in bounded memory, regardless of their column count.

The decoder holds a page and a dictionary per column, each of up to a megabyte. If the total is too large, batches of
columns are decoded one after another into temporary files, from which the row batches are assembled.
"""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from pcaserve.errors import StorageFull

_MAX_DECODER_BYTES = 2**27
_PAGE_BYTES = 2**20  # the default limit of common writers, also for dictionaries


def read_batches(reader: Any, row_groups: list[int], batch_rows: int, max_batches: int | None) -> Iterator[Any]:
    """Yield Arrow tables of up to `batch_rows` rows from the `ParquetFile` `reader`, decoding at most `max_batches`."""

    def decode_columns(groups: list[int], columns: list[int]) -> Iterator[Any]:
        if spilled_columns:
            pa.default_memory_pool().release_unused()  # the pages of the previous decoder
        # Reads from a Python stream hold the GIL, so threads would not help.
        return islice(reader.reader.iter_batches(batch_rows, groups, columns, use_threads=False), max_batches)

    *spilled_columns, streamed_columns = _split_columns(reader, row_groups)
    metadata = reader.schema_arrow.metadata
    # Dictionary columns end a batch at each row group and other columns do not, so spill one group at a time.
    nonempty_groups = [[group] for group in row_groups if reader.metadata.row_group(group).num_rows]
    for groups in nonempty_groups if spilled_columns else [row_groups]:
        with ExitStack() as stack:
            spill_readers = [_spill_batches(decode_columns(groups, columns), stack) for columns in spilled_columns]
            for batches in zip(*spill_readers, decode_columns(groups, streamed_columns), strict=True):
                schema = pa.schema([*batch.schema for batch in batches], metadata)
                yield pa.Table.from_arrays([*batch.columns for batch in batches], schema=schema)


def _split_columns(reader: Any, row_groups: list[int]) -> list[list[int]]:
    """Split the leaf column indices into batches of `_MAX_DECODER_BYTES`, keeping each nested column together."""
    largest_group = max(map(reader.metadata.row_group, row_groups), key=lambda group: group.total_byte_size)
    paths = reader.reader.column_paths
    column_batches: list[list[int]] = [[]]
    batch_bytes = 0
    for index, path in enumerate(paths):
        chunk = largest_group.column(index)
        chunk_bytes = min(chunk.total_uncompressed_size, _PAGE_BYTES) * (1 + chunk.has_dictionary_page)
        if column_batches[-1] and batch_bytes + chunk_bytes > _MAX_DECODER_BYTES and path[0] != paths[index - 1][0]:
            column_batches.append([])
            batch_bytes = 0
        column_batches[-1].append(index)
        batch_bytes += chunk_bytes
    return column_batches


def _spill_batches(batches: Iterator[Any], stack: ExitStack) -> Iterator[Any]:
    """Write `batches` to a temporary file, and return a reader of that file."""
    first_batch = next(batches)
    try:
        # The file is anonymous, so a crash does not leak it.
        file = stack.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
        with pa.ipc.new_stream(file, first_batch.schema) as writer:
            for batch in chain([first_batch], batches):
                writer.write_batch(batch)
    except OSError as error:
        if error.errno is None:  # raised by the decoder, not by the disk
            raise
        message = f"Decoding a large row group needs temporary space in {tempfile.gettempdir()}: {error.strerror}."
        raise StorageFull("storage_full", message, hint="Set TMPDIR, or write smaller row groups.") from None
    file.seek(0)
    reader: Iterator[Any] = pa.ipc.open_stream(file)
    return reader
