"""A training table as re-readable blocks, so that the same fit runs in memory, on files and on a cluster."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from pcaserve.errors import Invalid
from pcaserve.model.features.matching import get_text_column
from pcaserve.pca.core.arrays import Indices
from pcaserve.tables import Table


class BlockSource(Protocol):
    @property
    def row_count(self) -> int:
        """The total number of rows."""

    @property
    def first_block(self) -> Table:
        """The first block, from which the columns are selected."""

    def reduce_blocks[T](self, summarize: Callable[[Table, int], T], merge: Callable[[T, T], T]) -> T:
        """Call `summarize(block, first_row_index)` on each block, and `merge` adjacent results in order.

        No block is empty. Both functions, and their results, must be picklable.
        """


@dataclass(frozen=True)
class SingleBlockSource:
    first_block: Table

    @property
    def row_count(self) -> int:
        return len(self.first_block.values)

    def reduce_blocks[T](self, summarize: Callable[[Table, int], T], merge: Callable[[T, T], T]) -> T:
        return summarize(self.first_block, 0)


def to_block_source(source: Table | BlockSource) -> BlockSource:
    blocks = SingleBlockSource(source) if isinstance(source, Table) else source
    if not blocks.row_count:
        raise Invalid("no_rows", "The table has no rows to fit.")
    return blocks


def read_text_cells(blocks: BlockSource, column: str | None, row_indices: Indices) -> list[str | None] | None:
    """Return the text of `column` at `row_indices`, or the table's own ids if `column` is None."""
    first_block = blocks.first_block
    if first_block.ids is None if column is None else get_text_column(first_block, column) is None:
        return None
    return blocks.reduce_blocks(partial(_read_block_cells, column, row_indices), list.__add__)


def _read_block_cells(column: str | None, row_indices: Indices, table: Table, start: int) -> list[str | None]:
    block_indices = row_indices[slice(*np.searchsorted(row_indices, [start, start + len(table.values)]))] - start
    cells = table.ids if column is None else (get_text_column(table, column) or (column, None))[1]
    return [None if cells is None else cells[row] for row in block_indices.tolist()]
