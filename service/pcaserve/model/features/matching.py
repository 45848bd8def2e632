"""Matching of a model's features to the columns of a table, by name or by position."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from pcaserve.errors import Invalid
from pcaserve.model.messages import format_count, format_names
from pcaserve.pca.core.arrays import FloatArray, Indices
from pcaserve.tables import Cells, Table, get_positional_names

_MAX_CACHED_COLUMNS = 1_024


def is_unnamed(table: Table) -> bool:
    return table.columns is None or table.is_positional


def get_column_names(table: Table) -> tuple[str, ...]:
    """Return the names of the numeric columns, followed by those of the other columns."""
    numeric_names = get_positional_names(table.values.shape[1]) if table.columns is None else table.columns
    return numeric_names + table.other_columns


def find_column_indices(feature_names: Sequence[str], column_names: Sequence[str]) -> list[int]:
    """Return the index in `column_names` of each name in `feature_names`, or -1 if it is absent.

    Exact matches take precedence; other names are compared ignoring case and surrounding whitespace.
    Raise `Invalid` (`ambiguous_column`) if several columns match one feature.
    """
    index_by_name = {name: index for index, name in enumerate(column_names)}
    indices = [index_by_name.get(name, -1) for name in feature_names]
    if -1 not in indices or not column_names:
        return indices
    unmatched_indices: dict[str, list[int]] = {}
    for index in sorted(set(index_by_name.values()) - set(indices)):
        unmatched_indices.setdefault(_normalize_name(column_names[index]), []).append(index)
    for feature_index, name in enumerate(feature_names):
        candidate_indices = unmatched_indices.pop(_normalize_name(name), []) if indices[feature_index] < 0 else []
        if len(candidate_indices) > 1:
            name_list = format_names([column_names[index] for index in candidate_indices])
            message = f"The columns {name_list} all match the feature {name!r}."
            raise Invalid("ambiguous_column", message, hint="Rename one.", column=name)
        if candidate_indices:
            indices[feature_index] = candidate_indices[0]
    return indices


def match_columns(
    table: Table, features: tuple[str, ...], unnamed_column_count: int | None = None, noun: str = "feature"
) -> Indices:
    """Return the index of each feature in `get_column_names(table)`.

    An unnamed table is matched by position, unless it has `unnamed_column_count` columns like the training table, of
    which only some became features. `noun` is the term for a feature in error messages.
    """
    names = get_column_names(table)
    if is_unnamed(table) and len(names) != unnamed_column_count:
        if len(names) != len(features):
            raise Invalid(
                "wrong_width",
                f"The rows have {format_count(len(names), 'value')} and no column names, but the model has "
                f"{format_count(len(features), noun)}: {format_names(features)}.",
                hint="Send those values in that order, or name the columns.",
            )
        features = get_positional_names(len(names))
    find_indices = _find_required_indices if len(names) > _MAX_CACHED_COLUMNS else _find_required_indices_cached
    return find_indices(features, names, noun)


def select_columns(
    table: Table, features: tuple[str, ...], unnamed_column_count: int | None = None, noun: str = "feature"
) -> FloatArray:
    """Return the numeric columns that `match_columns` finds, with shape (row_count, len(features))."""
    values = table.values
    is_in_order = table.columns == features or (is_unnamed(table) and len(features) != unnamed_column_count)
    if is_in_order and values.shape[1] == len(features) and not table.column_errors:
        return values
    if not len(values) and is_unnamed(table):
        return np.empty((0, len(features)))
    indices = match_columns(table, features, unnamed_column_count, noun)
    if table.column_errors:
        names = get_column_names(table)
        for feature, index in zip(features, indices.tolist(), strict=True):
            if error := table.column_errors.get(names[index]):
                raise error.replace(column=feature) if is_unnamed(table) else error
    first_index, last_index = indices[0], indices[-1]
    if last_index - first_index == len(indices) - 1 and (np.diff(indices) == 1).all():
        return values[:, first_index : last_index + 1]
    return values[:, indices]


def get_text_column(table: Table, column: str) -> tuple[str, Cells] | None:
    """Return the table's own name for `column` and its cells as text, or None if it is absent."""
    if table.ids is not None and table.id_column and _normalize_name(table.id_column) == _normalize_name(column):
        return table.id_column, table.ids
    names = get_column_names(table)
    (index,) = find_column_indices([column], names)
    if index < 0:
        return None
    if table.read_text:
        return names[index], table.read_text(names[index])
    return names[index], [f"{value:.17g}" for value in table.values[:, index].tolist()]


def _find_required_indices(features: tuple[str, ...], names: tuple[str, ...], noun: str) -> Indices:
    indices = find_column_indices(features, names)
    if absent_names := [feature for feature, index in zip(features, indices, strict=True) if index < 0]:
        raise Invalid(
            "missing_feature",
            f"The table lacks {format_count(len(absent_names), noun)} of the model: {format_names(absent_names)}. "
            f"Its columns are {format_names(names)}.",
            column=absent_names[0],
        )
    return np.array(indices)


_find_required_indices_cached = lru_cache(maxsize=128)(_find_required_indices)


def _normalize_name(name: str) -> str:
    return name.strip().casefold()
