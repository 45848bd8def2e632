"""Sparse tables, whose columns are unnamed and all numeric."""

from pcaserve.errors import Invalid
from pcaserve.model.column_roles.assignment import ColumnSelection
from pcaserve.model.features.matching import find_column_indices
from pcaserve.model.options import FitOptions
from pcaserve.tables import Table, get_positional_names

_COLUMN_ROLE_OPTIONS = (
    *("features", "exclude", "include", "categorical"),
    *("id_column", "label_column", "weight_column", "time_column"),
)


def select_sparse_columns(table: Table, options: FitOptions) -> ColumnSelection:
    """Select every column of `table` as a feature. Raise `Invalid` for an option that gives a column another role."""
    for option in _COLUMN_ROLE_OPTIONS:
        if getattr(options, option) is not None:
            message = f"{option} cannot be used with a sparse table, every column of which is a feature."
            raise Invalid("invalid_option", message, option=option)
    names, log_columns = get_positional_names(table.sparse.shape[1]), list(dict.fromkeys(options.log or ()))
    if -1 in (indices := find_column_indices(log_columns, names)):
        name = log_columns[indices.index(-1)]
        message = f"log names {name!r}, but the table's columns are x0 to {names[-1]}."
        raise Invalid("unknown_column", message, column=name)
    return ColumnSelection(names, (), None, None, log=tuple(names[index] for index in indices))
