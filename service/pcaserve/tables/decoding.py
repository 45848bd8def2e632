"""Decodes a body before it is parsed: decompression, character set and line endings."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from pcaserve.errors import Remedy, Unreadable, UnsupportedType
from pcaserve.limits import Limits
from pcaserve.memory_budget import reserve_memory
from pcaserve.tables.context import CHUNK_BYTES, check_decompressed_size, get_line_number

_MAX_DEFLATE_RATIO = 1_032
_BARE_CARRIAGE_RETURN = re.compile(rb"\r(?!\n)")
# Python codecs that are not character sets. Some take quadratic time.
_NON_CHARSET_CODECS = ("idna", "punycode", "unicode-escape", "raw-unicode-escape", "undefined")
_COMMON_CHARSETS = ("windows-1252", "gb18030", "shift_jis", "utf-16", "euc-kr", "big5", "windows-1251")
_CHARSET_HINT = "Save the file as UTF-8, or specify its character set."


def decompress_body(body: bytes, content_encoding: str | None, limits: Limits) -> bytes:
    """Decompress `body` according to `content_encoding`. Raise `TooLarge` once it exceeds the body limit."""
    encoding = content_encoding.strip().lower() if content_encoding else "identity"
    if encoding == "identity":
        return body
    if encoding not in ("gzip", "x-gzip", "deflate"):
        message = f"Content-Encoding {encoding[:40]!r} is not supported."
        raise UnsupportedType("unsupported_encoding", message, hint="Use gzip, deflate or none.")
    # A gzip file ends with its size. That field is untrusted, so it is used only to reject the body early.
    declared_size = 0 if encoding == "deflate" else int.from_bytes(body[-4:], "little")
    output_buffer = io.BytesIO()
    try:
        for chunk in _decompress_chunks(body, encoding):
            check_decompressed_size(output_buffer.tell() + len(chunk), limits)
            reserve_memory(len(chunk))
            output_buffer.write(chunk)
            if output_buffer.tell() > 64 * len(body) and declared_size <= _MAX_DEFLATE_RATIO * len(body):
                check_decompressed_size(declared_size, limits)
    except (OSError, EOFError, zlib.error) as error:
        raise Unreadable("bad_gzip", f"The body is not valid {encoding} data: {error}.") from None
    return output_buffer.getvalue()


def _decompress_chunks(body: bytes, encoding: str) -> Iterator[bytes]:
    """Yield the decompressed body in chunks of at most `CHUNK_BYTES`."""
    if encoding != "deflate":
        yield from iter(partial(gzip.GzipFile(fileobj=io.BytesIO(body)).read, CHUNK_BYTES), b"")
        return
    decompressor = zlib.decompressobj()
    for start in range(0, len(body), CHUNK_BYTES):
        yield decompressor.decompress(body[start : start + CHUNK_BYTES], CHUNK_BYTES)
        while decompressor.unconsumed_tail and not decompressor.eof:
            yield decompressor.decompress(decompressor.unconsumed_tail, CHUNK_BYTES)
        if decompressor.unused_data:
            raise EOFError("more bytes follow the compressed stream")
    yield decompressor.flush()
    if not decompressor.eof:
        raise EOFError("the compressed stream is truncated")


def convert_to_utf8(body: bytes, charset: str | None) -> bytes:
    """Return `body` as valid UTF-8 with no byte order mark. It is copied only if it changes."""
    if body.startswith(b"\x1f\x8b"):
        hint = "Send it with Content-Encoding: gzip."
        raise Unreadable("undeclared_gzip", "The input is compressed with gzip.", hint=hint)
    codec = _lookup_codec(charset or "utf-8")
    if codec == "utf-8" and body and np.frombuffer(body, np.uint8).max() < 128 and body.count(b"\0", 0, 16) <= 2:
        return body
    decoder = codecs.getincrementaldecoder(codec)()
    utf8_buffer = io.BytesIO()
    for start in range(0, len(body), CHUNK_BYTES):
        try:
            text = decoder.decode(body[start : start + CHUNK_BYTES], start + CHUNK_BYTES >= len(body))
            if codec != "utf-8":
                reserve_memory(utf8_buffer.write(text.encode()))
        except UnicodeError as error:
            remedies = [Remedy("charset", name) for name in _COMMON_CHARSETS if _lookup_codec(name) != codec]
            line = get_line_number(body, start + getattr(error, "start", 0))
            message = f"The text is not valid {codec.upper()}."
            raise Unreadable("bad_encoding", message, hint=_CHARSET_HINT, remedies=remedies, line=line) from None
    if codec == "utf-8" and body.count(b"\0", 0, 16) > 2:
        message, remedies = (
            "The text starts with NUL bytes.",
            [Remedy("charset", f"utf-16-{order}") for order in ("le", "be")],
        )
        raise Unreadable("bad_encoding", message, hint=_CHARSET_HINT, remedies=remedies, line=1)
    body = body if codec == "utf-8" else utf8_buffer.getvalue()
    return body[len(codecs.BOM_UTF8) :] if body.startswith(codecs.BOM_UTF8) else body


def normalize_line_endings(body: bytes) -> bytes:
    """Convert line endings to LF if the first is CR (classic Mac OS) or CR CR LF (a double conversion on Windows)."""
    first_line_end = body.find(b"\n") + 1
    carriage_return = _BARE_CARRIAGE_RETURN.search(body, 0, first_line_end) if first_line_end < CHUNK_BYTES else None
    if first_line_end and (not carriage_return or body.count(b'"', 0, carriage_return.start()) % 2):
        return body
    reserve_memory(2 * len(body))
    return body.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _lookup_codec(charset: str) -> str:
    with suppress(LookupError, ValueError):
        if (name := codecs.lookup(charset).name) not in _NON_CHARSET_CODECS:
            "".encode(name)  # raises for binary codecs, such as zlib
            return name
    raise UnsupportedType("unsupported_charset", f"The charset {charset[:40]!r} is unknown.", hint="Use utf-8.")
