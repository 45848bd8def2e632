"""The adapter for NumPy arrays and nested lists, which are sent as `.npy` files."""

import io
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from pcaserve_client.adapters.base import NamedMatrix, ResultLayout, TableAdapter, build_table_type_error
from pcaserve_client.errors import Invalid
from pcaserve_client.media_types import ARROW, NPY
from pcaserve_client.upload import Upload
from pcaserve_client.versions import VersionIdentity


class ArrayResultAdapter(TableAdapter):
    """An adapter whose results are NumPy arrays, which are structured for `anomaly-score`."""

    def get_response_type(self, operation: str) -> str:
        return ARROW if operation == "anomaly-score" else NPY  # a .npy response has no `top_feature`

    def deserialize_table(self, contents: Sequence[bytes], layout: ResultLayout) -> NDArray[Any]:
        if contents[0].startswith(npy_format.MAGIC_PREFIX):
            return np.concatenate(list(map(_view_npy, contents)))
        from pcaserve_client.adapters.ipc import read_columns

        return self.from_columns(read_columns(contents, first_name="score"), layout.version)

    def from_columns(self, columns: dict[str, NDArray[Any]], version: VersionIdentity) -> NDArray[Any]:
        # `numpy.empty` takes 18 times as long for a structured dtype with an object field.
        records = np.zeros(len(columns["score"]), [(name, cells.dtype) for name, cells in columns.items()])
        for name, cells in columns.items():
            records[name] = cells
        return records


class NumpyAdapter(ArrayResultAdapter):
    def __init__(self, table: Any) -> None:
        self._values = to_numeric_matrix(table)

    def __len__(self) -> int:
        return len(self._values)

    @property
    def nbytes(self) -> int:
        return self._values.nbytes

    def serialize_rows(self, rows: slice) -> Upload:
        return build_npy_upload(self._values[rows])

    def to_matrix(self) -> NamedMatrix:
        return self._values, None


def _view_npy(content: bytes) -> NDArray[Any]:
    """Return a read-only view of a `.npy` response, which `numpy.load` would copy."""
    header_size = 10 + int.from_bytes(content[8:10], "little")
    shape, is_fortran_order, dtype = _parse_npy_header(content[:header_size])
    return np.frombuffer(content, dtype, offset=header_size).reshape(shape, order="F" if is_fortran_order else "C")


@lru_cache(maxsize=64)
def _parse_npy_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    return npy_format.read_array_header_1_0(io.BytesIO(header[npy_format.MAGIC_LEN :]))


def to_numeric_matrix(table: Any) -> NDArray[Any]:
    """Return `table` as a 2-D array of floats or integers, in which masked cells are NaN."""
    try:
        values = np.asarray(table)
        if values.ndim != 2:
            raise build_table_type_error(f"{type(table).__name__} with ndim={values.ndim}")
        if values.dtype.kind == "O":
            values = values.astype(np.float64)
    except (ValueError, TypeError) as error:
        raise Invalid("not_numeric", f"The rows must have equal lengths and contain numbers: {error}.") from None
    if values.dtype.kind not in "fiu":
        raise Invalid("not_numeric", f"An array must contain floats or integers, not dtype={values.dtype}.")
    if type(table) is not np.ndarray and np.ma.is_masked(table):
        return np.where(table.mask, np.nan, values)
    return values


def build_npy_upload(values: NDArray[Any]) -> Upload:
    """Return an array as a `.npy` body that shares the memory of a contiguous array."""
    values = values if values.flags.forc else np.ascontiguousarray(values)
    header = _build_npy_header(values.dtype.str, not values.flags.c_contiguous, values.shape)
    return Upload([header, values.ravel("K").view(np.uint8).data], NPY)


@lru_cache(maxsize=64)
def _build_npy_header(dtype: str, is_fortran_order: bool, shape: tuple[int, ...]) -> bytes:
    header = io.BytesIO()
    npy_format.write_array_header_1_0(header, {"descr": dtype, "fortran_order": is_fortran_order, "shape": shape})
    return header.getvalue()
