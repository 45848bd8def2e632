"""Reading of untrusted `.npz` files. Unlike `numpy.load`, it never allocates more than the size of the file."""

import io
import zipfile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pcaserve.errors import Unreadable
from pcaserve.model.serialization.format import FormatError
from pcaserve.tables.formats.npy_header import parse_npy_header

_MAX_MEMBERS = 256
_DIRECTORY_ENTRY = b"PK\x01\x02"


def read_npz_members(content: bytes) -> dict[str, bytes]:
    """Return the `.npy` bytes of each array, by name. Raise `FormatError` unless `content` is an uncompressed zip."""
    # ZipFile allocates an object for every entry, so the entries are counted first.
    if content.count(_DIRECTORY_ENTRY) > _MAX_MEMBERS:
        raise FormatError(f"it has more than {_MAX_MEMBERS} members")
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as zip_file:
            members = zip_file.infolist()
            total_bytes = sum(max(member.file_size, member.compress_size) for member in members)
            if any(member.compress_type != zipfile.ZIP_STORED for member in members) or total_bytes > len(content):
                raise FormatError("it is compressed, or its member sizes exceed the file size")
            return {member.filename.removesuffix(".npy"): zip_file.read(member) for member in members}
    except FormatError, MemoryError:
        raise
    except Exception as error:  # zipfile raises many unrelated exception types
        raise FormatError("it is not a valid zip file") from error


def parse_array(content: bytes, dtype_kinds: str) -> NDArray[Any]:
    """Return a view of the `.npy` bytes `content`. Raise `FormatError` unless its kind is one of `dtype_kinds`."""
    try:
        shape, is_fortran_order, dtype, offset = parse_npy_header(content)
        if dtype.kind not in dtype_kinds:
            raise FormatError(f"a member is not a plain array: it has dtype {dtype}")
        return np.frombuffer(content, dtype, offset=offset).reshape(shape, order="F" if is_fortran_order else "C")
    except (Unreadable, ValueError, TypeError) as error:
        raise FormatError("a member is not a plain array: its header is invalid or does not match its size") from error
