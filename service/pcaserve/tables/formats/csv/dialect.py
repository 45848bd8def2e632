"""Detects the dialect of a CSV file, and splits it into records with Python's parser, which tracks line numbers."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from pcaserve.errors import Invalid, Remedy
from pcaserve.limits import MAX_COLUMNS
from pcaserve.tables.context import CHUNK_BYTES, ReadContext, count_byte
from pcaserve.tables.parsing.header_detection import Record, sample_records
from pcaserve.tables.parsing.number_format import is_number

_DELIMITERS = ("\t", ";", "|", ",", " ")
_SAMPLE_BYTES = 65_536
_MAX_PADDING = 32
_COMMENT_START = re.compile("^# +")


@dataclass(frozen=True, slots=True)
class Dialect:
    """The syntax of a CSV file. A space as `delimiter` means any run of spaces and tabs."""

    delimiter: str
    # Whether spaces may precede an opening quote. Only Python's parser supports that.
    is_padded: bool = False
    comment: bytes | None = None
    # If set, a row of empty cells is returned as a record of this length, and is not skipped.
    empty_row_length: int | None = None

    def iter_records(self, body: bytes, start: int, end: int, line: int, context: ReadContext) -> Iterator[Record]:
        """Yield the records from `start`, which is on `line`, to `end`. Comments and blank lines are skipped."""
        delimiter = self.delimiter.encode()
        # In a table of one column, a blank line is an empty row.
        blank_pattern = {None: rb"[\s%b]*\n" % re.escape(delimiter), 1: rb"(?!)"}.get(
            self.empty_row_length, rb"[\r\n]*\n"
        )
        match_blank_lines = re.compile(blank_pattern).match
        cursor = start
        record_lines: list[str] = []

        def iter_lines() -> Iterator[str]:
            nonlocal cursor
            while cursor < end:
                stop = body.find(b"\n", cursor, end) + 1 or end
                if stop - cursor > MAX_COLUMNS:
                    delimiter_count = count_byte(body, delimiter, cursor, stop)
                    context.check_shape(0, delimiter_count // (_MAX_PADDING if delimiter == b" " else 1))
                text = body[cursor:stop].decode()
                if delimiter == b" ":
                    # A no-break space keeps the `#` of a commented header in the first cell.
                    text = _COMMENT_START.sub("#\xa0", text.replace("\t", " ").strip(" \r\n")) + "\n"
                record_lines.append(text)
                cursor = stop
                yield record_lines[-1]

        reader = csv.reader(iter_lines(), delimiter=self.delimiter, skipinitialspace=self.is_padded)
        while cursor < end:
            if blank_lines := match_blank_lines(body, cursor, min(cursor + CHUNK_BYTES, end)):
                line, cursor = line + body.count(b"\n", cursor, blank_lines.end()), blank_lines.end()
                continue
            if self.comment and body.startswith(self.comment, cursor):
                line, cursor = line + 1, body.find(b"\n", cursor, end) + 1 or end
                continue
            offset = cursor
            record_lines.clear()
            try:
                cells = next(reader) or [""]
                if len(record_lines) > 1:
                    # The lenient parser would let an unmatched quote include the following rows in its cell.
                    next(csv.reader(record_lines, reader.dialect, strict=True))
            except csv.Error:
                cause = "a quote that is not closed" if '"' in record_lines[0] else "a bare CR or an oversized cell"
                raise Invalid("bad_csv", f"The line has {cause}.", line=line) from None
            if any(map(str.strip, cells)):
                context.check_shape(0, len(cells))
                yield Record(line, line + len(record_lines) - 1, cells, offset)
            elif self.empty_row_length and (len(cells) > 1 or self.empty_row_length == 1):
                yield Record(line, line, [""] * self.empty_row_length, offset)
            line += len(record_lines)

    def has_comments(self, body: bytes, start: int, end: int) -> bool:
        """Return whether a line between `start` and `end` starts with the comment prefix."""
        prefix = self.comment
        return prefix is not None and (body.startswith(prefix, start) or body.find(b"\n" + prefix, start, end) >= 0)


def detect_dialect(
    body: bytes, start: int, line: int, delimiter: str | None, context: ReadContext
) -> tuple[Dialect, list[Record]]:
    """Return the dialect that parses the first records best, and those records."""
    sample_bytes = body[start : start + _SAMPLE_BYTES]
    comment = context.options.comment.encode() if context.options.comment else None
    candidates: list[tuple[Dialect, list[Record]]] = []
    errors: list[Invalid] = []
    present_delimiters = [character for character in _DELIMITERS if character.encode() in sample_bytes]
    for character in [delimiter] if delimiter else present_delimiters:
        if character == " " and candidates and _has_separated_numbers(_select_best_candidate(candidates)[1]):
            break
        padded_quote_pattern = rb'(?:\n|%b) +"' % re.escape(character.encode())
        is_padded = character == " " or (b' "' in sample_bytes and bool(re.search(padded_quote_pattern, sample_bytes)))
        dialect = Dialect(character, is_padded, comment)
        try:
            sample = sample_records(dialect.iter_records(body, start, len(body), line, context))
        except Invalid as error:
            errors.append(error)
            continue
        if delimiter or _is_plausible_delimiter(character, sample, context):
            candidates.append((dialect, sample))
    if candidates:
        return _select_best_candidate(candidates)
    if errors:
        raise errors[0]
    # There is one column, or the rows are ragged, in which case the most likely delimiter gives the clearest error.
    default_delimiter = "\x1f" if context.options.decimal == "," else ","
    dialect = Dialect(
        next((character for character in present_delimiters if character in "\t;"), default_delimiter), comment=comment
    )
    return dialect, sample_records(dialect.iter_records(body, start, len(body), line, context))


def _select_best_candidate(candidates: list[tuple[Dialect, list[Record]]]) -> tuple[Dialect, list[Record]]:
    return max(candidates, key=lambda pair: _score_sample(pair[1])) if len(candidates) > 1 else candidates[0]


def _is_plausible_delimiter(delimiter: str, sample: list[Record], context: ReadContext) -> bool:
    split_records = [record for record in sample if len(record.cells) > 1]
    if not split_records:
        return False
    options = context.options
    # `1 234` is one number, and so is `1,5` with a decimal comma.
    if delimiter in " ," and all(is_number(delimiter.join(record.cells)) for record in split_records):
        if delimiter == " " or options.decimal == ",":
            return False
        has_one_name = len(sample[0].cells) == 1 and {len(record.cells) for record in split_records} == {2}
        if has_one_name and options.header is not False and not options.decimal:
            message = "The line could hold two cells, or one number with a decimal comma."
            remedies = [Remedy("decimal", ","), Remedy("decimal", ".")]
            raise Invalid("ambiguous_number", message, remedies=remedies, line=split_records[0].line)
    single_number_count = sum(len(record.cells) == 1 and is_number(record.cells[0]) for record in sample)
    if delimiter == " ":
        number_flags = [is_number(cell) for record in sample[1:] or sample for cell in record.cells]
        return not single_number_count and 2 * sum(number_flags) > len(number_flags)
    return single_number_count <= len(split_records) or delimiter == ","


def _has_separated_numbers(sample: list[Record]) -> bool:
    """Return whether the records have numbers, and no cell of the last few is itself several numbers."""
    cell_tokens = (cell.split() for record in sample[-3:] for cell in record.cells if " " in cell)
    return bool(_score_sample(sample)[0]) and not any(
        len(tokens) > 1 and all(map(is_number, tokens)) and not is_number(" ".join(tokens)) for tokens in cell_tokens
    )


def _score_sample(sample: list[Record]) -> tuple[int, int]:
    """Return the number of characters that parse as numbers in records of the most common length, and their count."""
    length_counts = Counter(len(record.cells) for record in sample if len(record.cells) > 1)
    length = max(length_counts, key=lambda length: (length_counts[length], length))
    records = [record for record in sample if len(record.cells) == length]
    return sum(len(cell) for record in records for cell in record.cells if is_number(cell)), len(records)
