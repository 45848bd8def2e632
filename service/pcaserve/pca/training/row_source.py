"""Training rows as blocks that can be read repeatedly, from memory, files or a cluster."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol, Self

import numpy as np

from pcaserve.pca.core.arrays import FloatArray, Matrix, Vector

type BlockFunction[T] = Callable[[FloatArray, int], T]  # takes a block and the index of its first row


class RowSource(Protocol):
    @property
    def row_count(self) -> int: ...

    def reduce_blocks[T](self, summarize: BlockFunction[T], merge: Callable[[T, T], T]) -> T:
        """Call `summarize(block, first_row_index)` on each block, and merge adjacent results in order."""


class InvalidCellError(Exception):
    """A missing or out-of-range value, located by row and column within the current block."""

    def __init__(self, row: int, column: int) -> None:
        super().__init__(row, column)
        self.row = row
        self.column = column


class EmptyColumnError(Exception):
    """A column with no observed value in the sample, from which to impute."""

    def __init__(self, column: int) -> None:
        self.column = column


@dataclass(frozen=True)
class InMemoryRows:
    values: FloatArray

    @classmethod
    def from_matrix(cls, rows: Matrix, weights: Vector | None) -> Self:
        """Wrap `rows`, with any `weights` as an extra last column."""
        return cls(rows if weights is None else np.column_stack([rows, weights]))

    @property
    def row_count(self) -> int:
        return int(self.values.shape[0])

    def reduce_blocks[T](self, summarize: BlockFunction[T], merge: Callable[[T, T], T]) -> T:
        return summarize(self.values, 0)


@dataclass(frozen=True)
class ChainedRows:
    first: RowSource
    second: RowSource

    @property
    def row_count(self) -> int:
        return self.first.row_count + self.second.row_count

    def reduce_blocks[T](self, summarize: BlockFunction[T], merge: Callable[[T, T], T]) -> T:
        summarize_second = partial(_summarize_offset_block, summarize, self.first.row_count)
        return merge(self.first.reduce_blocks(summarize, merge), self.second.reduce_blocks(summarize_second, merge))


@dataclass(frozen=True)
class TransformedRows:
    """`rows` with `transform`, which can be pickled, applied to each block."""

    rows: RowSource
    transform: Callable[[FloatArray], FloatArray]

    @property
    def row_count(self) -> int:
        return self.rows.row_count

    def reduce_blocks[T](self, summarize: BlockFunction[T], merge: Callable[[T, T], T]) -> T:
        return self.rows.reduce_blocks(partial(_summarize_transformed_block, summarize, self.transform), merge)


def _summarize_transformed_block[T](
    summarize: BlockFunction[T], transform: Callable[[FloatArray], FloatArray], block: FloatArray, start: int
) -> T:
    return summarize(transform(block), start)


def _summarize_offset_block[T](summarize: BlockFunction[T], offset: int, block: FloatArray, start: int) -> T:
    return summarize(block, start + offset)
