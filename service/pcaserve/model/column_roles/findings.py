"""Findings about how a training table was read, and about its columns."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from pcaserve.errors import PcaserveError, Remedy
from pcaserve.model.column_roles.heuristics import ColumnRanges, InferredRole
from pcaserve.model.features.matching import get_column_names
from pcaserve.model.messages import format_count, format_names
from pcaserve.model.metadata import Finding
from pcaserve.tables import Table

_MAX_CLASS_CODES, _MAX_REMEDY_VALUES, _SAMPLE_ROWS = 10, 20, 10_000
_MAX_LISTED_COLUMNS = _MAX_LISTED_ROWS = 1_000
# The cause of each finding about ignored columns, and the option that makes them features.
_IGNORED_COLUMN_FINDINGS = frozendict(
    boolean_column=("the values are true and false, which can be used as 1 and 0", "include"),
    zero_padded_column=("digit strings with leading zeros are codes, not numbers", "include"),
    partly_numeric_column=("under half of the cells are numbers", "na_values"),
    two_valued_column=("the values are two distinct texts, which can be encoded", "categorical"),
)


class TableFinding(NamedTuple):
    """A finding whose remedies are separate from its message, so that a form can show them as controls."""

    code: str
    message: str
    remedies: Sequence[Remedy]
    columns: list[str] | None = None
    rows: list[int] | None = None

    def to_finding(self) -> Finding:
        """Return the stored form, whose message ends with the remedies."""
        # The value for `na_values` is a cell of the training table, and any API key can read a stored finding.
        remedies = [Remedy(remedy.option) if remedy.option == "na_values" else remedy for remedy in self.remedies]
        remedy_text = PcaserveError(self.code, remedies=remedies).detail.removeprefix("Set ")
        message = f"{self.message} To change this, set {remedy_text}" if remedy_text else self.message
        return Finding(code=self.code, message=message, columns=self.columns, rows=self.rows)


def report_skipped_rows(table: Table) -> Iterator[TableFinding]:
    """Report the lines and the summary rows that were not read as data."""
    if lines := table.skipped_lines:
        message = f"Skipped as a preamble, extra header rows or a footer: line {format_names(lines)}."
        yield TableFinding("skipped_lines", message, [Remedy("header"), Remedy("footer")])
    if rows := table.summary_rows:
        location = f"line {format_names(table.summary_lines)}" if table.summary_lines else f"row {format_names(rows)}"
        message = f"Excluded {format_count(len(rows), 'row')} of statistics of other rows: {location}."
        yield TableFinding("summary_rows", message, [Remedy("footer", 0)], rows=list(rows[:_MAX_LISTED_ROWS]))


def report_ignored_columns(table: Table, ignored_names: Collection[str]) -> Iterator[TableFinding]:
    """Report the columns that are ignored by default although they probably contain information."""
    names_by_code: dict[str, list[str]] = {}
    for name, (column_type, number_count, _, text_rows) in table.summaries.items():
        if name not in ignored_names:
            continue
        if column_type in ("boolean", "zero_padded"):
            names_by_code.setdefault(f"{column_type}_column", []).append(name)
        elif column_type == "text" and (number_count or len(text_rows) == 2 < len(table.values)):
            names_by_code.setdefault("partly_numeric_column" if number_count else "two_valued_column", []).append(name)
    for code, names in names_by_code.items():
        cause, option = _IGNORED_COLUMN_FINDINGS[code]
        values = list({**table.summaries[name].text_rows for name in names}) if option == "na_values" else names
        # With many distinct texts, a partly numeric column is a column of codes.
        remedies = [Remedy(option, values)] if len(values) < _MAX_REMEDY_VALUES else []
        yield TableFinding(code, f"Ignored {format_names(names, 20)}: {cause}.", remedies, names[:_MAX_LISTED_COLUMNS])


def report_counter_columns(inferred_roles: Mapping[str, InferredRole]) -> Iterator[TableFinding]:
    """Report the features that could be counters or timestamps."""
    if names := list(inferred_roles)[:_MAX_LISTED_COLUMNS]:
        causes = "; ".join(f"{name!r} {reason}" for name, (_, reason) in islice(inferred_roles.items(), 8))
        message = f"{causes}. If such a column is not a measurement, it soon flags every new row."
        yield TableFinding("row_number_column", message, [Remedy("exclude", names[:_MAX_REMEDY_VALUES])], names)


def report_class_codes(
    table: Table, features: Collection[str], requested_names: Collection[str], ranges: ColumnRanges
) -> Iterator[TableFinding]:
    """Report a few columns of small integers from 0 or 1, if most columns are other measurements."""
    minima, maxima, _ = ranges
    has_small_range = (maxima > minima) & (maxima <= _MAX_CLASS_CODES) & (maxima == np.floor(maxima))
    indices = np.flatnonzero(((minima == 0) | (minima == 1)) & has_small_range).tolist()
    if len(indices) > min(len(minima) // 2, _MAX_CLASS_CODES) or len(table.values) < 2 * _MAX_CLASS_CODES:
        return
    all_names = get_column_names(table)
    integer_names = (all_names[index] for index in indices if not np.any(table.values[:_SAMPLE_ROWS, index] % 1 > 0))
    if names := [name for name in integer_names if name in features and name not in requested_names]:
        message = f"{format_names(names)}: a few distinct integers, which can be counts or class codes."
        remedies = [Remedy("label_column", names[0]), Remedy("categorical", names)]
        yield TableFinding("possible_category", message, remedies, names)
