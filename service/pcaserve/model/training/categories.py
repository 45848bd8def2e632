"""Collection of the categories of the categorical columns in a training table."""

from collections.abc import Mapping, Sequence
from functools import partial

from pcaserve.errors import Invalid, Remedy
from pcaserve.model.features.blocks import BlockSource
from pcaserve.model.features.matching import get_column_names, match_columns
from pcaserve.tables import Table, read_categories

MAX_CATEGORIES = 1_000
MAX_TOTAL_CATEGORIES = 4_096
# A column with more categories than this must have at least two rows per category, or else it is an identifier.
_MAX_SPARSE_CATEGORIES = 50


def collect_categories(
    blocks: BlockSource,
    features: tuple[str, ...],
    unnamed_column_count: int | None,
    known_categories: Mapping[str, Sequence[str]],
    total_row_count: int,
) -> dict[str, list[str]]:
    """Return the known categories of each categorical feature, followed by the new ones in `blocks`, sorted.

    `total_row_count` includes the rows from which `known_categories` were collected.
    """
    if not known_categories:
        return {}
    read_block = partial(_read_block_categories, features, unnamed_column_count, tuple(known_categories))
    block_categories = blocks.reduce_blocks(read_block, _merge_categories)
    categories = {
        name: [*known_values, *sorted(block_categories[name].difference(known_values))]
        for name, known_values in known_categories.items()
    }
    max_count = min(max(_MAX_SPARSE_CATEGORIES, total_row_count // 2), MAX_CATEGORIES)
    for name, values in categories.items():
        _validate_category_count(name, len(values), max_count)
        if not values:
            message = f"The categorical column {name!r} has no values."
            raise Invalid("empty_column", message, remedies=[Remedy("exclude", [name])], column=name)
    if (total_count := sum(map(len, categories.values()))) > MAX_TOTAL_CATEGORIES:
        largest_column = max(categories, key=lambda name: len(categories[name]))
        message = (
            f"The categorical columns have {total_count:,} categories in total, and the limit is "
            f"{MAX_TOTAL_CATEGORIES:,}. {largest_column!r} has the most."
        )
        raise Invalid("too_many_categories", message, column=largest_column)
    return categories


def _read_block_categories(
    features: tuple[str, ...],
    unnamed_column_count: int | None,
    categorical_names: tuple[str, ...],
    table: Table,
    start_row: int,
) -> dict[str, set[str]]:
    names = get_column_names(table)
    indices = match_columns(table, features, unnamed_column_count).tolist()
    index_by_feature = dict(zip(features, indices, strict=True))
    return {name: set(read_categories(table, names[index_by_feature[name]])[1]) for name in categorical_names}


def _merge_categories(
    left_categories: dict[str, set[str]], right_categories: dict[str, set[str]]
) -> dict[str, set[str]]:
    """Merge the categories of two blocks. The limit is checked here too, so that memory stays bounded."""
    merged_categories = {name: categories | right_categories[name] for name, categories in left_categories.items()}
    for name, categories in merged_categories.items():
        _validate_category_count(name, len(categories), MAX_CATEGORIES)
    return merged_categories


def _validate_category_count(name: str, category_count: int, max_count: int) -> None:
    if category_count > max_count:
        raise Invalid(
            "too_many_categories",
            f"The column {name!r} has at least {category_count:,} categories, and the limit is {max_count:,} "
            f"({MAX_CATEGORIES:,} at most, and above {_MAX_SPARSE_CATEGORIES} one for every two rows).",
            hint="Group its rare categories, or remove it from categorical.",
            column=name,
        )
