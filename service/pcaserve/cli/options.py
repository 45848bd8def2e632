"""Arguments and options that several commands share. A group of options is a dataclass."""

import inspect
import sys
from collections.abc import Callable, Generator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, is_dataclass, replace
from functools import cache, cached_property, wraps
from typing import Annotated, Any

from typer import Argument, Option
from typer.models import ArgumentInfo

from pcaserve.errors import Invalid
lazy from pcaserve_client import Client, Upload
lazy from pcaserve_client.media_types import get_media_type
lazy from pcaserve_client.progress import open_progress_bar

# Typer ignores the metadata of a `type` alias, so these are plain assignments.
ModelName = Annotated[str, Argument(metavar="NAME", description="The model's name.")]
OptionalModelName = Annotated[str | None, Argument(metavar="[NAME]", description="A model's name.")]
ModelReference = Annotated[str, Argument(metavar="MODEL", description="name, name@3 or name@alias.")]
TableFile = Annotated[str | None, Argument(metavar="FILE", description="The table, or - for standard input.")]
ForceFlag = Annotated[bool, Option("--force", description="Move the alias even if the version needs new features.")]
JsonFlag = Annotated[bool, Option("--json", description="Print JSON.")]
OutputFile = Annotated[
    str | None, Option("--out", "-o", metavar="FILE", description="The output file; - is standard output.")
]
ListLimit = Annotated[int, Option(min=1, description="The maximum number of items to list.")]


@cache
def flatten_option_groups(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `function` for Typer, with each dataclass parameter replaced by the dataclass's fields, recursively."""
    parameters = inspect.signature(function).parameters.values()
    group_classes: dict[str, Any] = {item.name: item.annotation for item in parameters if is_dataclass(item.annotation)}
    builders = {name: flatten_option_groups(group_class) for name, group_class in group_classes.items()}
    flat_parameters = [item.replace(kind=item.KEYWORD_ONLY) for item in parameters if item.name not in builders]
    flat_parameters += [*inspect.signature(build_group).parameters.values() for build_group in builders.values()]
    flat_parameters.sort(key=lambda item: not isinstance(item.annotation.__metadata__[0], ArgumentInfo))

    @wraps(function, updated=())
    def call_with_groups(**arguments: Any) -> Any:
        for name, build_group in builders.items():
            arguments[name] = build_group(**{field: arguments.pop(field) for field in build_group.__annotations__})
        return function(**arguments)

    call_with_groups.__signature__ = inspect.Signature(flat_parameters)  # type: ignore[attr-defined]
    call_with_groups.__annotations__ = {item.name: item.annotation for item in flat_parameters}
    return call_with_groups


@dataclass
class ServerOptions:
    url: Annotated[str | None, Option(description="Server URL. Default: PCASERVE_URL or http://127.0.0.1:8000.")] = None

    @cached_property
    def client(self) -> Client:
        return Client(self.url)

    def resolve_version(self, model: str) -> str:
        """Return the `name@number` that a model reference resolves to now."""
        document = self.client.describe(model)
        return f"{document['model']}@{document['version']}"


@dataclass
class PromotionOptions:
    promote: Annotated[bool, Option("--promote", description="Move the alias `default` to the new version.")] = False
    force: ForceFlag = False


@dataclass
class ReadOptions:
    """The format of a command's FILE, and the API's parsing options."""

    format: Annotated[
        str | None, Option(description="FILE's format, as an extension such as tsv or csv.gz. Default for -: csv.")
    ] = None
    charset: Annotated[
        str | None,
        Option(description="The text encoding, if it is not UTF-8: gb18030, utf-16, shift_jis, windows-1252, …"),
    ] = None
    header: Annotated[str | None, Option(description="true, false, or the line of the column names, from 1.")] = None
    delimiter: Annotated[str | None, Option(description="The character between cells, or tab.")] = None
    decimal: Annotated[str | None, Option(description="The decimal separator: . or ,")] = None
    sheet: Annotated[str | None, Option(description="The Excel sheet.")] = None
    na_values: Annotated[list[str] | None, Option(description="An additional missing-value marker. Repeatable.")] = None
    comment: Annotated[str | None, Option(description="The prefix of comment lines, such as #.")] = None
    footer: Annotated[int | None, Option(description="The number of final rows that are not data.")] = None
    transpose: Annotated[bool, Option("--transpose", description="The samples are columns, not rows.")] = False

    def to_query(self) -> dict[str, Any]:
        """Return the options that are sent to the server."""
        return {name: value for name, value in asdict(self).items() if name != "format"}

    @contextmanager
    def open_upload(self, file: str, stage_name: str) -> Generator[Upload]:
        """Yield the upload of `file` or standard input. Its progress bar shows `stage_name` after the last byte."""
        filename = f"table.{self.format or 'csv'}" if self.format or file == "-" else file
        media_type = get_media_type(filename)
        upload = Upload(sys.stdin.buffer.read(), media_type) if file == "-" else Upload.from_file(file, media_type)
        with open_progress_bar() as update_progress:

            def report_progress(sent_bytes: int, total_bytes: int) -> None:
                if sent_bytes < total_bytes:
                    update_progress("sending", sent_bytes / total_bytes)
                else:
                    update_progress(stage_name, None)

            is_gzip = upload.is_gzip or filename.lower().endswith(".gz")
            yield replace(upload, is_gzip=is_gzip, on_progress=report_progress)


@dataclass
class JobOptions:
    """The options that turn a command into a job on the server's own files."""

    source: Annotated[
        str | None, Option(description="Instead of FILE: a file, directory or glob on the server, for a job.")
    ] = None
    wait: Annotated[bool, Option(description="Wait for the job, or print its id immediately.")] = True

    def validate_input(self, file: str | None, read_options: ReadOptions) -> None:
        """Raise `Invalid` unless exactly one of FILE and `--source` is given, with options that apply to it."""
        if (file is None) == (self.source is None):
            raise Invalid("invalid_option", "Exactly one of FILE (- for standard input) and --source is required.")
        if self.source and read_options.format:
            raise Invalid("invalid_option", "--format applies to FILE, not to --source.")
