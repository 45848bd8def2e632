"""Finds where the table ends in a CSV file or a sheet: before its footer text and, in a fit, its labelled total."""

import re
from collections.abc import Sequence

from pcaserve.tables.context import ReadContext
from pcaserve.tables.parsing.header_detection import Record, RowProfile, TableLayout
from pcaserve.tables.parsing.number_format import NumberFormat

_TOTAL_LABEL = re.compile(r"(?:grand )?totals?:?|sum:?", re.IGNORECASE)


def count_footer_rows(
    tail: Sequence[Record], layout: TableLayout, column_count: int, number_format: NumberFormat, context: ReadContext
) -> int:
    """Count the last records that are not data. The first record of `tail` and ambiguous records are data."""
    if context.options.footer is not None:
        return min(context.options.footer, len(tail))
    is_scoring = context.expected.is_scoring
    # From the bottom up: the records that are footer candidates, and then the last row of data.
    profiles = [RowProfile(record, number_format) for record in tail[-1:]]
    for distance in range(1, len(tail)):
        if not _is_footer_candidate(profiles[-1], tail, distance, layout, column_count, is_scoring):
            break
        profiles.append(RowProfile(tail[-distance - 1], number_format))
    footer_row_count = 0
    for distance, profile in enumerate(profiles[:-1], 1):
        index, is_separated = profile.first_index, _follows_blank_line(tail, distance)
        is_full_length = len(profile.record.cells) == column_count
        # In a column of sentences, one more sentence does not indicate a footer.
        is_prose = profile.has_prose(index) and not (is_full_length and profiles[-1].has_prose(index))
        # A single word directly above a footer row with a higher `first_index` is part of the footer.
        is_above_footer = footer_row_count == distance - 1 > 0 and not _follows_blank_line(tail, footer_row_count)
        is_heading = is_above_footer and profiles[distance - 2].first_index > index
        if is_scoring and is_full_length:
            # Otherwise it could be a row with an unusual id and only missing values.
            is_footer_row = is_prose and (is_separated or index in layout.feature_indices)
        else:
            is_footer_row = is_prose or is_heading or is_separated or _is_total_row(profile, tail)
        footer_row_count = distance if is_footer_row else footer_row_count
    return footer_row_count


def _is_footer_candidate(
    profile: RowProfile, tail: Sequence[Record], distance: int, layout: TableLayout, column_count: int, is_scoring: bool
) -> bool:
    has_numbers = bool(profile.number_indices & layout.numeric_indices)
    is_ragged = len(profile.record.cells) != column_count
    if is_scoring and has_numbers and not is_ragged:
        return False
    if _is_total_row(profile, tail):
        return True
    if profile.first_index not in profile.text_indices:
        return False
    has_few_cells = 2 * len(profile.cells) <= max(column_count, 2)
    if not has_numbers:
        return has_few_cells or (is_ragged and profile.has_prose(profile.first_index))
    # A row with numbers is data unless it has the form of `Rows:,150`.
    is_misaligned = is_ragged or profile.first_index in layout.numeric_indices
    has_colon = ": " in profile.first_cell + " "
    is_labelled = has_colon or (is_misaligned and has_few_cells and _follows_blank_line(tail, distance))
    return (has_few_cells or is_misaligned) and is_labelled


def _follows_blank_line(tail: Sequence[Record], distance: int) -> bool:
    """Return whether the record at `distance` from the end of `tail`, from 1, follows a blank line."""
    return tail[-distance].line > tail[-distance - 1].last_line + 1


def _is_total_row(profile: RowProfile, tail: Sequence[Record]) -> bool:
    is_labelled = len(tail) >= 3 and bool(_TOTAL_LABEL.fullmatch(profile.first_cell))
    return is_labelled and sum(profile.first_cell in record.cells for record in tail) <= 1
