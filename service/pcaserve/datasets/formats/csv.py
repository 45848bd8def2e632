"""Partitioning of CSV and TSV files, plain or gzipped. Each file's layout is detected once, from its first lines."""

import codecs
import gzip
import tempfile
import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from io import BufferedReader, RawIOBase
from itertools import batched
from typing import BinaryIO, NamedTuple, cast

from pcaserve.datasets.formats.base import FilePartition, ScanConfig
from pcaserve.datasets.formats.csv_partitioning import ByteRange, convert_line_endings, find_byte_ranges, validate_utf8
from pcaserve.errors import Unreadable
from pcaserve.storage import SourceFile
from pcaserve.tables import CSV, TSV, Dtype, OutputTable, Table, get_media_type, write_table
from pcaserve.tables.decoding import normalize_line_endings
from pcaserve.tables.formats.csv.layout import CsvLayout, detect_csv_layout
from pcaserve.tables.formats.csv.reader import read_csv_rows

_SAMPLE_BYTES = 2**23
_MAX_RANGE_BYTES = 2**23


class _CsvExtent(NamedTuple):
    layout: CsvLayout
    line_ending: bytes
    ranges: tuple[ByteRange, ...]
    skipped_lines: tuple[int, ...]


def partition_file(file: SourceFile, config: ScanConfig) -> Iterator[FilePartition]:
    with _open_as_utf8(file, config) as stream:
        sample = stream.read(_SAMPLE_BYTES)
        if not sample.removeprefix(codecs.BOM_UTF8).strip():  # Spark writes such files for empty partitions
            return
        line_ending = b"\n" if b"\n" in sample or b"\r" not in sample else b"\r"
        sample = convert_line_endings(sample, line_ending)
        sample = sample[: sample.rfind(b"\n") + 1] if len(sample) == _SAMPLE_BYTES else sample
        delimiter = "\t" if get_media_type(file.name) == TSV and b"\t" in sample else None
        context = config.create_read_context()
        layout = detect_csv_layout(normalize_line_endings(validate_utf8(sample, 1)), delimiter, context)
        ranges = [ByteRange(0, 0, 1, 0)]
        if first_record := layout.table.first_row:
            line = first_record.line
            start = len(sample) - len(sample.removeprefix(codecs.BOM_UTF8).split(b"\n", line - 1)[-1])
            mean_line_bytes = len(sample) // (sample.count(b"\n") + 1) + 1
            range_bytes = min(config.get_block_rows(layout.column_count) * mean_line_bytes, _MAX_RANGE_BYTES)
            stream.seek(start)
            ranges = list(find_byte_ranges(stream, line_ending, line, range_bytes, layout, context))
    skipped_lines = (*layout.skipped_lines, *ranges[-1].skipped_lines)
    # A gzipped or transcoded file can be read only from its start, so it is one partition.
    is_sequential = _is_gzipped(file) or config.options.charset
    ranges_per_partition = len(ranges) if is_sequential else config.get_blocks_per_partition(layout.column_count)
    first_row = 0
    for batch in batched(ranges, ranges_per_partition, strict=False):
        row_count = sum(byte_range.row_count for byte_range in batch)
        extent = _CsvExtent(layout, line_ending, batch, skipped_lines)
        yield FilePartition(file, first_row, row_count, layout.column_count, extent)
        first_row += row_count


def read_partition(partition: FilePartition, config: ScanConfig) -> Generator[Table]:
    extent: _CsvExtent = partition.extent
    with _open_as_utf8(partition.file, config) as stream:
        stream.seek(extent.ranges[0].start)
        for byte_range in extent.ranges:
            text = normalize_line_endings(convert_line_endings(stream.read(byte_range.size), extent.line_ending))
            block = read_csv_rows(text, 0, len(text), byte_range.line, extent.layout, config.create_read_context())
            block.skipped_lines = extent.skipped_lines
            yield block


def encode_block(output: OutputTable, dtype: Dtype) -> tuple[bytes, bytes]:
    """Return the header line and the data lines."""
    header, *lines = write_table(output, CSV, dtype)
    return bytes(header), b"".join(lines)


def write_file(stream: BinaryIO, chunks: Iterable[tuple[bytes, bytes]], row_count: int) -> None:
    for index, (header, lines) in enumerate(chunks):
        stream.write(lines if index else header + lines)


@contextmanager
def _open_as_utf8(file: SourceFile, config: ScanConfig) -> Generator[BinaryIO]:
    """Open `file` decompressed and, if `charset` is set, transcoded to a temporary file."""
    with file.open() as stream, ExitStack() as stack:
        try:
            if _is_gzipped(file):
                # gzip reads a few kilobytes at a time, and each S3 read is a request.
                buffered_stream = BufferedReader(cast(RawIOBase, stream), _MAX_RANGE_BYTES)
                stream = cast(BinaryIO, gzip.GzipFile(fileobj=buffered_stream, mode="rb"))
            if charset := config.options.charset:
                chunks = codecs.iterdecode(iter(partial(stream.read, _MAX_RANGE_BYTES), b""), charset)
                stream = stack.enter_context(tempfile.TemporaryFile())
                stream.writelines(map(str.encode, chunks))
                stream.seek(0)
            yield stream
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise Unreadable("bad_gzip", f"The file cannot be read as gzip: {error}.") from None
        except UnicodeError:
            raise Unreadable("bad_encoding", f"The text is not valid {config.options.charset}.") from None


def _is_gzipped(file: SourceFile) -> bool:
    return file.name.lower().endswith(".gz")
