"""The command that shows how a fit would parse a table."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument

from pcaserve.cli.fitting import ColumnOptions
from pcaserve.cli.options import JsonFlag, ReadOptions, ServerOptions
from pcaserve.cli.output import print_items, print_json, print_line
from pcaserve.errors import Invalid, combine_errors


def preview_table(
    file: Annotated[str, Argument(description="A table file, or - for standard input.")],
    *,
    as_json: JsonFlag = False,
    column_options: ColumnOptions,
    read_options: ReadOptions,
    server: ServerOptions,
) -> None:
    """Show the role of each column of a table, and fail with every problem that would prevent a fit."""
    with read_options.open_upload(file, "reading") as upload:
        preview = server.client.preview(upload, **asdict(column_options), **read_options.to_query())
    if as_json:
        print_json(preview)
    elif preview["columns"]:
        headings = {"COLUMN": "name", "TYPE": "type", "ROLE": "role", "MISSING": "missing_count", "REASON": "reason"}
        print_items(preview["columns"], headings, as_json)
        print_line(f"{preview['row_count']:,} rows")
        for finding in preview["findings"]:
            print_line(finding["message"])
    if preview["problems"]:
        raise combine_errors([Invalid.from_dict(problem) for problem in preview["problems"]])


COMMANDS = {"preview": preview_table}
