"""Builds the errors that reject a training table, each with its location and its remedies."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from pcaserve.errors import Invalid, Remedy
from pcaserve.model.column_roles.heuristics import ColumnRanges, InferredRole
from pcaserve.model.column_roles.missing_markers import find_missing_markers
from pcaserve.model.features.matching import get_column_names
from pcaserve.model.messages import format_count, format_names
from pcaserve.pca.core.arrays import Indices
from pcaserve.tables import Table


def find_cell_errors(table: Table, names: Sequence[str]) -> Iterator[Invalid]:
    """Yield the errors of the columns `names`, each of which is empty or has an entry in `table.column_errors`.

    There is one error for each distinct non-numeric text, and one for each column's first error of another type.
    """
    names_by_text: dict[str, list[str]] = {}
    text_rows: dict[str, Mapping[str, int]] = {}
    for name in names:
        if name in table.summaries and (name not in table.other_columns or table.summaries[name].number_count):
            text_rows[name] = table.summaries[name].text_rows
            for text in text_rows[name]:
                names_by_text.setdefault(text, []).append(name)
    for name in names:
        exclude_remedy = Remedy("exclude", [name])
        if not (error := table.column_errors.get(name)):
            message = f"Column {name!r} contains no numbers."
            yield Invalid("empty_column", message, remedies=[exclude_remedy], column=name)
            continue
        if error.fields.get("row") not in text_rows.get(name, {}).values():
            remedies = [remedy for remedy in error.remedies if remedy != exclude_remedy]
            if name in table.other_columns and "row" in error.fields:
                remedies = [Remedy("categorical", [name])]
            yield error.replace(remedies=[*remedies, exclude_remedy])
        for text, row in text_rows.get(name, {}).items():
            first_name, *other_names = names_by_text[text]
            if name == first_name:
                suffix = f" It is also in {format_names(other_names, 50)}." if other_names else ""
                remedies = [Remedy("na_values", [text]), Remedy("exclude", names_by_text[text][:50])]
                fields = error.fields | table.get_location(row, name)
                yield Invalid("not_a_number", f"{text!r} is not a number.{suffix}", remedies=remedies, **fields)


def build_inferred_role_errors(inferred_roles: Mapping[str, InferredRole]) -> Iterator[Invalid]:
    """Yield an error for each column whose inferred role is id, label or time."""
    names = list(inferred_roles)[:100]
    for name, (role, reason) in inferred_roles.items():
        remedies = [Remedy(f"{role}_column", name), Remedy("exclude", [name]), Remedy("include", [name])]
        if role == "time":  # a time column changes the model type, so it is not the first remedy
            remedies[:2] = remedies[1::-1]
        elif role == "label":
            remedies.insert(2, Remedy("categorical", [name]))
        message = f"Column {name!r} {reason}. As a feature, it would distort the model."
        yield Invalid("suspect_column", message, remedies=remedies, column=name, columns=names)


def find_value_errors(
    table: Table, features: set[str], ranges: ColumnRanges, included_names: Collection[str], missing_policy: str
) -> Iterator[Invalid]:
    """Yield the errors for likely markers, infinities and missing values.

    In a job, the fit reports infinities and missing values instead, because it can name the file of each row.
    """
    minima, maxima, has_missing = ranges
    yield from _find_marker_errors(table, features - set(included_names) if included_names else features, ranges)
    if table.is_whole_input:
        yield from _find_infinity_errors(table, features, np.flatnonzero(np.isinf(minima) | np.isinf(maxima)))
        if missing_policy == "error":
            yield from _find_missing_value_errors(table, features, np.flatnonzero(has_missing))


def _find_marker_errors(table: Table, features: Collection[str], ranges: ColumnRanges) -> Iterator[Invalid]:
    """Yield an error for each number that is probably a missing-value marker."""
    names = get_column_names(table)
    for marker, all_indices in find_missing_markers(table.values, ranges.minima, ranges.maxima).items():
        if indices := [index for index in all_indices if names[index] in features]:
            columns = [names[index] for index in indices[:1_000]]
            row = int(np.argmax(np.isclose(table.values[:, indices[0]], float(marker), rtol=1e-6)))
            yield Invalid(
                "likely_missing_marker",
                f"{marker} is repeated and far from the other values of {format_names(columns)}, "
                "so it probably encodes a missing value.",
                remedies=[Remedy("na_values", [marker]), Remedy("include", columns)],
                columns=columns,
                **table.get_location(row, columns[0]) if table.is_whole_input else {"column": columns[0]},
            )


def _find_infinity_errors(table: Table, features: Collection[str], indices: Indices) -> Iterator[Invalid]:
    """Yield an error for the first infinite value of each feature among the columns at `indices`."""
    names = get_column_names(table)
    for index in indices.tolist():
        if names[index] in features:
            row = int(np.isinf(table.values[:, index]).argmax())
            remedies = [Remedy("na_values", [str(table.values[row, index])]), Remedy("exclude", [names[index]])]
            location = table.get_location(row, names[index])
            yield Invalid("not_finite", "The value is infinite.", remedies=remedies, **location)


def _find_missing_value_errors(table: Table, features: Collection[str], indices: Indices) -> Iterator[Invalid]:
    """Yield an error for each feature with missing values, in the order of their first rows."""
    names = get_column_names(table)
    missing_locations = []
    for index in indices.tolist():
        if (name := names[index]) in features:
            is_missing = np.isnan(table.values[:, index])
            summary = table.summaries.get(name)
            is_missing[[error.fields["row"] for error in table.row_errors]] = False
            missing_count = int(is_missing.sum()) - (summary.text_count if summary else 0)
            if missing_count > 0 and (name not in table.column_errors or (summary and summary.text_count)):
                # Invalid cells are NaN too, so the row is known only in a column that has none.
                row = len(is_missing) if name in table.column_errors else int(is_missing.argmax())
                missing_locations.append((row, index, missing_count))
    remedies = [Remedy("missing", "impute"), Remedy("missing", "drop")]
    for row, index, missing_count in sorted(missing_locations):
        has_known_row = row < len(table.values)
        subject = "The column" if has_known_row else f"Column {names[index]!r}"
        location = table.get_location(row, names[index]) if has_known_row else {"column": names[index]}
        message = f"{subject} has {format_count(missing_count, 'missing value')}."
        yield Invalid("missing_value", message, remedies=remedies, **location)
