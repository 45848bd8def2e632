"""Reads Parquet. The decoded size is checked from the footer and the page headers first."""

from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pcaserve.tables.context import CHUNK_BYTES, ReadContext
from pcaserve.tables.formats.arrow import translate_decode_errors
from pcaserve.tables.formats.arrow_conversion import read_arrow_table
from pcaserve.tables.formats.parquet.thrift import read_struct
from pcaserve.tables.table import Table

type Struct = dict[int, Any]

# Field ids and enum values from parquet.thrift, one line for each struct.
_SCHEMA, _ROW_GROUPS = 2, 4
_TYPE, _TYPE_LENGTH, _NUM_CHILDREN = 1, 2, 5
_COLUMNS, _NUM_ROWS = 1, 3
_META_DATA = 3
_ENCODINGS, _CODEC, _NUM_VALUES, _UNCOMPRESSED_SIZE, _COMPRESSED_SIZE = 2, 4, 5, 6, 7
_DATA_PAGE_OFFSET, _DICTIONARY_PAGE_OFFSET = 9, 11
_UNCOMPRESSED_PAGE_SIZE, _COMPRESSED_PAGE_SIZE = 2, 3
_BYTE_ARRAY, _FIXED_LEN_BYTE_ARRAY = 6, 7
_VALUE_BYTES = frozendict({0: 1, 1: 4, 2: 8, 3: 12, 4: 4, 5: 8, _BYTE_ARRAY: 4})
_DELTA_STRING_ENCODINGS = frozenset({6, 7})
# Uncompressed and Snappy. A page expands at most 22 times, so the footer cannot understate its size by much.
_LOW_RATIO_CODECS = (0, 1)
# Bytes of memory per byte of footer, which is parsed twice: here and by PyArrow.
_FOOTER_EXPANSION = 64


def read_parquet(body: bytes, context: ReadContext) -> Table:
    """Read a Parquet file."""
    with translate_decode_errors("Parquet"):
        footer = _read_footer(body, context)
        leaves = [element for element in footer[_SCHEMA][1:] if _TYPE in element]
        delta_sizes = _check_column_chunks(body, footer[_ROW_GROUPS], leaves, context)
        # As a dictionary, a long string that is repeated in a million rows is stored once.
        string_indices = [index for index, leaf in enumerate(leaves) if leaf[_TYPE] == _BYTE_ARRAY]
        dictionary_indices = [index for index in string_indices if index not in delta_sizes]
        parquet_file = pq.ParquetFile(pa.py_buffer(body), read_dictionary=dictionary_indices, pre_buffer=False)
        if delta_sizes:
            table = _read_record_batches(parquet_file, len(body), sum(delta_sizes.values()), context)
        else:
            table = parquet_file.read(use_threads=len(body) > CHUNK_BYTES)
        table.validate(full=True)
        return read_arrow_table(table, context)


def _read_footer(body: bytes, context: ReadContext) -> Struct:
    start = len(body) - 8 - int.from_bytes(body[-8:-4], "little")
    if start < 4 or not body.endswith(b"PAR1"):
        raise ValueError("it does not end with an unencrypted Parquet footer")
    # A footer with a million columns takes seconds to parse, but the column count is near its start.
    element_count, root = read_struct(body, start, first_list_only=True)[0][_SCHEMA]
    context.check_shape(0, max(root.get(_NUM_CHILDREN, 0), element_count // 3))  # a list column has three elements
    context.reserve_memory_for("footer", _FOOTER_EXPANSION * (len(body) - start))
    return read_struct(body, start)[0]


def _check_column_chunks(
    body: bytes, row_groups: list[Struct], leaves: list[Struct], context: ReadContext
) -> dict[int, int]:
    """Check the size limits. Return the size of the largest chunk of each delta-encoded string column."""
    delta_sizes: dict[int, int] = {}
    cell_count = decompressed_size = decoded_size = 0
    for row_group in row_groups:
        for index, (leaf, column) in enumerate(zip(leaves, row_group[_COLUMNS], strict=True)):
            chunk = column[_META_DATA]
            value_count = max(chunk[_NUM_VALUES], row_group[_NUM_ROWS], 0)
            value_bytes = leaf[_TYPE_LENGTH] if leaf[_TYPE] == _FIXED_LEN_BYTE_ARRAY else _VALUE_BYTES[leaf[_TYPE]]
            is_low_ratio = chunk[_CODEC] in _LOW_RATIO_CODECS
            chunk_bytes = max(chunk[_UNCOMPRESSED_SIZE], 0) if is_low_ratio else _sum_page_sizes(body, chunk)
            cell_count += value_count
            decompressed_size += chunk_bytes
            decoded_size += value_count * max(value_bytes, 1)
            if not _DELTA_STRING_ENCODINGS.isdisjoint(chunk[_ENCODINGS]):
                delta_sizes[index] = max(chunk_bytes, delta_sizes.get(index, 1))
            context.check_shape(cell_count, 1)
            context.check_decompressed_size(max(decompressed_size, decoded_size))
    return delta_sizes


def _sum_page_sizes(body: bytes, chunk: Struct) -> int:
    """Sum the uncompressed sizes in the page headers, which the decoder uses regardless of the footer."""
    page_offsets = chunk.get(_DICTIONARY_PAGE_OFFSET, 0), chunk[_DATA_PAGE_OFFSET]
    offset = min((offset for offset in page_offsets if offset > 0), default=0)
    end, total_bytes = offset + chunk[_COMPRESSED_SIZE], 0
    while chunk[_NUM_VALUES] and offset < end:
        page, offset = read_struct(body, offset)
        offset += max(page[_COMPRESSED_PAGE_SIZE], 0)
        total_bytes += max(page[_UNCOMPRESSED_PAGE_SIZE], 0)
    return total_bytes


def _read_record_batches(parquet_file: Any, file_size: int, max_row_bytes: int, context: ReadContext) -> Any:
    """Decode in batches and check the size after each, since a delta-encoded row can repeat the whole previous row."""
    batch_size = max(context.limits.max_body_bytes // max_row_bytes, file_size // 100_000, 1)
    batches, decoded_bytes = [], 0
    for batch in parquet_file.iter_batches(min(batch_size, 65_536)):
        decoded_bytes += sum(column.nbytes for column in batch.columns if not pa.types.is_dictionary(column.type))
        context.check_decompressed_size(decoded_bytes)
        batches.append(batch)
    return pa.Table.from_batches(batches, parquet_file.schema_arrow)
