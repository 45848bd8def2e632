"""Describes a table as a fit would read it, without fitting or storing anything."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np

from pcaserve.errors import Invalid, PcaserveError, Remedy, Unreadable
from pcaserve.memory_budget import reserve_memory
from pcaserve.model.column_roles.assignment import ColumnSelection, Role, assign_roles
from pcaserve.model.column_roles.findings import TableFinding
from pcaserve.model.features.matching import get_column_names
from pcaserve.model.messages import format_count
from pcaserve.model.options import FitOptions
from pcaserve.operations.options import FitRequest
from pcaserve.schemas import Record
from pcaserve.tables import ExpectedColumns, Table, TableDocument
from pcaserve.tables.array_utils import format_numbers
from pcaserve.tables.table import ColumnSummary

PreviewType = Literal["number", "text", "boolean", "datetime", "empty"]

_PREVIEW_ROWS, _MAX_CELL_LENGTH = 20, 200
# The memory of one column's description and cells, as objects and as JSON.
_COLUMN_BYTES = 4_096
_PREVIEW_TYPES: Mapping[str, PreviewType] = frozendict(
    zero_padded="text", text="text", boolean="boolean", datetime="datetime"
)


class PreviewColumn(Record):
    name: str
    type: PreviewType
    role: Role
    """For a column with a `suspect_column` problem, the role that it appears to have."""
    reason: str
    missing_count: int


class PreviewRemedy(Record):
    option: str
    value: str | int | float | bool | list[str] | None
    """A list is added to the option's values, and any other value replaces it. Null is for the user to choose."""


class PreviewProblem(Record):
    code: str
    detail: str
    """The location, the cause and the remedies, as text."""
    message: str
    """The cause alone."""
    hint: str | None = None
    line: int | None = None
    row: int | None = None
    column: str | None = None
    option: str | None = None
    remedies: list[PreviewRemedy]
    """Alternatives, the most likely first."""


class PreviewFinding(Record):
    code: str
    message: str
    columns: list[str] | None
    remedies: list[PreviewRemedy]
    """Alternative options that change the behavior that is reported."""


class TablePreview(Record):
    row_count: int
    """The number of rows of data, without header, footer and summary rows."""
    skipped_lines: list[int]
    """The lines, from 1, of the preamble, extra header rows, the footer and summary rows."""
    columns: list[PreviewColumn]
    rows: list[list[str | None]]
    """The first 20 rows as text, in the order of `columns`."""
    ids: list[str | None] | None = None
    """The ids of `rows`, if the table has an index."""
    lines: list[int] | None = None
    """The lines of `rows`, in formats that have lines."""
    problems: list[PreviewProblem]
    """Every reason for which a fit would reject the table."""
    findings: list[PreviewFinding]


def preview_table(document: TableDocument, request: FitRequest) -> TablePreview:
    """Read `document` and assign its columns their roles. An error that an option can resolve is a problem."""
    try:
        request.to_config()  # rejects incompatible options
        return _describe_table(document.read(request, ExpectedColumns(is_training=True)), request)
    except (Invalid, Unreadable) as error:
        if isinstance(error, Unreadable) and not error.remedies:
            raise
        problems = list(map(_describe_problem, error.errors or [error]))
        return TablePreview(row_count=0, skipped_lines=[], columns=[], rows=[], problems=problems, findings=[])


def _describe_table(table: Table, options: FitOptions) -> TablePreview:
    row_count = len(table.values)
    if table.sparse is not None:
        return TablePreview(row_count=row_count, skipped_lines=[], columns=[], rows=[], problems=[], findings=[])
    all_names = get_column_names(table)
    reserve_memory(_COLUMN_BYTES * len(all_names) + table.values.size)
    selection, roles, problems, findings = assign_roles(table, options, is_complete=True)
    problems = problems if row_count else [Invalid("no_rows", "The table has no rows to fit.")]
    nan_counts = dict(zip(all_names, np.count_nonzero(np.isnan(table.values), axis=0).tolist(), strict=False))
    head_row_count = min(row_count, _PREVIEW_ROWS)
    indices = {name: index for index, name in enumerate(nan_counts)}
    columns, cells = [], []
    for name in table.column_order or all_names:
        summary = table.summaries.get(name, ColumnSummary("text", row_count))
        missing_count = max(nan_counts.get(name, row_count - summary.number_count) - summary.text_count, 0)
        column_type = _PREVIEW_TYPES.get(table.get_type(name), "number") if missing_count < row_count else "empty"
        role, reason = roles.get(name, ("feature", "The column is numeric."))
        columns.append(
            PreviewColumn(name=name, type=column_type, role=role, reason=reason, missing_count=missing_count)
        )
        if table.read_head:
            first_cells = table.read_head(name, _PREVIEW_ROWS)[:head_row_count]
        else:
            first_cells = format_numbers(table.values[:head_row_count, indices[name]])
        cells.append([cell and cell[:_MAX_CELL_LENGTH] for cell in first_cells])
    problems += _find_missing_value_errors(columns, selection, options)
    return TablePreview(
        row_count=row_count,
        skipped_lines=sorted([*table.skipped_lines, *table.summary_lines]),
        columns=columns,
        rows=list(map(list, zip(*cells, strict=True))),
        ids=None if table.ids is None else list(table.ids[:head_row_count]),
        lines=list(map(table.get_line, range(head_row_count))) if table.get_line else None,
        problems=list(map(_describe_problem, problems)),
        findings=list(map(_describe_finding, findings)),
    )


def _describe_finding(finding: TableFinding) -> PreviewFinding:
    remedies = [PreviewRemedy(option=option, value=value) for option, value in finding.remedies]
    return PreviewFinding(code=finding.code, message=finding.message, columns=finding.columns, remedies=remedies)


def _find_missing_value_errors(
    columns: list[PreviewColumn], selection: ColumnSelection, options: FitOptions
) -> Iterator[Invalid]:
    """Yield the errors for non-feature and encoded columns, which a fit raises only after column selection."""
    required_names = {selection.weight_column, selection.time_column}
    encoded_names = {*selection.categorical, *selection.boolean} if options.missing_policy == "error" else set()
    for column in columns:
        if column.missing_count and (column.name in required_names or column.name in encoded_names):
            message = f"Column {column.name!r} has {format_count(column.missing_count, 'missing value')}."
            remedies = [Remedy("missing", "drop"), Remedy("missing", "impute")] if column.name in encoded_names else []
            yield Invalid("missing_value", message, remedies=remedies, column=column.name)


def _describe_problem(error: PcaserveError) -> PreviewProblem:
    members: dict[str, Any] = {"remedies": []} | error.to_dict()
    return PreviewProblem(**{name: value for name, value in members.items() if name in PreviewProblem.model_fields})
