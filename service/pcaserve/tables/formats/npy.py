"""Reads and writes NumPy's `.npy` format without copying the numbers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pcaserve.errors import Invalid, Unreadable
from pcaserve.memory_budget import reserve_memory
from pcaserve.tables.array_utils import Matrix, build_text_reader, cast_output, mask_missing_markers
from pcaserve.tables.context import ReadContext
from pcaserve.tables.formats.npy_header import build_npy_header, parse_npy_header
from pcaserve.tables.table import ByteChunks, Dtype, OutputTable, Table


def read_npy(body: bytes, context: ReadContext) -> Table:
    """Read a two-dimensional array of floats or integers."""
    shape, fortran_order, dtype, offset = parse_npy_header(body)
    if dtype.kind not in "fiu":
        raise Invalid("not_numeric", "A .npy table must contain floats or integers.", hint="Save array.astype(float).")
    if len(shape) != 2:
        message = f"A .npy table must have 2 dimensions, and this array has {len(shape)}."
        raise Invalid("not_a_table", message, hint="For one row, save array.reshape(1, -1).")
    context.check_shape(shape[0], shape[1], cell_bytes=0)  # the array is a view of `body`
    cell_count = shape[0] * shape[1]
    data_size = cell_count * dtype.itemsize
    if len(body) - offset != data_size:
        message = f"The .npy header declares {data_size:,} bytes of data, and {len(body) - offset:,} follow."
        raise Unreadable("bad_npy", message)
    array = np.frombuffer(body, dtype, cell_count, offset).reshape(shape, order="F" if fortran_order else "C")
    if context.options.na_values:
        reserve_memory(10 * cell_count)
    return Table(
        mask_missing_markers(_convert_to_floats(array), context.options.na_values),
        read_text=build_text_reader(array, None),
        read_native=lambda name: array[:, int(name.removeprefix("x"))],
        is_positional=True,
    )


def write_npy(output: OutputTable, dtype: Dtype) -> ByteChunks:
    """Serialize the numbers of `output`, without its ids and extra columns."""
    values = cast_output(output, dtype)
    fortran_order = values.flags.f_contiguous and not values.flags.c_contiguous
    elements = values.ravel("F" if fortran_order else "C")
    return [build_npy_header(elements.dtype, fortran_order, values.shape), elements.view(np.uint8).data]


def _convert_to_floats(array: NDArray[Any]) -> Matrix:
    if array.dtype.char in "fd" and array.dtype.isnative and array.flags.aligned:
        return array
    reserve_memory(8 * array.size)
    with np.errstate(over="ignore", invalid="ignore"):
        return array.astype(np.float32 if array.dtype.char in "ef" else np.float64)
