"""Converts bytes to a `Table` and an `OutputTable` to bytes, by media type."""

from collections.abc import Callable
from functools import partial

lazy import polars as pl

from pcaserve.errors import NotAcceptable, Unreadable
from pcaserve.limits import Limits
from pcaserve.tables.context import ReadContext
from pcaserve.tables.format_registry import FORMATS, TableFormat, parse_content_type
from pcaserve.tables.formats.json.reader import open_json
from pcaserve.tables.options import ReadOptions
from pcaserve.tables.parsing.summary_rows import remove_summary_rows
from pcaserve.tables.parsing.transposition import transpose_table
from pcaserve.tables.table import ByteChunks, Dtype, ExpectedColumns, OutputTable, Table, TableDocument
from pcaserve_client.media_types import JSON
lazy from pcaserve.tables.parsing.polars_conversion import read_frame

_CURL_HINT = "With curl, send the file with --data-binary @FILE."


def open_table(body: bytes, content_type: str | None, limits: Limits) -> TableDocument:
    """Parse the options in `body`, which may be a bytearray. The table that is read may share its memory."""
    media_type, charset = parse_content_type(content_type)
    if not body:
        raise Unreadable("empty_body", "The request body is empty.", hint=_CURL_HINT)
    if media_type == JSON:
        document = open_json(body, charset, limits)
    else:
        document = TableDocument(partial(_read_body, FORMATS[media_type], body, charset, limits))
    document.read = partial(_read_and_reshape_table, document.read, limits)
    return document


def read_table(
    body: bytes, content_type: str | None, options: ReadOptions, expected: ExpectedColumns, limits: Limits
) -> Table:
    """Read the table in `body`, ignoring any options in it."""
    return open_table(body, content_type, limits).read(options, expected)


def write_table(output: OutputTable, media_type: str, dtype: Dtype = "float64") -> ByteChunks:
    """Serialize `output` as `media_type`."""
    load_writer = FORMATS[media_type].load_writer if media_type in FORMATS else None
    if load_writer is None:
        raise NotAcceptable("not_acceptable", f"Results cannot be written as {media_type}.")
    return load_writer()(output, dtype)


def read_polars_frame(frame: pl.DataFrame) -> Table:
    """Convert a Polars frame to a `Table`, with the default options and limits."""
    return read_frame(frame, ReadContext(ReadOptions(), ExpectedColumns(), Limits()))


def _read_and_reshape_table(
    read_rows: Callable[[ReadOptions, ExpectedColumns], Table],
    limits: Limits,
    options: ReadOptions,
    expected: ExpectedColumns,
) -> Table:
    """Read a table, and apply the steps that are the same for every format."""
    table = read_rows(options, expected)
    if options.transpose:
        table = transpose_table(table, ReadContext(options, expected, limits))
    if expected.is_training:
        table = remove_summary_rows(table) if options.footer is None else table
        table.is_whole_input = True
    return table


def _read_body(
    table_format: TableFormat,
    body: bytes,
    charset: str | None,
    limits: Limits,
    options: ReadOptions,
    expected: ExpectedColumns,
) -> Table:
    try:
        return table_format.load_reader()(body, ReadContext(options, expected, limits, charset))
    except Unreadable as error:
        if not table_format.is_binary:
            raise
        raise error.replace(hint=f"{error.hint or ''} {_CURL_HINT}".lstrip()) from None
