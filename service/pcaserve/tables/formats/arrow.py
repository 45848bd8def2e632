"""Reads Arrow IPC. PyArrow decodes it, because it validates its input and exposes pandas' metadata."""

import struct
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain, islice
from typing import Any, Self

import pyarrow as pa
lazy import polars as pl

from pcaserve.errors import Unreadable
from pcaserve.tables.context import ReadContext
from pcaserve.tables.formats.arrow_conversion import convert_numbers, read_arrow_table
from pcaserve.tables.parsing.blocks import Block
from pcaserve.tables.parsing.polars_conversion import read_columns
from pcaserve.tables.table import Table

_FILE_MAGIC = b"ARROW1\0\0"
_MAX_CACHED_SCHEMA_BYTES = 2**17
_CORRUPT_INPUT_ERRORS = EOFError, TypeError, AttributeError, LookupError, OverflowError, struct.error


def read_arrow(body: bytes, context: ReadContext) -> Table:
    """Read the stream format or the file format, whichever `body` has."""
    with translate_decode_errors("Arrow IPC"):
        buffer = pa.py_buffer(body)
        is_file = body.startswith(_FILE_MAGIC)
        messages = _iter_file_messages(body) if is_file else pa.ipc.MessageReader.open_stream(buffer)
        first_messages = list(islice(messages, 3))
        _check_declared_sizes(chain(first_messages, messages), context)
        if not is_file and (float_table := _read_float_batch(first_messages, context)):
            return float_table
        reader = pa.ipc.open_file(buffer) if is_file else pa.ipc.open_stream(buffer)
        context.check_shape(0, len(reader.schema))
        batches = list(map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader)
        # A table costs more than a record batch, since it creates a chunked array for each column.
        table = batches[0] if len(batches) == 1 else pa.Table.from_batches(batches, reader.schema)
        table.validate(full=True)
        return read_arrow_table(table, context, is_dictionary_categorical=True)


def _read_float_batch(messages: list[Any], context: ReadContext) -> Table | None:
    """Read a stream of one batch of float64 columns, whose schema is cached. Return None for any other stream."""
    if len(messages) != 2 or (schema_bytes := messages[0].serialize()).size > _MAX_CACHED_SCHEMA_BYTES:
        return None
    schema, names = _parse_float_schema(schema_bytes.to_pybytes())
    if not names:
        return None
    batch = pa.ipc.read_record_batch(messages[1], schema)
    batch.validate(full=True)
    context.check_shape(batch.num_rows, len(names))
    block = Block(convert_numbers(batch, is_float32=False), range(len(names)))
    return read_columns(names, lambda index: pl.Series(batch.column(index)), block, context)


@lru_cache(maxsize=64)
def _parse_float_schema(message: bytes) -> tuple[Any, tuple[str, ...]]:
    """Return the schema, and its names if it has only native-endian float64 columns and no metadata."""
    schema = pa.ipc.read_schema(pa.py_buffer(message))
    is_float64 = not schema.metadata and schema.equals(pa.schema([(name, pa.float64()) for name in schema.names]))
    return schema, tuple(schema.names) if is_float64 else ()


@contextmanager
def translate_decode_errors(format_name: str) -> Generator[None]:
    """Convert the exceptions that corrupt input causes in PyArrow, Polars or the size checks to `Unreadable`."""
    try:
        yield
    except MemoryError:  # PyArrow's is also an ArrowException
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        cause = str(error).partition("\n")[0][:200].rstrip(".")
    except (*_CORRUPT_INPUT_ERRORS, pl.exceptions.PolarsError, pl.exceptions.PanicException):
        cause = "it is corrupt, or has an unsupported type"
    else:
        return
    raise Unreadable("bad_" + format_name.split()[0].lower(), f"The input cannot be read as {format_name}: {cause}.")


def _iter_file_messages(body: bytes) -> Iterator[Any]:
    """Yield the dictionaries and record batches that the footer of an Arrow file lists."""
    footer = _Flatbuffer.from_root(memoryview(body)[-10 - int.from_bytes(body[-10:-6], "little") : -10])
    for field_id in (2, 3):
        for offset, _, _ in footer.iter_structs(field_id, "<qqq"):
            yield pa.ipc.read_message(pa.py_buffer(body)[offset:])


def _check_declared_sizes(messages: Iterator[Any], context: ReadContext) -> None:
    """Check the row count and the decompressed size that the messages declare, before anything is decoded."""
    row_count = decompressed_size = 0
    for message in messages:
        if message.type not in ("record batch", "dictionary"):
            continue
        batch = _Flatbuffer.from_root(memoryview(message.metadata)).get_table(2)
        batch = batch.get_table(1) if message.type == "dictionary" else batch
        row_count += max(batch.iter_structs(1, "<qq"), default=(0,))[0]
        context.check_shape(row_count, 1)
        if batch.has_field(3):
            # A compressed buffer starts with its decompressed length.
            offsets = (offset for offset, length in batch.iter_structs(2, "<qq") if length)
            message_body = memoryview(message.body)
            decompressed_size += sum(max(struct.unpack_from("<q", message_body, offset)[0], 0) for offset in offsets)
            context.check_decompressed_size(decompressed_size)


class _Flatbuffer:
    """A FlatBuffers table in Arrow's metadata, accessed by field id. PyArrow exposes the metadata only as bytes."""

    def __init__(self, buffer: memoryview, offset: int) -> None:
        self._buffer, self._offset = buffer, offset

    @classmethod
    def from_root(cls, buffer: memoryview) -> Self:
        return cls(buffer, struct.unpack_from("<I", buffer)[0])

    def has_field(self, field_id: int) -> bool:
        return self._get_field_offset(field_id) > 0

    def get_table(self, field_id: int) -> Self:
        return type(self)(self._buffer, self._dereference_offset(field_id))

    def iter_structs(self, field_id: int, struct_format: str) -> Iterator[tuple[int, ...]]:
        if not self.has_field(field_id):
            return iter(())
        start = self._dereference_offset(field_id) + 4
        size_bytes = self._read_integer("<I", start - 4) * struct.calcsize(struct_format)
        return struct.iter_unpack(struct_format, self._buffer[start : start + size_bytes])

    def _get_field_offset(self, field_id: int) -> int:
        vtable_offset, entry_offset = self._offset - self._read_integer("<i", self._offset), 4 + 2 * field_id
        return (
            self._read_integer("<H", vtable_offset + entry_offset)
            if entry_offset < self._read_integer("<H", vtable_offset)
            else 0
        )

    def _dereference_offset(self, field_id: int) -> int:
        offset = self._offset + self._get_field_offset(field_id)
        return offset + self._read_integer("<I", offset)

    def _read_integer(self, struct_format: str, offset: int) -> int:
        return int(struct.unpack_from(struct_format, self._buffer, offset)[0])
