"""Parses the envelope of a JSON table: the column names, ids and options that surround its rows."""

import re
import secrets
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import orjson

from pcaserve.errors import Invalid, Unreadable
from pcaserve.limits import MAX_JSON_DEPTH, Limits
from pcaserve.tables.array_utils import format_cell
from pcaserve.tables.context import CHUNK_BYTES, OBJECT_BYTES, ReadContext, count_byte, get_line_number
from pcaserve.tables.decoding import convert_to_utf8
from pcaserve.tables.formats.json.parser import JsonChunk, parse_body, parse_json
from pcaserve.tables.formats.json.scanner import ROW_KEYS, RowArray, find_rows
from pcaserve.tables.options import ReadOptions
from pcaserve.tables.table import ExpectedColumns, Table, check_id_lengths

# orjson is fastest up to `_SMALL_BODY_BYTES`. Up to `_UNSCANNED_BODY_BYTES`, one call holds the GIL briefly enough.
_SMALL_BODY_BYTES, _UNSCANNED_BODY_BYTES = 4_096, 5 * CHUNK_BYTES
_FIRST_ROW = re.compile(rb"\[\s*([\[{])")
_PLACEHOLDER = secrets.token_hex(16)


@dataclass(slots=True)
class Envelope:
    """A JSON body whose rows are located but not yet converted."""

    body: bytes
    options: dict[str, Any]
    # The parsed rows of a small body, the byte range of a flat array, or the result of a scan. None if absent.
    rows: list[Any] | slice | RowArray | None
    columns: Any = None
    ids: Any = None

    def get_column_names(self, context: ReadContext) -> tuple[str, ...] | None:
        """Return the validated `columns`, or None if there are none."""
        if self.columns is None:
            return None
        if type(self.columns) is list:
            names = tuple(self.columns)
            if names == context.expected.features:
                return context.expected.features
            context.check_shape(0, len(names))
            if {str, int, float}.issuperset(map(type, names)):
                return tuple(map(str, names))
        raise Invalid("not_a_table", "`columns` must be an array of names.")

    def attach_ids(self, table: Table) -> None:
        """Validate `ids`, and set them as the ids of `table`."""
        ids = self.ids
        id_types = set(map(type, ids)) if type(ids) is list else {dict}
        if not id_types <= {str, int, type(None)} or len(ids) != len(table.values):
            raise Invalid("bad_ids", f"`ids` must be an array of {len(table.values)} strings, one for each row.")
        table.ids, table.id_column = check_id_lengths(list(map(format_cell, ids)) if int in id_types else ids), None


def parse_envelope(body: bytes, charset: str | None, limits: Limits) -> Envelope:
    """Parse all members except the rows, by the fastest method that applies to `body`."""
    if len(body) <= _UNSCANNED_BODY_BYTES and charset in (None, "utf-8"):
        envelope = _parse_small_body(body) if len(body) <= _SMALL_BODY_BYTES else _parse_flat_rows_envelope(body)
        if envelope and not (envelope.ids and _has_float_ids(envelope)):
            return envelope
    return scan_envelope(convert_to_utf8(body, charset), ReadContext(ReadOptions(), ExpectedColumns(), limits))


