"""Reads and writes the header of a `.npy` file."""

import io
from functools import lru_cache
from tokenize import TokenError
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from pcaserve.errors import Unreadable

MAX_NPY_HEADER_BYTES = 4_096


class NpyHeader(NamedTuple):
    """The fields of a `.npy` header, and the byte `offset` of the first array element."""

    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]
    offset: int


def read_npy_header(stream: IO[bytes]) -> NpyHeader:
    """Read the header at the start of `stream`. Raise `Unreadable` (`bad_npy`) if it is invalid."""
    # NumPy checks the declared length only after reading that many bytes.
    prefix = stream.read(12)
    return parse_npy_header(prefix + stream.read(max(_get_header_size(prefix) - len(prefix), 0)))


def parse_npy_header(content: bytes) -> NpyHeader:
    """Parse the header at the start of `content`. Raise `Unreadable` (`bad_npy`) if it is invalid."""
    return _parse_header_bytes(bytes(content[: _get_header_size(content)]))


@lru_cache(maxsize=256)
def build_npy_header(dtype: np.dtype[Any], fortran_order: bool, shape: tuple[int, ...]) -> bytes:
    """Return a version 1.0 header."""
    stream = io.BytesIO()
    npy_format.write_array_header_1_0(stream, {"descr": dtype.str, "fortran_order": fortran_order, "shape": shape})
    return stream.getvalue()


def _get_header_size(content: bytes) -> int:
    prefix_size = 10 if content[6:7] == b"\x01" else 12
    return prefix_size + min(int.from_bytes(content[8:prefix_size], "little"), MAX_NPY_HEADER_BYTES)


@lru_cache(maxsize=256)
def _parse_header_bytes(content: bytes) -> NpyHeader:
    stream = io.BytesIO(content)
    try:
        is_version_1 = npy_format.read_magic(stream) == (1, 0)
        read_fields = npy_format.read_array_header_1_0 if is_version_1 else npy_format.read_array_header_2_0
        header = NpyHeader(*read_fields(stream), stream.tell())
        if min(header.shape, default=0) >= 0:
            return header
    except ValueError, TypeError, LookupError, SyntaxError, TokenError, RecursionError, MemoryError, Warning:
        pass  # NumPy evaluates the header as a Python literal, which can raise any of these
    raise Unreadable("bad_npy", "The input has no valid .npy header.", hint="Write it with numpy.save.")
