"""Command output: results go to standard output, and status messages to standard error."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from typer import secho
lazy from rich.cells import cell_len

from pcaserve.errors import Invalid
lazy from pcaserve_client.file_io import write_file

type ColumnSource = str | Callable[[Any], object]

# Names come from users' files, and must not be able to control the terminal.
_CONTROL_CHARACTERS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Percentage(float):
    """A fraction that a table formats as a percentage."""


def escape_control_characters(text: str) -> str:
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def print_status(message: str) -> None:
    print(escape_control_characters(message), file=sys.stderr)


def print_line(line: str = "") -> None:
    print(escape_control_characters(line))


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def print_result(document: object, summary: str, as_json: bool) -> None:
    """Print `document` if `as_json` is true, and otherwise its one-line `summary`."""
    if as_json:
        print_json(document)
    else:
        print_line(summary)


def print_items(
    items: Sequence[Mapping[str, Any]], columns: Mapping[str, ColumnSource], as_json: bool, empty_message: str = ""
) -> None:
    """Print documents as JSON or as a table. `columns` maps each heading to a field name or a function of the item."""
    if as_json:
        print_json(items)
    else:
        rows = ([_get_cell(item, source) for source in columns.values()] for item in items)
        print_table(list(columns), rows, empty_message)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], empty_message: str = "") -> None:
    """Print a table with right-aligned numbers. No cell is wrapped or truncated, so that names can be copied."""
    columns = list(zip(headings, *rows, strict=True))
    if len(columns[0]) == 1:
        print_status(empty_message)
        return
    heading_line, *lines = map("  ".join, zip(*map(_align_column, columns), strict=True))
    secho(heading_line, bold=True)
    print("\n".join(lines))


def write_output(content: bytes, output_file: str, version: str) -> None:
    """Write a result of `version` to the file `output_file`, or to standard output if it is `-`."""
    if output_file == "-":
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
    else:
        write_file(output_file, content)
        print_status(f"Wrote {output_file}, from {version}.")


def build_output_name(version: str, suffix: str) -> str:
    """Return the default file name for a result of `version`. Raise `Invalid` if that file exists."""
    name = version.replace("@", "-") + suffix
    if Path(name).exists():
        raise Invalid("invalid_option", f"{name} already exists.", hint=f"To replace it, pass --out {name}")
    return name


def _get_cell(item: Mapping[str, Any], source: ColumnSource) -> object:
    if callable(source):
        return source(item)
    if item[source] and (source == "at" or source.endswith(("_at", "timestamp"))):
        return datetime.fromisoformat(item[source]).astimezone().strftime("%Y-%m-%d %H:%M:%S")
    return item[source]


def _align_column(values: Sequence[object]) -> list[str]:
    """Format `values` and pad them to one terminal width: on the left if any is a number, else on the right."""
    cells = list(map(_format_cell, values))
    widths = list(map(cell_len, cells))
    max_width, is_numeric = max(widths), any(type(value) in (int, float, Percentage) for value in values)
    pad_cell = str.rjust if is_numeric else str.ljust
    return [pad_cell(cell, len(cell) + max_width - width) for cell, width in zip(cells, widths, strict=True)]


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.1%}" if isinstance(value, Percentage) else f"{value:.5g}"
    if isinstance(value, list):
        return ", ".join(map(_format_cell, value))
    return "" if value is None else escape_control_characters(str(value)).replace("\n", "\\n")
