"""The options and limits that every reader receives, and the checks that apply them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from pcaserve.errors import TooLarge
from pcaserve.limits import MAX_COLUMNS, MAX_NAME_LENGTH, Limits
from pcaserve.memory_budget import MIN_RESERVATION_BYTES, reserve_memory
from pcaserve.tables.options import ReadOptions
from pcaserve.tables.table import ExpectedColumns

# A call that holds the GIL processes about this many bytes.
CHUNK_BYTES = 2**20
# NumPy scans this many bytes at a time, so that its masks stay in the processor's cache.
SCAN_BYTES = 2**19
# The size of a short string or an empty list as a Python object, including the reference to it.
OBJECT_BYTES = 80

_SPLIT_HINT = "Split the table into several requests."


@dataclass(slots=True)
class ReadContext:
    """The parameters of one read, and the memory that it has reserved."""

    options: ReadOptions
    expected: ExpectedColumns
    limits: Limits
    charset: str | None = None
    _reserved_bytes: dict[str, int] = field(default_factory=dict)

    def reserve_memory_for(self, purpose: str, size_bytes: int) -> None:
        """Raise the memory reservation for `purpose` to `size_bytes`, if it is lower."""
        if (additional_bytes := size_bytes - self._reserved_bytes.get(purpose, 0)) > MIN_RESERVATION_BYTES:
            reserve_memory(additional_bytes)
            self._reserved_bytes[purpose] = size_bytes

    def check_shape(self, row_count: int, column_count: int, cell_bytes: int = 16) -> None:
        """Check the column and cell limits, and reserve `cell_bytes` per cell: by default, two copies of a float64."""
        if column_count > MAX_COLUMNS:
            raise TooLarge("too_many_columns", f"The table exceeds the limit of {MAX_COLUMNS:,} columns.")
        if row_count * (column_count or 1) > self.limits.max_cells:
            message = f"The table exceeds the limit of {self.limits.max_cells:,} cells."
            raise TooLarge("too_many_cells", message, hint=_SPLIT_HINT)
        if (size_bytes := column_count * (row_count * cell_bytes + 256)) > MIN_RESERVATION_BYTES:
            self.reserve_memory_for("table", size_bytes)

    def check_decompressed_size(self, size_bytes: int) -> None:
        """Check `size_bytes` against the body limit and reserve memory for it."""
        check_decompressed_size(size_bytes, self.limits)
        self.reserve_memory_for("table", 2 * size_bytes)


def check_decompressed_size(size_bytes: int, limits: Limits) -> None:
    """Raise `TooLarge` if `size_bytes` exceeds the body limit."""
    if size_bytes > limits.max_body_bytes:
        message = f"The decompressed input exceeds the limit of {limits.max_body_bytes:,} bytes."
        raise TooLarge("inflated_too_large", message, hint=_SPLIT_HINT)


def check_name_lengths(names: Sequence[str]) -> None:
    """Raise `TooLarge` if a column name is longer than `MAX_NAME_LENGTH`."""
    longest_name = max(names, key=len, default="")
    if len(longest_name) > MAX_NAME_LENGTH:
        message = f"The column name {longest_name[:40]!r}... exceeds the limit of {MAX_NAME_LENGTH:,} characters."
        raise TooLarge("name_too_long", message)


def count_byte(body: bytes, byte: bytes, start: int = 0, end: int | None = None) -> int:
    """Return `body.count(byte, start, end)`, several times faster on long ranges and without holding the GIL."""
    end = len(body) if end is None else end
    if end - start < 4_096:
        return body.count(byte, start, end)
    byte_values = np.frombuffer(body, np.uint8)[start:end]
    offsets = range(0, len(byte_values), SCAN_BYTES)
    return sum(int(np.count_nonzero(byte_values[offset : offset + SCAN_BYTES] == byte[0])) for offset in offsets)


def get_line_number(body: bytes, offset: int) -> int:
    """Return the line, from 1, that contains the byte at `offset`."""
    return count_byte(body, b"\n", 0, offset) + 1
