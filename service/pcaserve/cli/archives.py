"""Commands that export and import versions as files."""

import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from typing import Annotated, Any

from typer import Argument, Option

from pcaserve.cli.formatting import print_version
from pcaserve.cli.options import JsonFlag, ModelName, ModelReference, OutputFile, PromotionOptions, ServerOptions
from pcaserve.cli.output import build_output_name, print_status, write_output
lazy from pcaserve_client.archives import infer_export_format

ArchiveFile = Annotated[str, Argument(metavar="FILE", description="A .npz file, or - for standard input.")]


@dataclass
class SqlOptions:
    dialect: Annotated[
        str | None, Option(description="For sql: postgresql (the default), sqlite, duckdb, bigquery or snowflake.")
    ] = None
    table: Annotated[str | None, Option(description="For sql: the table to select from. Default: NAME.")] = None
    passthrough: Annotated[list[str] | None, Option(description="For sql: a column to copy. Repeatable.")] = None


def export_version(
    model: ModelReference,
    *,
    output_file: OutputFile = None,
    format: Annotated[
        str | None, Option(description="npz, onnx or sql. Default: the extension of --out, or npz.")
    ] = None,
    sql_options: SqlOptions,
    server: ServerOptions,
) -> None:
    """Save a version as a .npz archive, an ONNX model or a SQL query."""
    format = format or infer_export_format(output_file)
    _save_file(
        partial(server.client.export_version, format=format, **asdict(sql_options)),
        server,
        model,
        output_file,
        f".{format}",
    )


def download_version(model: ModelReference, *, output_file: OutputFile = None, server: ServerOptions) -> None:
    """Save a version's scoring parameters, for LocalModel in Python."""
    _save_file(server.client.download_version, server, model, output_file, "-scoring.npz")


def import_version(
    name: ModelName, file: ArchiveFile, *, as_json: JsonFlag = False, promotion: PromotionOptions, server: ServerOptions
) -> None:
    """Store an exported file as a new version."""
    print_version(server.client.import_version(name, _read_input(file), **asdict(promotion)), as_json)


def import_parameters(
    name: ModelName,
    file: ArchiveFile,
    *,
    whiten: Annotated[bool, Option("--whiten", description="Scale every score to unit variance.")] = False,
    alpha: Annotated[float, Option(description="The false-alarm rate.")] = 0.01,
    description: Annotated[str | None, Option(description="Free text, stored with the version.")] = None,
    tags: Annotated[list[str] | None, Option(description="A tag to store with the version. Repeatable.")] = None,
    as_json: JsonFlag = False,
    promotion: PromotionOptions,
    server: ServerOptions,
) -> None:
    """Store an externally fitted PCA as a new version.

    FILE has the arrays mean, scale, components, explained_variance, rows and optionally features.
    """
    options: dict[str, Any] = {"whiten": whiten, "alpha": alpha, "description": description, "tags": tags}
    print_version(server.client.import_parameters(name, _read_input(file), **options, **asdict(promotion)), as_json)


def _read_input(file: str) -> bytes | str:
    return sys.stdin.buffer.read() if file == "-" else file


def _save_file(
    fetch_file: Callable[..., bytes], server: ServerOptions, model: str, output_file: str | None, suffix: str
) -> None:
    version = server.resolve_version(model)
    if output_file == "-":
        write_output(fetch_file(version), output_file, version)
    else:  # the client chooses the file's mode, according to whether it contains training rows
        fetch_file(version, output_file := output_file or build_output_name(version, suffix))
        print_status(f"Wrote {output_file}, from {version}.")


COMMANDS = {
    "export": export_version,
    "import": import_version,
    "import-parameters": import_parameters,
    "download": download_version,
}
