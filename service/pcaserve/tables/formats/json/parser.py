"""Parses JSON text, and reports the line of a syntax error."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import orjson
import simdjson

from pcaserve.errors import TooLarge, Unreadable
from pcaserve.tables.array_utils import Matrix
from pcaserve.tables.context import count_byte, get_line_number


class JsonChunk(NamedTuple):
    """JSON text, and a function that maps an offset in it to a line of the body."""

    text: bytes
    get_line: Callable[[int], int]


def parse_matrix(text: bytes) -> Matrix | None:
    """Parse an array of equally long arrays of numbers. Return None for any other JSON."""
    try:
        rows: Any = simdjson.Parser().parse(text)
        if count_byte(text, b"[") != len(rows) + 1:  # `as_buffer` flattens any nesting
            return None
        values = np.frombuffer(rows.as_buffer(of_type="d"))
        row_lengths = set(map(len, rows))
    except TypeError, ValueError, RuntimeError:
        return None
    return values.reshape(len(rows), row_lengths.pop()) if len(row_lengths) == 1 else None


def parse_body(body: bytes, numbers_as_text: bool = False) -> Any:
    return parse_json(JsonChunk(body, partial(get_line_number, body)), numbers_as_text)


def parse_json(chunk: JsonChunk, numbers_as_text: bool = False) -> Any:
    """Parse `chunk`. The fallback parser accepts `NaN` and `1e999`, so that their errors name a row and a column."""
    if not numbers_as_text:
        with suppress(ValueError):
            return orjson.loads(chunk.text)
    parse_number = str if numbers_as_text else None
    try:
        text = chunk.text.decode()
        value = json.loads(text, parse_int=parse_number, parse_float=parse_number, parse_constant=parse_number)
        if "\\u" in text:
            json.dumps(value, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        excerpt = error.doc[max(error.pos - 20, 0) : error.pos + 20]
        raise Unreadable(
            "bad_json",
            f"The JSON is invalid near {excerpt!r}: {error.msg.removesuffix(' at')}.",
            hint="For one row per line, use application/x-ndjson." if error.msg == "Extra data" else None,
            line=chunk.get_line(len(error.doc[: error.pos].encode())),
        ) from None
    except UnicodeError:
        raise Unreadable("bad_json", "The JSON has a \\u escape that is an unpaired surrogate.") from None
    except ValueError:
        raise TooLarge("number_too_long", "An integer in the JSON exceeds the limit of 4,300 digits.") from None
    return value
