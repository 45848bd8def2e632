"""Conversion of the rows of a Delta Lake data file to the rows of its table."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pcaserve.storage.source_file import DeltaEntry


def get_deletion_mask(entry: DeltaEntry, first_row: int, row_count: int) -> NDArray[np.bool_]:
    """Return the mask of deleted rows among the `row_count` rows that start at `first_row`."""
    first_byte, first_bit = divmod(first_row, 8)
    packed_bits = np.frombuffer(entry.deleted_rows, np.uint8)[first_byte : (first_row + row_count + 7) // 8]
    mask, bits = np.zeros(row_count, bool), np.unpackbits(packed_bits)[first_bit : first_bit + row_count]
    mask[: len(bits)] = bits
    return mask


def apply_log_entry(entry: DeltaEntry, batch: Any, first_row: int) -> Any:
    """Drop the deleted rows of `batch`, and give it the table's current columns, including partition columns."""
    if entry.deleted_rows:
        batch = batch.filter(~get_deletion_mask(entry, first_row, batch.num_rows))
    schema, partition_values = pa.ipc.read_schema(pa.py_buffer(entry.schema)), dict(entry.partition_values)
    uses_ids = (schema.metadata or {}).get(b"delta.columnMapping.mode") == b"id"
    stored_columns = {
        _get_property(field, b"PARQUET:field_id" if uses_ids else b""): column
        for field, column in zip(batch.schema, batch.columns, strict=True)
    }
    columns = []
    for field in schema:
        key = _get_property(field, b"delta.columnMapping.id" if uses_ids else b"delta.columnMapping.physicalName")
        if field.name in partition_values or key not in stored_columns:  # a column added later is null
            columns.append(pa.repeat(pa.scalar(partition_values.get(field.name), field.type), batch.num_rows))
        else:
            columns.append(stored_columns[key])
    return pa.table(columns, names=schema.names)


def _get_property(field: Any, key: bytes) -> bytes:
    """Return the metadata value of `field` for `key`, or else its name."""
    value: bytes = (field.metadata or {}).get(key, field.name.encode())
    return value
