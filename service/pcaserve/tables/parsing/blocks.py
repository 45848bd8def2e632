"""Blocks of partly parsed rows: the numbers in a matrix, and the other cells kept for type inference."""

import struct
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, starmap
from typing import Any, NamedTuple

import numpy as np

from pcaserve.memory_budget import reserve_memory
from pcaserve.tables.array_utils import Matrix
from pcaserve.tables.context import OBJECT_BYTES

NUMERIC_TYPES = frozenset({float, int, type(None)})
# Rows of Python values are converted in batches of about this many cells.
BATCH_CELLS = 30_000


class NonNumericCells(NamedTuple):
    """The cells of one column that need further parsing. Text that cannot be a number may be only counted."""

    rows: Sequence[int]
    cells: Sequence[Any]
    omitted_text_count: int = 0


@dataclass(slots=True)
class Block:
    """Consecutive rows of a table."""

    values: Matrix
    # The index in the table of each column of `values`.
    column_indices: Sequence[int]
    non_numeric_cells: dict[int, NonNumericCells] = field(default_factory=dict)


def build_block(rows: Sequence[Sequence[Any]], column_count: int) -> Block:
    """Build a block from rows of Python values."""
    values = pack_numeric_rows(rows, column_count)
    if values is not None:
        return Block(values, range(column_count))
    numeric_columns, non_numeric_cells = {}, {}
    for index, cells in enumerate(zip(*rows, strict=True)):
        if NUMERIC_TYPES.issuperset(map(type, cells)):
            numeric_columns[index] = cells
        else:
            non_numeric_cells[index] = NonNumericCells(range(len(rows)), cells)
    reserve_memory(len(non_numeric_cells) * (len(rows) + 3) * OBJECT_BYTES)
    try:
        values = np.array(list(numeric_columns.values()), np.float64).reshape(len(numeric_columns), len(rows))
    except OverflowError:
        values = np.array([list(map(convert_to_float, cells)) for cells in numeric_columns.values()])
    return Block(values.T, list(numeric_columns), non_numeric_cells)


def pack_numeric_rows(rows: Sequence[Any], column_count: int) -> Matrix | None:
    """Return `rows` as a matrix, or None if they contain anything but numbers and None."""
    if not NUMERIC_TYPES.issuperset(map(type, chain.from_iterable(rows))):
        return None
    try:
        return pack_rows(rows, column_count)
    except OverflowError:
        return None


def pack_rows(
    rows: Sequence[Any], column_count: int, get_cells: Callable[[Any], Iterable[Any]] | None = None
) -> Matrix:
    """Convert rows of numbers and None to a matrix. `struct` is twice as fast as NumPy, but rejects None."""
    try:
        packed_rows = b"".join(starmap(_get_row_struct(column_count).pack, map(get_cells, rows) if get_cells else rows))
        return np.ndarray((len(rows), column_count), np.float64, packed_rows)
    except struct.error:
        return np.array(list(map(get_cells or tuple, rows)), np.float64)


def convert_to_float(cell: float | None) -> float:
    """Convert None to NaN, and an integer beyond the range of float64 to an infinity."""
    if cell is None:
        return np.nan
    try:
        return float(cell)
    except OverflowError:
        return np.inf if cell > 0 else -np.inf


def gather_column(blocks: Sequence[Block], index: int) -> Matrix:
    """Return the numbers of one column as a new array, with NaN for its other cells."""
    arrays = [
        block.values[:, block.column_indices.index(index)]
        if index in block.column_indices
        else np.full(len(block.values), np.nan)
        for block in blocks
    ]
    return np.concatenate(arrays or [np.empty(0)], dtype=np.float64)


def join_blocks(blocks: list[Block], columns: list[int | Matrix]) -> Matrix:
    """Return one matrix of `columns`, each of which is a column index in `blocks` or a matrix.

    `blocks` is emptied, so that each block is freed as soon as it has been copied.
    """
    if len(blocks) == 1 and {int}.issuperset(map(type, columns)) and columns == list(blocks[0].column_indices):
        return blocks.pop().values
    target_indices, matrices, column_count = {}, {}, 0
    for column in columns:
        if isinstance(column, int):
            target_indices[column] = column_count
        else:
            matrices[column_count] = column
        column_count += 1 if isinstance(column, int) else column.shape[1]
    if len(matrices) == 1 and not target_indices:
        return matrices[0]
    dtypes = {matrix.dtype for matrix in matrices.values()} | {block.values.dtype for block in blocks if target_indices}
    dtype = np.float32 if dtypes == {np.dtype(np.float32)} else np.float64
    is_column_major = bool(blocks) and blocks[0].values.flags.f_contiguous
    shape = sum(len(block.values) for block in blocks), column_count
    values = np.empty(shape, dtype, "F" if is_column_major else "C")
    for target_index, matrix in matrices.items():
        values[:, target_index : target_index + matrix.shape[1]] = matrix
    start = 0
    while blocks:
        block = blocks.pop(0)
        _copy_columns(block, target_indices, values[start : start + len(block.values)])
        start += len(block.values)
    return values


def _copy_columns(block: Block, target_indices: dict[int, int], destination: Matrix) -> None:
    """Copy each run of adjacent columns in one assignment."""
    # Each run is its first column in `block`, its first column in `destination`, and its length.
    runs: list[list[int]] = []
    for source_index, index in enumerate(block.column_indices):
        if (target_index := target_indices.get(index)) is None:
            continue
        if runs and runs[-1][2] == source_index - runs[-1][0] == target_index - runs[-1][1]:
            runs[-1][2] += 1
        else:
            runs.append([source_index, target_index, 1])
    for source_index, target_index, length in runs:
        destination[:, target_index : target_index + length] = block.values[:, source_index : source_index + length]
    if absent_indices := target_indices.keys() - block.column_indices:
        destination[:, [target_indices[index] for index in absent_indices]] = np.nan


@lru_cache(maxsize=64)
def _get_row_struct(column_count: int) -> struct.Struct:
    return struct.Struct(f"{column_count}d")
