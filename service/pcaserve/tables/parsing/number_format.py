"""Parses formatted numbers: decimal commas, digit grouping, percentages and currency amounts."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Literal, NamedTuple, Self

from pcaserve.tables.options import ReadOptions

MISSING_MARKERS = frozenset({"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "null", "NULL", "None"})

_SIGN = "[-+−–]"
_CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽₺₪¢]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|kr\.?|zł|Kč)"
_GROUP_SEPARATORS = "' ’\u00a0\u202f\u2009"
# Polars also runs these patterns, so they use only the syntax that both regex engines support.
NUMBER_PATTERN = (
    rf"'?(?P<prefix>[(\s]*{_SIGN}?\s*(?P<currency>{_CURRENCY})?[(\s]*{_SIGN}?)"
    rf"(?P<digits>[.,]?[0-9](?:[0-9.,{_GROUP_SEPARATORS}]*[0-9])?[.,]?)(?P<exponent>[eE][-+]?[0-9]{{1,4}})?"
    rf"\s*(?P<unit>%|{_CURRENCY})?(?P<suffix>[-)])?"
)
ERROR_VALUE_PATTERN = r"#(?:[A-Z/0]+[!?]|#+)|[-+]?(?i:inf|infinity)"
LIST_PATTERN = r"\[\s*[-+.0-9]"
FULL_WIDTH_DIGIT_PATTERN = "[０-９]"
ZERO_PADDED_PATTERN = "0[0-9]+"
_FULL_WIDTH_TO_ASCII = str.maketrans("０１２３４５６７８９．，＋－％", "0123456789.,+-%")
_MAX_NUMBER_LENGTH, _DECIMAL_SAMPLE_SIZE = 64, 31

# A spreadsheet error or an infinity is not a valid number, but indicates a numeric column.
match_error_value = re.compile(ERROR_VALUE_PATTERN).fullmatch
match_list = re.compile(LIST_PATTERN).match
match_zero_padded = re.compile(ZERO_PADDED_PATTERN).fullmatch
_match_number = re.compile(NUMBER_PATTERN).fullmatch
_match_unformatted_row = re.compile(r"(?:-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?(?:[eE][-+]?[0-9]++)?\0)++").fullmatch
_UNFORMATTED_MATCHERS = {
    decimal: re.compile(rf"(?!{ZERO_PADDED_PATTERN}\Z)[-+]?[0-9]+(?:{fraction})?(?:[eE][-+]?[0-9]+)?").fullmatch
    for decimal, fraction in ((".", r"\.[0-9]+"), (",", ",[0-9]+"), (None, ""))
}
# Groups have three digits, or two in the Indian numbering system.
_DIGIT_MATCHERS = {
    decimal: re.compile(
        rf"(?P<integer>[0-9]*|[1-9][0-9]{{0,2}}(?P<separator>[{group_separator}{_GROUP_SEPARATORS}])"
        rf"(?:(?:[0-9]{{3}}(?P=separator))*|(?:[0-9]{{2}},)*)[0-9]{{3}})(?:[{decimal}](?P<fraction>[0-9]*))?"
    ).fullmatch
    for decimal, group_separator in (".,", ",.")
}


class ParsedNumber(NamedTuple):
    """The value of a cell for each decimal separator, or None where that separator makes it invalid."""

    dot_value: float | None
    comma_value: float | None
    unit: str = ""

    @property
    def is_ambiguous(self) -> bool:
        return self.dot_value is not None and self.comma_value is not None and self.dot_value != self.comma_value

    def get_any_value(self) -> float:
        """Return the value with a decimal point, or else that with a decimal comma."""
        return (self.comma_value or 0.0) if self.dot_value is None else self.dot_value


def parse_number(text: str) -> ParsedNumber | None:
    """Parse a stripped cell. Return None if it is not a number with either decimal separator."""
    if len(text) > _MAX_NUMBER_LENGTH:
        return None
    match = _match_number(text if text.isascii() else text.translate(_FULL_WIDTH_TO_ASCII))
    if not match:
        return None
    prefix, suffix = match["prefix"], match["suffix"] or ""
    minus_count = len(re.findall("[-−–]", prefix + suffix)) + (suffix == ")")
    if minus_count > 1 or prefix.count("(") != (suffix == ")"):
        return None
    # A percentage shifts the exponent, since dividing by 100 would round a second time.
    exponent = int((match["exponent"] or "e0")[1:]) - 2 * (match["unit"] == "%")
    dot_value, comma_value = (_parse_digits("-" * minus_count, match["digits"], decimal, exponent) for decimal in ".,")
    if dot_value is None and comma_value is None:
        return None
    return ParsedNumber(dot_value, comma_value, match["unit"] or match["currency"] or "")


def are_unformatted_numbers(cells: Sequence[Any]) -> bool:
    """Return whether all cells are text of the form `-12.5`. One match is several times faster than one per cell."""
    are_strings = {str}.issuperset(map(type, cells))
    return are_strings and bool(_match_unformatted_row("\0".join(cells) + "\0")) and "\0" not in "".join(cells)


def is_number(cell: Any) -> bool:
    """Return whether `cell` indicates a numeric column: a number in any format, an error value or a list."""
    if not isinstance(cell, str):
        return type(cell) in (int, float)
    text = cell.strip()
    return bool(_UNFORMATTED_MATCHERS["."](text) or parse_number(text) or match_error_value(text) or match_list(text))


@dataclass(frozen=True, slots=True)
class NumberFormat:
    """The number format of one file. While `decimal` is None, only integers can be parsed."""

    missing_markers: frozenset[str] = MISSING_MARKERS
    decimal: str | None = None
    decimal_source: Literal["option", "inferred", "default"] = "default"
    # Files delimited by semicolons come from locales in which `1.234` can mean 1234.
    defaults_to_dot: bool = True

    @classmethod
    def from_options(cls, options: ReadOptions, delimiter: str | None = None) -> Self:
        markers = MISSING_MARKERS.union(map(str.strip, options.na_values)) if options.na_values else MISSING_MARKERS
        return cls(markers, options.decimal, "option" if options.decimal else "default", delimiter != ";")

    def infer_decimal(self, cells: Iterable[Any]) -> Self:
        """Return the format with `decimal` set, if any of `cells` is valid with only one separator."""
        if self.decimal:
            return self
        candidates = (cell for cell in cells if type(cell) is str and ("." in cell or "," in cell))
        numbers = filter(None, (parse_number(cell.strip()) for cell in candidates))
        separators = ("." if number.comma_value is None else "," for number in numbers if None in number)
        observed_separators = list(islice(separators, _DECIMAL_SAMPLE_SIZE))
        decimal = max(".,", key=observed_separators.count)
        return replace(self, decimal=decimal, decimal_source="inferred") if observed_separators else self

    def with_default_decimal(self) -> Self:
        """Return the format with the dot as `decimal`, if that is unset and the dot is the file's default."""
        return replace(self, decimal=".") if not self.decimal and self.defaults_to_dot else self

    def parse_unformatted_cell(self, text: str) -> float | str | None:
        """Convert an unformatted number to a float and a missing value to None. Return other cells unchanged."""
        if text in self.missing_markers:
            return None
        return float(text.replace(",", ".")) if _UNFORMATTED_MATCHERS[self.decimal](text) else text


def _parse_digits(sign: str, digits: str, decimal: str, exponent: int) -> float | None:
    match = _DIGIT_MATCHERS[decimal](digits)
    if not match:
        return None
    integer_digits = match["integer"].replace(match["separator"], "") if match["separator"] else match["integer"]
    return float(f"{sign}0{integer_digits}.{match['fraction'] or 0}e{exponent}")
