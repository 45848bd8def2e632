"""Array type aliases and row-wise helpers."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from scipy.sparse import csr_array

Vector = NDArray[np.float64]
Matrix = NDArray[np.float64]
FloatArray = NDArray[np.floating[Any]]  # input rows: float32 or float64
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]

_CHUNK_CELLS = 2**15
_MIN_CHUNK_ROWS = 256  # a matrix product with fewer rows is limited by memory bandwidth


def map_row_chunks(
    function: Callable[[FloatArray], Matrix], rows: FloatArray, column_count: int, min_row_count: int = _MIN_CHUNK_ROWS
) -> Matrix:
    """Return `function(rows)`, computed in chunks whose `column_count`-wide temporaries fit the CPU cache."""
    if len(rows) <= min_row_count or len(rows) * column_count <= _CHUNK_CELLS:
        return function(rows)
    chunk_size = max(_CHUNK_CELLS // column_count, min_row_count)
    first_chunk = function(rows[:chunk_size])
    result = np.empty((len(rows), *first_chunk.shape[1:]))
    result[:chunk_size] = first_chunk
    for start in range(chunk_size, len(rows), chunk_size):
        result[start : start + chunk_size] = function(rows[start : start + chunk_size])
    return result


def compute_squared_norms(rows: Matrix) -> Vector:
    """Return the squared L2 norm of each row."""
    norms: Vector = np.einsum("ij,ij->i", rows, rows)
    return norms


def compute_medians(rows: Matrix) -> Vector:
    """Return the median of each row. For short rows, sorting is several times faster than `np.median`."""
    sorted_rows = rows.copy()
    sorted_rows.sort()
    return (sorted_rows[:, (rows.shape[1] - 1) // 2] + sorted_rows[:, rows.shape[1] // 2]) / 2


def sum_over_columns(rows: csr_array, function: Callable[[Vector, Indices], Vector | Mask]) -> Vector:
    """Return each sparse row's sum of `function(values, columns)` over all columns, reading only stored entries."""
    terms_at_zero = function(np.zeros(rows.shape[1]), np.arange(rows.shape[1])).astype(np.float64)
    term_differences = function(rows.data, rows.indices) - terms_at_zero[rows.indices]
    sums: Vector = csr_array((term_differences, rows.indices, rows.indptr), rows.shape) @ np.ones(rows.shape[1])
    return sums + terms_at_zero.sum()


def get_strided_slice(row_count: int, max_count: int) -> slice:
    """Return a slice that selects at most `max_count` of `row_count` rows at a constant stride."""
    return slice(None, None, max(1, -(-row_count // max_count)))


def get_leading_signs(rows: Matrix) -> Vector:
    """Return the sign of each row's largest entry. Near ties go to the first, so rounding flips no sign."""
    magnitudes = np.abs(rows)
    argmax_indices = (magnitudes >= magnitudes.max(axis=1, keepdims=True) * (1 - 1e-8)).argmax(axis=1)
    return np.where(rows[np.arange(len(rows)), argmax_indices] < 0, -1.0, 1.0)
