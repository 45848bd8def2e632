"""Locates the rows in a JSON body without parsing it, so that they can be parsed in chunks."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from pcaserve.errors import TooLarge
from pcaserve.limits import MAX_JSON_DEPTH
from pcaserve.tables.context import CHUNK_BYTES, SCAN_BYTES

# pcaserve's key, then those of pandas' split layout, MLflow and KServe.
ROW_KEYS = ("rows", "data", "dataframe_records", "instances")

_ROW_KEY_BYTES = tuple(key.encode() for key in ROW_KEYS)
_ROW_KEY_AT_END = re.compile(rb'[{,]\s*"(?:%b)"\s*:\s*\Z' % b"|".join(_ROW_KEY_BYTES))
_SPLIT_KEY = re.compile(rb'"dataframe_split"\s*:\s*\{')
_BARE_ARRAY = re.compile(rb"\s*\[")
_MAX_KEY_DISTANCE = 1_024
_SPLIT_KEY_SEARCH_BYTES = 2**19


@dataclass(slots=True)
class RowArray:
    """The location of the array of rows. `end` is the offset of its closing bracket, or None if it has none."""

    start: int
    end: int | None = None
    row_count: int = 0
    # Offsets that follow a row, about one chunk apart, each with the number of rows before it.
    split_points: list[tuple[int, int]] = field(default_factory=list)


def find_rows(body: bytes) -> RowArray | None:
    """Locate the array of rows, and check the nesting depth of the whole body."""
    depth = 1 if _BARE_ARRAY.match(body) else 3 if _SPLIT_KEY.search(body, 0, _SPLIT_KEY_SEARCH_BYTES) else 2
    rows: RowArray | None = None
    for offsets, depths, is_opening in _scan_brackets(body):
        if rows is None:
            starts = offsets[is_opening & (depths == depth)].tolist()
            rows = next((RowArray(start) for start in starts if depth == 1 or _follows_row_key(body, start)), None)
        if rows is None or rows.end is not None:
            continue
        is_closing = ~is_opening & (offsets > rows.start)
        array_ends = offsets[is_closing & (depths == depth - 1)]
        if len(array_ends):
            rows.end = int(array_ends[0])
            is_closing &= offsets < rows.end
        row_ends = offsets[is_closing & (depths == depth)]
        rows.row_count += len(row_ends)
        chunk_start = rows.split_points[-1][0] if rows.split_points else rows.start
        if rows.end is None and len(row_ends) and row_ends[-1] - chunk_start > CHUNK_BYTES // 2:
            rows.split_points.append((int(row_ends[-1]) + 1, rows.row_count))
    return rows


def check_depth(text: bytes) -> None:
    """Raise `TooLarge` if `text` is nested deeper than `MAX_JSON_DEPTH`."""
    deque(_scan_brackets(text), maxlen=0)


def _scan_brackets(body: bytes) -> Iterator[tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.bool_]]]:
    """Yield, by chunk, the offsets of the brackets outside strings, the depth after each, and whether it opens."""
    depth, in_string, is_escaped = 0, False, False
    for start in range(0, len(body), SCAN_BYTES):
        end = min(start + SCAN_BYTES, len(body))
        byte_values = np.frombuffer(body, np.uint8, end - start, start)
        if is_escaped or body.find(b"\\", start, end) >= 0:
            chunk = b"." + body[start + 1 : end] if is_escaped else body[start:end]
            chunk = chunk.replace(b"\\\\", b"..").replace(b'\\"', b"..")
            byte_values, is_escaped = np.frombuffer(chunk, np.uint8), chunk.endswith(b"\\")
        # The four brackets are the only bytes that exceed `[` by 0x00, 0x02, 0x20 or 0x22.
        differences = byte_values - ord("[")
        differences &= 0xDD
        offsets = np.flatnonzero(differences == 0)
        if in_string or body.find(b'"', start, end) >= 0:
            is_quoted = (
                _compute_prefix_parity(byte_values == ord('"'), np.append(offsets, len(byte_values))) ^ in_string
            )
            offsets, in_string = offsets[~is_quoted[:-1]], bool(is_quoted[-1])
        if len(offsets):
            is_opening = byte_values[offsets] | 0x20 == ord("{")
            depths = depth + np.cumsum(np.where(is_opening, 1, -1))
            if depths.max() > MAX_JSON_DEPTH:
                raise TooLarge("json_too_deep", f"The JSON exceeds the limit of {MAX_JSON_DEPTH} levels of nesting.")
            depth = int(depths[-1])
            yield offsets + start, depths, is_opening


def _compute_prefix_parity(mask: NDArray[np.bool_], offsets: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Return whether `mask` has an odd number of true elements before each offset, counted in 64-bit words."""
    words = np.zeros(len(mask) // 64 + 1, "<u8")
    bits = np.packbits(mask, bitorder="little")
    words.view(np.uint8)[: len(bits)] = bits
    word_parities = np.bitwise_xor.accumulate(np.bitwise_count(words))
    suffix_counts = np.bitwise_count(words[offsets >> 6] >> (offsets & 63).astype(np.uint64))
    is_odd: NDArray[np.bool_] = ((word_parities[offsets >> 6] ^ suffix_counts) & 1).astype(bool)
    return is_odd


def _follows_row_key(body: bytes, offset: int) -> bool:
    if body[offset] != ord("["):
        return False
    key_end = body.rfind(b'"', max(offset - _MAX_KEY_DISTANCE, 0), offset)
    is_candidate = key_end > 0 and body.endswith(_ROW_KEY_BYTES, 0, key_end)
    return is_candidate and bool(_ROW_KEY_AT_END.search(body, max(key_end - _MAX_KEY_DISTANCE, 0), offset))
