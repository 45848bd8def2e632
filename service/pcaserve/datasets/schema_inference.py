"""Adjustments that make the first block, from which a fit selects its columns, represent the whole source."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from pcaserve.errors import Invalid
from pcaserve.tables import Table


def concatenate_blocks(first_block: Table, blocks: Iterable[Table], min_row_count: int) -> Table:
    """Concatenate `blocks`, which start with `first_block`, up to `min_row_count` rows or a change of columns."""
    columns, arrays = first_block.columns, []
    for block in blocks:
        indices = {name: index for index, name in enumerate(block.columns or ())}
        if indices.keys() != set(columns or ()):
            break
        arrays.append(block.values[:, [indices[name] for name in columns]] if columns else block.values)
        min_row_count -= len(block.values)
        if min_row_count <= 0:
            break
    return replace(first_block, values=np.vstack(arrays), get_line=None)


def find_empty_columns(table: Table) -> list[str]:
    pairs = zip(table.columns or (), np.isnan(table.values).all(axis=0), strict=False)
    return [name for name, is_empty in pairs if is_empty and name not in table.column_errors]


def count_numeric_votes(names: list[str], block: Table, first_row: int) -> Counter[str]:
    """Return the block's row count for each of `names`: positive if it is numeric, negative if text, 0 if empty."""
    numeric_names = set(block.columns or ()) - set(find_empty_columns(block))
    return Counter(
        {name: len(block.values) * ((name in numeric_names) - (name in block.other_columns)) for name in names}
    )


def add_votes(first_votes: Counter[str], second_votes: Counter[str]) -> Counter[str]:
    """Add two vote counts, keeping the negative totals that `Counter.__add__` would drop."""
    return Counter({name: first_votes[name] + second_votes[name] for name in first_votes})


def mark_columns_numeric(table: Table, names: list[str]) -> Table:
    """Reclassify the text columns `names` as numeric, so that a fit reports their invalid cells."""
    if not names:
        return table
    return replace(
        table,
        values=np.hstack([table.values, np.full((len(table.values), len(names)), np.nan)]),
        columns=(*(table.columns or ()), *names),
        other_columns=tuple(name for name in table.other_columns if name not in names),
    )


def mark_columns_non_numeric(table: Table, names: list[str]) -> Table:
    """Reclassify the empty columns `names` as non-numeric, so that a fit does not select them."""
    columns = table.columns or ()
    indices = [index for index, name in enumerate(columns) if name not in names]
    errors = {name: Invalid("empty_column", f"Column {name!r} contains no numbers.", column=name) for name in names}
    return replace(
        table,
        values=table.values[:, indices],
        columns=tuple(columns[index] for index in indices),
        other_columns=(*table.other_columns, *names),
        column_errors={**table.column_errors, **errors},
    )
