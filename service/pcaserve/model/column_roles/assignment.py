"""Assigns a role to every column of a training table. The fit and the preview both use this step."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, filterfalse, islice, takewhile
from typing import Literal, NamedTuple

import numpy as np

from pcaserve.errors import Invalid, PcaserveError, combine_errors
from pcaserve.model.column_roles.findings import (
    TableFinding,
    report_class_codes,
    report_counter_columns,
    report_ignored_columns,
    report_skipped_rows,
)
from pcaserve.model.column_roles.heuristics import InferredRole, compute_column_ranges, infer_column_roles
from pcaserve.model.column_roles.problems import build_inferred_role_errors, find_cell_errors, find_value_errors
from pcaserve.model.features.matching import find_column_indices, get_column_names, is_unnamed
from pcaserve.model.messages import format_names
from pcaserve.model.metadata import Finding
from pcaserve.model.options import FitOptions
from pcaserve.tables import Table

Role = Literal["feature", "id", "label", "time", "series", "weight", "ignored"]

MAX_PROBLEMS = 100

_ROLE_OPTIONS: Mapping[str, Role] = frozendict(
    id_column="id", label_column="label", time_column="time", series_column="series", weight_column="weight"
)
_FEATURE_OPTIONS = ("features", "include", "categorical", "log")
_IGNORED_CONTENT = frozendict(
    boolean="true and false",
    datetime="dates or times",
    zero_padded="digit strings with leading zeros, such as postal codes",
)


@dataclass(frozen=True)
class ColumnSelection:
    """The columns of a fit, by their names in the table. `categorical`, `boolean` and `log` are features too."""

    features: tuple[str, ...]
    ignored: tuple[str, ...]
    id_column: str | None
    label_column: str | None
    categorical: tuple[str, ...] = ()
    boolean: tuple[str, ...] = ()
    log: tuple[str, ...] = ()
    weight_column: str | None = None
    time_column: str | None = None
    series_column: str | None = None
    findings: tuple[Finding, ...] = ()


class RoleAssignment(NamedTuple):
    """The result of `assign_roles`. `roles` has the role and its reason for all columns but numeric features."""

    selection: ColumnSelection
    roles: dict[str, tuple[Role, str]]
    problems: list[PcaserveError]
    findings: Sequence[TableFinding]


def select_columns(table: Table, options: FitOptions, is_complete: bool) -> ColumnSelection:
    """Select the columns, or raise one error that lists every problem. `is_complete` is false for a first block."""
    selection, _, problems, _ = assign_roles(table, options, is_complete)
    if problems:
        raise combine_errors(problems)
    return selection


def assign_roles(table: Table, options: FitOptions, is_complete: bool) -> RoleAssignment:
    """Assign each column a role, and list the problems that prevent a fit."""
    names = get_column_names(table)
    index_names = () if table.id_column is None or table.id_column in names else (table.id_column,)
    all_names = names + index_names
    problems: list[PcaserveError] = [*table.row_errors]
    option_columns = {
        option: _resolve_names(option, value, all_names, problems) if (value := getattr(options, option)) else []
        for option in (*_FEATURE_OPTIONS, "exclude", *_ROLE_OPTIONS)
    }
    requested_names = {*option_columns[option] for option in _FEATURE_OPTIONS}
    ranges = compute_column_ranges(table.values)
    empty_indices = np.flatnonzero(np.isnan(ranges.minima)).tolist() if is_complete else ()
    empty_names = {names[index] for index in empty_indices if names[index] not in table.column_errors}
    roles = _find_non_features(table, option_columns, requested_names, empty_names)
    selection = _build_selection(table, option_columns, roles, index_names)
    numeric_names = set(selection.features)
    numeric_names -= {*selection.categorical, *selection.boolean}

    suspect_roles: dict[str, InferredRole] = {}
    counter_roles: dict[str, InferredRole] = {}
    for name, inferred_role in infer_column_roles(table, ranges).items():
        if name in numeric_names and name not in requested_names:
            # Without names there is less evidence, so an inferred role gives a finding instead of an error.
            (suspect_roles if inferred_role.role and not is_unnamed(table) else counter_roles)[name] = inferred_role

    problems += _find_option_conflicts(option_columns, roles, numeric_names)
    if invalid_names := numeric_names.intersection((*table.column_errors, *empty_names, *index_names)):
        ordered_names = [name for name in selection.features if name in invalid_names]
        problems += islice(find_cell_errors(table, ordered_names), MAX_PROBLEMS)
    if not selection.features:
        message = f"The table has no numeric column to fit. Its columns are {format_names(names) or 'none'}."
        hint = "Check the selected columns, the delimiter and the decimal separator."
        problems.append(Invalid("no_features", message, hint=hint))
    problems += islice(build_inferred_role_errors(suspect_roles), MAX_PROBLEMS)
    numeric_names -= {*suspect_roles, *empty_names}
    value_errors = find_value_errors(table, numeric_names, ranges, option_columns["include"], options.missing_policy)
    problems += islice(value_errors, MAX_PROBLEMS)

    ignored_names = () if option_columns["features"] else set(roles).difference(*option_columns.values())
    findings = (
        *report_skipped_rows(table),
        *report_ignored_columns(table, ignored_names),
        *report_counter_columns(counter_roles),
        *report_class_codes(table, numeric_names, requested_names, ranges),
    )
    if findings:
        selection = replace(selection, findings=tuple(finding.to_finding() for finding in findings))
    roles |= {name: (role, f"The column {reason}.") for name, (role, reason) in suspect_roles.items() if role}
    roles |= dict.fromkeys(selection.categorical, ("feature", "The column is one-hot encoded."))
    roles |= dict.fromkeys(selection.boolean, ("feature", "The column is encoded as 0 and 1."))
    return RoleAssignment(selection, roles, problems, findings)


def describe_skipped_rows(table: Table) -> list[Finding]:
    """Return the findings about rows that were not read as data, for a fit that selects no columns."""
    return [finding.to_finding() for finding in report_skipped_rows(table)]


def _build_selection(
    table: Table, option_columns: Mapping[str, list[str]], roles: Collection[str], index_names: tuple[str, ...]
) -> ColumnSelection:
    """Select the columns that are not in `roles` as features. If options name features, those keep their order."""
    names = get_column_names(table)
    features = names + index_names
    if any(map(option_columns.get, _FEATURE_OPTIONS)):
        features = tuple(dict.fromkeys((*option_columns["features"], *table.column_order, *features)))
    features = tuple(filterfalse(roles.__contains__, features)) if roles else features
    categorical_names = set(option_columns["categorical"])
    other_features = (name for name in table.other_columns if name not in roles and name not in categorical_names)
    role_columns = {option: next(iter(option_columns[option]), None) for option in _ROLE_OPTIONS}
    return ColumnSelection(
        features,
        tuple(filter(roles.__contains__, index_names + names)) if roles else (),
        categorical=tuple(filter(categorical_names.__contains__, features)) if categorical_names else (),
        boolean=tuple(name for name in other_features if table.get_type(name) == "boolean"),
        log=tuple(option_columns["log"]),
        **role_columns | {"id_column": role_columns["id_column"] or table.id_column},  # type: ignore[arg-type]
    )


def _find_non_features(
    table: Table, option_columns: Mapping[str, list[str]], requested_names: set[str], empty_names: set[str]
) -> dict[str, tuple[Role, str]]:
    """Return the role and its reason for each column that is not a feature. Later rules take precedence."""
    roles: dict[str, tuple[Role, str]] = {}
    if option_columns["features"]:
        roles = dict.fromkeys(get_column_names(table), ("ignored", "The column is not among the selected features."))
    zero_padded_names = (name for name, summary in table.summaries.items() if summary.type == "zero_padded")
    for name in (*table.other_columns, *zero_padded_names):
        roles[name] = "ignored", f"The column contains {_IGNORED_CONTENT.get(table.get_type(name), 'text')}."
    roles |= dict.fromkeys(empty_names, ("ignored", "The column is empty."))
    if table.id_column is not None:
        roles[table.id_column] = "id", "The column is the table's index."
    roles = {name: role for name, role in roles.items() if name not in requested_names}
    roles |= dict.fromkeys(option_columns["exclude"], ("ignored", "The column is excluded."))
    for option, role in _ROLE_OPTIONS.items():
        roles |= dict.fromkeys(option_columns[option], (role, f"The column is selected as the {role} column."))
    return roles


def _resolve_names(
    option: str, value: str | list[str], names: tuple[str, ...], problems: list[PcaserveError]
) -> list[str]:
    """Return the table's names for the columns that an option names, and add an error for each unknown one."""
    if isinstance(value, list):
        name_set = set(names)
        value = [*_expand_list_column(name, name_set) for name in dict.fromkeys(value)]
    requested_names = [value] if isinstance(value, str) else value
    indices = find_column_indices(requested_names, names)
    for name in islice((name for name, index in zip(requested_names, indices, strict=True) if index < 0), MAX_PROBLEMS):
        hint = f"For several columns, repeat the option: {option}=a&{option}=b." if "," in name else None
        message = f"{option} names {name!r}, but the table's columns are {format_names(names, 20)}."
        problems.append(Invalid("unknown_column", message, hint=hint, column=name, option=option))
    return [names[index] for index in indices if index >= 0]


def _expand_list_column(name: str, column_names: set[str]) -> list[str]:
    """Return the columns that the reader expanded the list column `name` to, or else `name` itself."""
    item_names = takewhile(column_names.__contains__, (f"{name}_{index}" for index in count()))
    return [name] if name in column_names else list(item_names) or [name]


def _find_option_conflicts(
    option_columns: Mapping[str, list[str]], roles: Mapping[str, object], numeric_names: set[str]
) -> Iterator[Invalid]:
    for option in ("include", "categorical"):
        if names := [name for name in option_columns[option] if name in roles]:
            message = f"{format_names(names)} cannot be a feature and also be excluded or have another role."
            yield Invalid("invalid_option", message, option=option)
    if names := [name for name in option_columns["log"] if name not in numeric_names]:
        yield Invalid("invalid_option", f"log must name numeric features, unlike {format_names(names)}.", option="log")
