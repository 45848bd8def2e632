"""The partitioning pass over a CSV file, which splits it at record boundaries and counts the rows of each range."""

from collections.abc import Iterator
from typing import BinaryIO, NamedTuple, cast

import numpy as np

from pcaserve.errors import Invalid, Unreadable
from pcaserve.tables.context import ReadContext, count_byte
from pcaserve.tables.decoding import convert_to_utf8
from pcaserve.tables.formats.csv.layout import CsvLayout, find_footer

# Read past each range, so that any record fits and the last range contains the whole footer.
_LOOKAHEAD_BYTES = 2**22


class ByteRange(NamedTuple):
    start: int
    size: int
    line: int
    row_count: int
    skipped_lines: tuple[int, ...] = ()


def find_byte_ranges(
    stream: BinaryIO, line_ending: bytes, line: int, range_bytes: int, layout: CsvLayout, context: ReadContext
) -> Iterator[ByteRange]:
    """Yield ranges of about `range_bytes` from the position of `stream`, at which a record begins on `line`."""
    buffer, buffer_size, start = bytearray(), range_bytes + 2 * _LOOKAHEAD_BYTES, stream.tell()
    text = cast(bytes, buffer)  # a bytearray drops its first bytes without copying the others
    while True:
        buffer += convert_line_endings(stream.read(buffer_size - len(text)), line_ending)
        is_at_eof = len(text) < buffer_size
        if not text.isascii():
            validate_utf8(bytes(text if is_at_eof else text[: text.rfind(b"\n") + 1]), line)
        end, footer_lines = find_footer(text, 0, layout, context) if is_at_eof else (len(text), ())
        min_byte_count = end if is_at_eof and end <= range_bytes else range_bytes
        byte_count, row_count = _find_record_boundary(text, min_byte_count, end, line, layout, context)
        if is_at_eof and byte_count == end:
            yield ByteRange(start, byte_count, line, row_count, tuple(line - 1 + number for number in footer_lines))
            return
        if byte_count > range_bytes + _LOOKAHEAD_BYTES:
            message = f"A row at or after this line is longer than {_LOOKAHEAD_BYTES:,} bytes."
            raise Invalid("bad_csv", message, hint="Check the line endings and quotes.", line=line)
        yield ByteRange(start, byte_count, line, row_count)
        start, line = start + byte_count, line + count_byte(text, b"\n", 0, byte_count)
        del buffer[:byte_count]


def convert_line_endings(text: bytes, line_ending: bytes) -> bytes:
    return text if line_ending == b"\n" else text.replace(line_ending, b"\n")


def validate_utf8(text: bytes, first_line: int) -> bytes:
    """Return `text` without a byte order mark, or raise `Unreadable` with the line of its first invalid byte."""
    try:
        return convert_to_utf8(text, None)
    except Unreadable as error:
        if error.code == "undeclared_gzip":
            raise Unreadable(error.code, "The file is gzipped, but its name does not end in .gz.") from None
        raise error.replace(line=first_line - 1 + error.fields["line"]) from None


def _find_record_boundary(
    text: bytes, min_offset: int, end: int, line: int, layout: CsvLayout, context: ReadContext
) -> tuple[int, int]:
    """Return the first record boundary at or after `min_offset`, and the number of rows before it."""
    line_end = text.find(b"\n", max(min_offset - 1, 0), end) + 1 or end
    can_count_lines = line_end and not layout.dialect.has_comments(text, 0, line_end)
    if can_count_lines and (row_count := _count_simple_lines(text, line_end, layout.dialect.delimiter)):
        return line_end, row_count
    row_count = 0
    for record in layout.dialect.iter_records(text, 0, end, line, context):
        if record.offset >= line_end:
            return record.offset, row_count
        row_count += 1
    return end, row_count


def _count_simple_lines(text: bytes, end: int, delimiter: str) -> int | None:
    """Return the line count if each line is one row, with balanced quotes and some content; otherwise None."""
    byte_values = np.frombuffer(text, np.uint8, end)
    line_ends = np.append(np.flatnonzero(byte_values[:-1] == ord("\n")), end - 1)
    if text.find(b'"', 0, end) >= 0 and (np.searchsorted(np.flatnonzero(byte_values == ord('"')), line_ends) % 2).any():
        return None
    line_starts = np.append(0, line_ends[:-1] + 1)
    edge_bytes = byte_values[
        np.clip([line_starts, line_starts + 1, line_ends - 2, line_ends - 1], line_starts, line_ends)
    ]
    is_content = (edge_bytes > ord('"')) & (edge_bytes < 127) & (edge_bytes != ord(delimiter))
    return len(line_ends) if is_content.any(axis=0).all() else None
