"""Finds where the table starts in a CSV file or a sheet: the preamble, the header and any extra header rows."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile
from statistics import median_high
from typing import Any, NamedTuple

from pcaserve.errors import Invalid, Remedy
from pcaserve.tables.array_utils import format_cell
from pcaserve.tables.context import ReadContext
from pcaserve.tables.parsing.number_format import NumberFormat, are_unformatted_numbers, is_number, parse_number

COMMENT_PREFIX = re.compile(r"[#!%*@]|//")

_SAMPLE_RECORDS, _SAMPLE_CELLS, _SAMPLE_WIDE_RECORDS = 200, 1_000, 12
_MAX_EXTRA_HEADER_ROWS, _MAX_COMMENT_CELLS = 6, 20_000
_DIGIT = re.compile(r"\d")
_PROSE = re.compile(r"(?:[#!*]|```).*|.*:(?:\s.*)?|(?:\S+\s+){3}.*", re.DOTALL)
_UNIT = re.compile(
    r"[\[(].+[\])]|%|°.?|(?i:deg ?.?)|ppm|rpm|(?:1|[kmcµnMG]?(?:[mgslLVAWJNK]|Pa|Hz|mol|bar))[23²³]?(?:/\S+)?"
)
# A name has a letter and is neither a censored value, such as `<LOD`, nor an abbreviated marker, such as `n.d.`.
_NAME = re.compile(r"(?![<>]|(?i:n\W?[ad]\W?|missing)\Z).*[^\W\d_]", re.DOTALL)


class Record(NamedTuple):
    """A row of the file. `line` and `last_line` differ if a cell contains a line break."""

    line: int
    last_line: int
    cells: list[Any]
    offset: int = 0


class RowProfile:
    """The non-blank cells of a record by column index, and the indices of its numeric and text cells."""

    def __init__(self, record: Record, number_format: NumberFormat) -> None:
        self.record = record
        if are_unformatted_numbers(record.cells):
            self.cells: dict[int, str] = dict(enumerate(record.cells))
            self.number_indices = set(self.cells)
        else:
            self.cells = {index: text for index, cell in enumerate(record.cells) if (text := _strip_cell(cell))}
            self.number_indices = {index for index in self.cells if is_number(record.cells[index])}
        other_indices = self.cells.keys() - self.number_indices
        self.text_indices = {index for index in other_indices if self.cells[index] not in number_format.missing_markers}
        self.first_index = min(self.cells)
        self.first_cell = self.cells[self.first_index]

    def has_prose(self, index: int) -> bool:
        """Return whether the cell at `index` is a sentence, a `key: value` pair or a comment."""
        return index in self.text_indices and bool(_PROSE.fullmatch(self.cells[index]))

    def parse_numbers(self) -> dict[int, float]:
        """Return the approximate values of the numbers, whatever their decimal separator."""
        numbers = ((index, parse_number(self.cells[index])) for index in sorted(self.number_indices))
        return {index: number.get_any_value() for index, number in numbers if number}


@dataclass(frozen=True, slots=True)
class TableLayout:
    """The start of a table."""

    names: list[str] | None
    # The first row of data, if there is one.
    first_row: Record | None
    # The last line of the preamble and the header rows, or 0 if there are none.
    last_header_line: int
    skipped_lines: tuple[int, ...]
    numeric_indices: frozenset[int]
    # The numeric columns, without those that are known not to be features of the model.
    feature_indices: frozenset[int]


def sample_records(records: Iterable[Record]) -> list[Record]:
    """Return enough of the first records to detect the layout."""
    sample: list[Record] = []
    cell_count = wide_record_count = comment_count = 0
    for record in records:
        sample.append(record)
        value_count = len(record.cells) - record.cells.count("") - record.cells.count(None)
        cell_count += value_count
        # Leading comment lines do not count towards the sample size, up to `_MAX_COMMENT_CELLS` cells.
        can_be_comment = comment_count == len(sample) - 1 and cell_count < _MAX_COMMENT_CELLS
        is_comment = can_be_comment and bool(COMMENT_PREFIX.match(str(record.cells[0])))
        comment_count += is_comment
        wide_record_count += value_count > 2 and not is_comment
        min_wide_record_count = _SAMPLE_WIDE_RECORDS if value_count < 500 else 5
        is_large = cell_count >= _SAMPLE_CELLS and wide_record_count >= min_wide_record_count
        if len(sample) - comment_count >= _SAMPLE_RECORDS or is_large:
            break
    return sample


def detect_layout(
    sample: Sequence[Record], number_format: NumberFormat, context: ReadContext, is_header_optional: bool = False
) -> TableLayout:
    """Detect the layout from the first records. If the `header` option is a line number, `sample` starts there.

    With `is_header_optional`, a first row of numbers is data unless there is evidence that it holds names.
    """
    header = context.options.header
    if type(header) is int and (not sample or sample[0].line != header):
        raise Invalid("bad_header", "The line is empty, so it cannot be the header.", line=header, option="header")
    if not sample:
        raise Invalid("empty_table", "The file has no cells.")
    profiles = [RowProfile(record, number_format) for record in sample]
    start = 0 if type(header) is int else _count_preamble_records(profiles, header is False)
    first_row, rows = profiles[start], profiles[start + 1 :]
    numeric_indices = _find_numeric_indices(profiles[start:] if header is False else rows)
    features = {feature.strip().lower() for feature in context.expected.features}
    if header is None:
        header = _detect_header(first_row, rows, numeric_indices, features, is_header_optional)
    skipped_lines = tuple(record.line for record in sample[:start])
    if header is False:
        last_line = sample[start - 1].last_line if start else 0
        return TableLayout(None, first_row.record, last_line, skipped_lines, numeric_indices, numeric_indices)
    names = [first_row.cells.get(index, "") for index in range(len(first_row.record.cells))]
    names[0] = re.sub(r"^#\s", "", names[0])  # numpy.savetxt writes its header as a comment
    named_indices = {index for index, name in enumerate(names) if name.lower() in features}
    feature_indices = numeric_indices & named_indices or numeric_indices
    extra_rows: list[RowProfile] = []
    # The last row is always data.
    while not context.options.transpose and len(rows) > 1 and len(extra_rows) < _MAX_EXTRA_HEADER_ROWS:
        if not _is_extra_header_row(rows, bool(extra_rows), feature_indices, context.expected.is_scoring):
            break
        extra_rows.append(rows.pop(0))
    names, last_line = _qualify_repeated_names(names, extra_rows), (extra_rows or [first_row])[-1].record.last_line
    skipped_lines += tuple(row.record.line for row in extra_rows)
    first_record = rows[0].record if rows else None
    return TableLayout(names, first_record, last_line, skipped_lines, numeric_indices, feature_indices)


def _strip_cell(cell: Any) -> str:
    return (cell if type(cell) is str else format_cell(cell) or "").strip()


def _find_numeric_indices(profiles: Sequence[RowProfile]) -> frozenset[int]:
    rows = [profile for profile in profiles if profile.number_indices]
    number_counts = Counter(*row.number_indices for row in rows)
    text_counts = Counter(*row.text_indices for row in rows)
    return frozenset(index for index, number_count in number_counts.items() if number_count >= text_counts[index])


def _count_preamble_records(profiles: Sequence[RowProfile], is_headerless: bool) -> int:
    """Return the index of the header, or of the first row if there is no header."""
    comment_count = len(list(takewhile(lambda profile: COMMENT_PREFIX.match(profile.first_cell), profiles)))
    if 1 < comment_count < len(profiles) and not is_headerless and not profiles[comment_count].number_indices:
        return comment_count + _count_preamble_records(profiles[comment_count:], is_headerless)
    rows = [row for row in profiles if row.number_indices] or [max(profiles, key=lambda row: len(row.cells))]
    median_value_count = median_high(len(row.cells) for row in rows)
    median_length = median_high(len(row.record.cells) for row in rows)
    numeric_indices = _find_numeric_indices(profiles)

    def is_title_row(profile: RowProfile) -> bool:
        is_full_length = len(profile.record.cells) == len(profiles[-1].record.cells)
        if is_headerless and is_full_length and not profile.has_prose(profile.first_index):
            return False
        has_empty_corner = 0 not in profile.cells and len(profile.cells) == median_value_count - 1
        has_data = bool(profile.number_indices & numeric_indices)
        return 2 * len(profile.cells) <= median_value_count and not has_empty_corner and not has_data

    start = next((index for index, profile in enumerate(profiles) if not is_title_row(profile)), 0)
    if is_headerless:
        return start
    if len(profiles) >= start + 4 and _starts_with_metadata_table(profiles[start : start + 4], median_length):
        return start + 2
    # A candidate for the header belongs to the preamble if a better candidate follows it.
    for index, row in enumerate(profiles[start + 1 :], start + 1):
        candidate = profiles[start]
        has_data = bool(candidate.number_indices & numeric_indices)
        is_too_long = max(candidate.cells) >= median_length == len(row.record.cells)
        if has_data and 2 * len(candidate.cells) > median_value_count + 1 and not is_too_long:
            break
        if row.number_indices and 2 * len(row.cells) > median_value_count + 1:
            break
        if row.number_indices or not row.text_indices & numeric_indices or is_title_row(row):
            continue
        has_more_names = len(row.cells.keys() - {0}) > len(candidate.cells.keys() - {0})
        is_separated = row.record.line > profiles[index - 1].record.last_line + 1 and not has_data
        if not (has_more_names or is_too_long or is_separated or candidate.first_cell.startswith("#")):
            break
        start = index
    return start


def _starts_with_metadata_table(profiles: Sequence[RowProfile], row_length: int) -> bool:
    """Return whether the first two of four `profiles` are a separate table, such as the coordinates of a station."""
    metadata_names, metadata, header, first_row = profiles
    is_separate = header.record.line > metadata.record.last_line + 1 or len(metadata.record.cells) != row_length
    has_numbers = [bool(row.number_indices) for row in (metadata_names, metadata, first_row)] == [False, True, True]
    is_header = first_row.number_indices <= header.text_indices and len(header.record.cells) == row_length
    return is_separate and has_numbers and is_header and header.cells != metadata_names.cells


def _detect_header(
    first_row: RowProfile,
    rows: Sequence[RowProfile],
    numeric_indices: frozenset[int],
    features: set[str],
    is_optional: bool,
) -> bool:
    """Return whether `first_row` holds names. Raise `Invalid` (`ambiguous_header`) if there is no evidence."""
    cells, number_indices, text_indices = first_row.cells, first_row.number_indices, first_row.text_indices
    name_count = len(text_indices & numeric_indices)
    if number_indices:
        has_text_names = name_count >= max(len(number_indices), 2)
    else:
        has_text_names = bool(name_count or (text_indices and not numeric_indices))
    has_feature_names = features and features <= {cell.lower() for cell in cells.values()}
    if has_text_names or has_feature_names or _has_numeric_names(first_row, rows, bool(name_count)):
        return True
    has_repeated_text = any(row.cells.get(index) == cells[index] for index in text_indices for row in rows)
    if numeric_indices and numeric_indices <= number_indices and (is_optional or has_repeated_text):
        return False
    message, remedies = "The line could hold column names or data.", [Remedy("header", False), Remedy("header", True)]
    raise Invalid("ambiguous_header", message, remedies=remedies, line=first_row.record.line)


def _has_numeric_names(profile: RowProfile, rows: Sequence[RowProfile], has_label: bool) -> bool:
    """Return whether the numbers of `profile` are names, such as years: ordered, and unlike those of `rows`."""
    names = profile.parse_numbers()
    has_empty_corner = 0 not in profile.cells and all(0 in row.cells for row in rows)
    steps = _compute_steps(names.values())
    if len(names) < 3 or not (min(steps) > 0 or max(steps) < 0):
        return False
    row_values = [values for row in rows if (values := row.parse_numbers())]
    cells = [value for values in row_values for index, value in values.items() if index in names]
    if not cells:
        return False
    distance = max(min(names.values()) - max(cells), min(cells) - max(names.values()))
    if len(row_values) >= 4 and (has_label or has_empty_corner) and distance > 2 * (max(cells) - min(cells)):
        return True
    if len(names) < (3 if has_label or has_empty_corner else 6) or not _has_even_spacing(names.values()):
        return False
    are_integers = all(map(float.is_integer, names.values())) and 2 * sum(map(float.is_integer, cells)) < len(cells)
    differs_from_data = has_empty_corner or distance > 0 or are_integers
    return differs_from_data and not any(_has_even_spacing(values.values()) for values in row_values)


def _is_extra_header_row(
    rows: Sequence[RowProfile], follows_extra_row: bool, numeric_indices: frozenset[int], is_scoring: bool
) -> bool:
    """Return whether the first of `rows` holds units or further names.

    Scoring needs more evidence than a fit, because it must not drop a row of invalid or anomalous values.
    """
    row, *later_rows = rows
    data_rows = [later_row for later_row in later_rows if later_row.number_indices & numeric_indices]
    if not data_rows:
        return False
    # An id such as `Ticker` or `wavelength`, or an empty one, above ids such as dates or `leaf1`.
    has_label = any(
        not _DIGIT.search(row.cells.get(index, ""))
        and all(_DIGIT.search(later_row.cells.get(index, "")) for later_row in data_rows)
        for index in data_rows[0].cells.keys() - numeric_indices
    )
    texts = [row.cells[index] for index in row.text_indices & numeric_indices]
    # A dash and 1 are the units of a dimensionless quantity.
    units = [text for text in texts if _UNIT.fullmatch(text) or (text == "-" and not is_scoring)]
    names = [text for text in texts if _NAME.match(text) or text in units]
    number_count = sum(not units or row.cells[index] != "1" for index in row.number_indices & numeric_indices)
    if not names and number_count:
        return not is_scoring and (
            _has_numeric_names(row, data_rows, has_label or len(data_rows) >= 10)
            or (has_label and _has_outlying_order_pattern(row, data_rows))
        )
    if not names:
        return follows_extra_row and has_label and not texts  # pandas writes the name of the index on its own row
    is_marker = any(
        later_row.cells[index] in texts for later_row in data_rows for index in later_row.text_indices & numeric_indices
    )
    is_header_block = follows_extra_row or (has_label and later_rows[0] is not data_rows[0])
    has_names = len(names) > 1 and (not is_scoring or len(set(names)) > 1 or is_header_block)
    return not is_marker and len(names) > number_count and bool(units or has_names)


def _has_outlying_order_pattern(profile: RowProfile, rows: Sequence[RowProfile]) -> bool:
    """Return whether `profile` has four or more ordered numbers or distinct integers, and few of `rows` do."""

    def classify_row(row: RowProfile) -> tuple[bool, bool]:
        values = list(row.parse_numbers().values())
        are_distinct = len(set(values)) == len(values) >= 4
        is_ordered = sorted(values) in (values, values[::-1])
        return are_distinct and is_ordered, are_distinct and all(map(float.is_integer, values))

    patterns = zip(classify_row(profile), *map(classify_row, rows), strict=True)
    return any(has_pattern and 4 * sum(row_flags) < len(row_flags) for has_pattern, *row_flags in patterns)


def _qualify_repeated_names(names: list[str], extra_rows: Sequence[RowProfile]) -> list[str]:
    """Append the second header row to the names, if that makes repeated names unique."""
    if extra_rows and len(set(filter(None, names))) < len(list(filter(None, names))):
        suffixes = extra_rows[0].cells
        qualified_names = [name and f"{name} {suffixes.get(index, '')}".strip() for index, name in enumerate(names)]
        if len(set(qualified_names)) > len(set(names)):
            return qualified_names
    return names


def _compute_steps(values: Iterable[float]) -> list[float]:
    return [next_value - value for value, next_value in pairwise(values)]


def _has_even_spacing(values: Iterable[float]) -> bool:
    steps = _compute_steps(values)
    return bool(steps) and all(steps[0] and 0.8 < step / steps[0] < 1.25 for step in steps)
