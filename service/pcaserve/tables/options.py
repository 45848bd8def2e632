"""The options that control how a table is read."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictInt, field_validator

MAX_FOOTER_ROWS = 40

_BOOLEANS = frozendict({"true": True, "false": False})


class ReadOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    header: StrictBool | Annotated[StrictInt, Field(ge=1)] | None = None
    """CSV and Excel: `true` if the table starts with column names, `false` if it has none, or the line that holds
    them, from 1. By default it is detected."""
    delimiter: str | None = None
    """CSV: the character between cells, or `tab`. By default it is detected."""
    decimal: Literal[".", ","] | None = None
    """The decimal separator of numbers written as text. Required only if the file is ambiguous, as `1,234` is."""
    sheet: str | None = None
    """Excel: the name of the sheet. Required if several sheets contain numbers."""
    na_values: list[str] = []
    """Missing-value markers, such as `-999`, in addition to empty cells, `NA`, `N/A`, `#N/A`, `NaN` and `null`."""
    comment: Annotated[str, Field(pattern=r"^\S[^\r\n]{0,15}$")] | None = None
    """CSV and Excel: lines that start with this prefix are skipped."""
    footer: Annotated[int, Field(ge=0, lt=MAX_FOOTER_ROWS)] | None = None
    """CSV and Excel: the number of rows at the end that are not data. By default footer text and, in a fit, summary
    rows are detected. `0` keeps every row, in any format."""
    transpose: bool = False
    """Samples are columns: the first column holds the feature names, and the header holds the row ids."""
    charset: str | None = None
    """CSV and JSON Lines: the character set, such as `gb18030`. By default that of `Content-Type`, or else UTF-8."""

    @field_validator("header", mode="before")
    @classmethod
    def _parse_header(cls, value: Any) -> Any:
        if isinstance(value, str):
            value = int(value) if value.isdecimal() and len(value) < 10 else _BOOLEANS.get(value.lower(), value)
        if value is None or isinstance(value, bool) or (isinstance(value, int) and value >= 1):
            return value
        raise ValueError("must be true, false or a line number from 1")

    @field_validator("delimiter")
    @classmethod
    def _parse_delimiter(cls, value: str | None) -> str | None:
        if value in ("tab", "\\t"):
            return "\t"
        if value is not None and (len(value) != 1 or not value.isascii() or value in '"\r\n\0'):
            raise ValueError("must be one ASCII character other than a quote or a line break, or `tab`")
        return value

    @field_validator("na_values", mode="before")
    @classmethod
    def _convert_markers_to_text(cls, value: Any) -> Any:
        values = value if isinstance(value, list | tuple) else [value]
        return [str(item) if type(item) in (int, float) else item for item in values]