def scan_envelope(body: bytes, context: ReadContext) -> Envelope:
    """Locate the rows by a scan of the brackets, which works for a UTF-8 body of any size."""
    rows = find_rows(body)
    if rows is None:
        document = parse_body(body) if len(body) <= CHUNK_BYTES else None
        if type(document) is dict and (envelope := split_document(body, document)).rows is None:
            return envelope
        raise build_no_rows_error()
    if rows.end is None:
        raise Unreadable("bad_json", "The JSON ends inside its array of rows.", hint="Close every bracket and quote.")
    start, end = rows.start + 1, rows.end
    # The envelope has one name per column and one id per row, either of which may contain commas.
    comma_count = count_byte(body, b",", 0, start) + count_byte(body, b",", end)
    context.check_shape(0, (comma_count - 16 * rows.row_count) // 4)
    outer_chunk = JsonChunk(
        body[:start] + body[end:],
        lambda offset: get_line_number(body, offset if offset < start else offset + end - start),
    )
    value_count = comma_count + count_byte(outer_chunk.text, b"[") + 3 * count_byte(outer_chunk.text, b"{")
    context.reserve_memory_for("envelope", OBJECT_BYTES * value_count + 2 * len(outer_chunk.text))
    envelope = split_document(body, parse_json(outer_chunk))
    if envelope.rows != []:
        raise build_no_rows_error()
    if _has_float_ids(envelope):
        envelope.ids = split_document(body, parse_json(outer_chunk, numbers_as_text=True)).ids
    envelope.rows = rows
    return envelope


def split_document(body: bytes, document: Any) -> Envelope:
    """Separate the rows, names and ids of a parsed document from its options. `document` is modified."""
    if type(document) is not dict:
        return Envelope(body, {}, document)
    if "rows" not in document:
        if type(document.get("dataframe_split")) is dict:
            document |= document.pop("dataframe_split")
        key = next((key for key in ROW_KEYS if key in document), None)
        document["rows"] = document.pop(key, None)
        if key == "data":
            _convert_split_layout(document)
    return Envelope(body, document, document.pop("rows"), document.pop("columns", None), document.pop("ids", None))


def build_no_rows_error() -> Invalid:
    return Invalid(
        "not_a_table",
        "The JSON has no single array of rows.",
        hint='A table is {"columns": ["a", "b"], "rows": [[1, 2]]}, {"rows": [{"a": 1, "b": 2}]} or the array of '
        "rows alone.",
    )


def _convert_split_layout(document: dict[str, Any]) -> None:
    """Convert pandas' `index` to `ids`. Labels 0, 1, ... on either axis are pandas' defaults, and are removed."""
    for key in ("index", "columns"):
        if type(labels := document.get(key)) is list and labels == list(range(len(labels))):
            del document[key]
    if type(index := document.get("index")) is list:
        del document["index"]
        document["ids"] = ["/".join(map(str, label)) if type(label) is list else label for label in index]


def _parse_small_body(body: bytes) -> Envelope | None:
    try:
        envelope = split_document(body, orjson.loads(body))
    except ValueError:
        return None
    return envelope if type(envelope.rows) is list and not _may_exceed_depth(body, len(envelope.rows)) else None


def _parse_flat_rows_envelope(body: bytes) -> Envelope | None:
    """Locate rows with no nested values by searching, since a scan takes a third as long as parsing them."""
    if not (first_row_match := _FIRST_ROW.search(body)):
        return None
    start = first_row_match.start()
    if first_row_match[1] == b"[":
        end = body.rfind(b"]", start, body.find(b'"', start) % (len(body) + 1)) + 1
    else:
        end = body.find(b"]", start) + 1
    outer_text = b'%b"%b"%b' % (body[:start], _PLACEHOLDER.encode(), body[end:])
    if end <= start or len(outer_text) > CHUNK_BYTES or _may_exceed_depth(outer_text, 0):
        return None
    with suppress(ValueError):
        envelope = split_document(body, orjson.loads(outer_text))
        if str(envelope.rows) == _PLACEHOLDER:
            envelope.rows = slice(start, end)
            return envelope
    return None


def _may_exceed_depth(text: bytes, row_count: int) -> bool:
    # A name such as `T [K]` also has a bracket, but rarely one that follows a comma, colon or bracket.
    if len(text) < 2 * MAX_JSON_DEPTH or text.count(b"[") + text.count(b"{") - row_count < MAX_JSON_DEPTH:
        return False
    return len(re.findall(rb"[\[,:]\s*(?=[\[{])", text)) + 1 - row_count >= MAX_JSON_DEPTH


def _has_float_ids(envelope: Envelope) -> bool:
    """Return whether an id was parsed as a float, which may have lost digits."""
    return type(envelope.ids) is list and float in set(map(type, envelope.ids))
