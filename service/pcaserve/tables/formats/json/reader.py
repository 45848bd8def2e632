"""Reads a JSON table. Rows that contain only numbers take a fast path, and all others go to the chunked reader."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pcaserve.limits import Limits
from pcaserve.tables.array_utils import Matrix, mask_missing_markers
from pcaserve.tables.context import ReadContext, check_name_lengths, count_byte
from pcaserve.tables.formats.json import object_rows
from pcaserve.tables.formats.json.chunked_reader import read_chunked_rows
from pcaserve.tables.formats.json.envelope import (
    Envelope,
    build_no_rows_error,
    parse_envelope,
    scan_envelope,
    split_document,
)
from pcaserve.tables.formats.json.parser import parse_body, parse_matrix
from pcaserve.tables.formats.json.row_reader import RowReader
from pcaserve.tables.formats.json.scanner import RowArray
from pcaserve.tables.options import ReadOptions
from pcaserve.tables.parsing.blocks import pack_numeric_rows
from pcaserve.tables.parsing.table_builder import INDEX_NAMES
from pcaserve.tables.table import Cells, ExpectedColumns, Table, TableDocument

_MAX_UNCHUNKED_CELLS = 600_000
_SAMPLE_BYTES = 2_048
# simdjson is 1.5 times as fast while its input and output fit in the processor's cache.
_CACHE_BYTES = 2**18

# A matrix, and the keys of the objects that it was read from.
type NumericRows = tuple[Matrix | None, tuple[str, ...] | None]


def read_json(body: bytes, context: ReadContext) -> Table:
    """Read the table in `body`, ignoring any options in it."""
    return open_json(body, context.charset, context.limits).read(context.options, context.expected)


def open_json(body: bytes, charset: str | None, limits: Limits) -> TableDocument:
    """Parse the envelope, and defer the conversion of the rows."""
    envelope = parse_envelope(body, charset, limits)
    return TableDocument(partial(_read_rows, envelope, limits), envelope.options, envelope.rows is not None)


def _read_rows(envelope: Envelope, limits: Limits, options: ReadOptions, expected: ExpectedColumns) -> Table:
    context, rows = ReadContext(options, expected, limits), envelope.rows
    if rows is None:
        raise build_no_rows_error()
    names = None if envelope.columns is None else envelope.get_column_names(context)
    table = None
    if not isinstance(rows, RowArray):
        values, keys = _pack_parsed_rows(rows) if isinstance(rows, list) else _parse_flat_rows(envelope.body, rows)
        has_conflict, names = keys and names, keys or names
        if values is not None and not has_conflict and (names is None or _are_feature_names(names, values, context)):
            context.check_shape(*values.shape)
            table = Table(
                mask_missing_markers(values, options.na_values) if options.na_values else values,
                names,
                read_text=partial(_read_text_column, envelope, context),
                read_native=partial(_read_native_column, envelope, context),
                is_positional=names is None,
            )
    if table is None:
        table = _read_general_rows(envelope, context)
    if envelope.ids is not None:
        envelope.attach_ids(table)
    return table


def _read_general_rows(envelope: Envelope, context: ReadContext) -> Table:
    body, rows, names = envelope.body, envelope.rows, envelope.get_column_names(context)
    if isinstance(rows, list):

        def parse_rows(numbers_as_text: bool) -> Any:
            return split_document(body, parse_body(body, numbers_as_text)).rows

        reader = RowReader(names, context)
        reader.add_rows(rows)
        return reader.build_table(parse_rows)
    rows = scan_envelope(body, context).rows if isinstance(rows, slice) else rows
    if not isinstance(rows, RowArray):
        raise build_no_rows_error()
    return read_chunked_rows(body, rows, names, context)


def _pack_parsed_rows(rows: list[Any]) -> NumericRows:
    first_row = rows[0] if rows else None
    if type(first_row) is list:
        column_count = len(first_row)
        if len(rows) == 1 or all(type(row) is list and len(row) == column_count for row in rows):
            return pack_numeric_rows(rows, column_count), None
    if type(first_row) is dict and first_row:
        keys = tuple(first_row)
        if len(rows) == 1 or all(type(row) is dict and tuple(row) == keys for row in rows):
            return pack_numeric_rows([row.values() for row in rows], len(keys)), keys
    return None, None


def _parse_flat_rows(body: bytes, byte_range: slice) -> NumericRows:
    start, end = byte_range.start + 1, byte_range.stop - 1
    if body.count(b",", start, start + _SAMPLE_BYTES) * (end - start) // _SAMPLE_BYTES > _MAX_UNCHUNKED_CELLS:
        return None, None
    if body.find(b"{", start, min(start + _SAMPLE_BYTES, end)) >= 0:
        text = body[byte_range]
        keys = object_rows.find_keys(text, count_byte(text, b"{"))
        if keys and not keys.non_numeric_names and (values_and_columns := object_rows.decode_objects(text, keys)):
            return values_and_columns[0], keys.names
        return None, None
    chunks: list[Matrix] = []
    while start <= end:
        stop = body.find(b"],", start + _CACHE_BYTES, end) + 1 or end
        values = parse_matrix(b"".join((b"[", memoryview(body)[start:stop], b"]")))
        if values is None or (chunks and values.shape[1] != chunks[0].shape[1]):
            return None, None
        chunks.append(values)
        start = stop + 1
    return chunks[0] if len(chunks) == 1 else np.concatenate(chunks), None


def _are_feature_names(names: tuple[str, ...], values: Matrix, context: ReadContext) -> bool:
    """Return whether `names` has one unique name per column of `values`, and none of them is in `INDEX_NAMES`."""
    if len(names) != values.shape[1]:
        return False
    if names is context.expected.features:
        return True
    check_name_lengths(names)
    return len(set(names) - INDEX_NAMES) == len(names)


def _read_text_column(envelope: Envelope, context: ReadContext, name: str) -> Cells:
    context = replace(context, expected=replace(context.expected, text_columns=(name,)))
    read_text = _read_general_rows(envelope, context).read_text
    return read_text(name) if read_text else ()


def _read_native_column(envelope: Envelope, context: ReadContext, name: str) -> Any:
    read_native = _read_general_rows(envelope, context).read_native
    return read_native(name) if read_native else ()
