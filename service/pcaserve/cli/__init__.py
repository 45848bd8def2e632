"""The command-line interface. Heavy modules are imported lazily, so that `--help` starts quickly."""

import shlex
import sys

import typer

from pcaserve.cli import analysis, archives, fitting, jobs, keys, on_call, registry, scoring, tables, time_series
from pcaserve.cli.copy_registry import copy_registry
from pcaserve.cli.options import flatten_option_groups
from pcaserve.cli.output import print_status
from pcaserve.cli.serve import start_server
from pcaserve.errors import PcaserveError

_KEY_HINT = "Set PCASERVE_API_KEY to one of the server's keys."
# These replace the server's hints, which refer to HTTP headers and routes.
_HINTS = frozendict(
    key_required=_KEY_HINT, unknown_key=_KEY_HINT, model_not_found="`pcaserve models` lists the models."
)
_COMMAND_MODULES = (fitting, scoring, registry, archives, analysis, jobs, keys, on_call, time_series, tables)
_COMMANDS = {
    "serve": start_server,
    "copy-registry": copy_registry,
    **{**module.COMMANDS for module in _COMMAND_MODULES},
}

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for _name, _command in _COMMANDS.items():
    app.command(_name)(flatten_option_groups(_command))


@app.callback()
def _describe_program() -> None:
    """PCA as a REST microservice.

    `serve` runs the server, and `copy-registry` copies its database. The other commands call the server at --url or
    PCASERVE_URL, with the key in PCASERVE_API_KEY.
    """


def main() -> None:
    try:
        app(prog_name="pcaserve")
    except PcaserveError as error:
        if hint := _HINTS.get(error.code):
            error = error.replace(hint=hint)
        _exit_with_error(error.format_detail(_format_flag))
    except OSError as error:
        _exit_with_error(f"{error.filename}: {error.strerror}." if error.filename else str(error))


def _exit_with_error(message: str) -> None:
    print_status(f"pcaserve: {message}")
    sys.exit(1)


def _format_flag(option: str, value: str) -> str:
    """Format an API option and its value as a command-line flag."""
    flag = option.replace("_", "-")
    if value in ("true", "false") and option != "header":
        return f"--{flag}" if value == "true" else f"--no-{flag}"
    return f"--{flag}={shlex.quote(value)}"
