"""Commands that score a table."""

import json
import os
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option
lazy import polars as pl

from pcaserve.cli.jobs import follow_job
from pcaserve.cli.options import JobOptions, JsonFlag, ModelReference, OutputFile, ReadOptions, ServerOptions, TableFile
from pcaserve.cli.output import print_line, print_status, print_table, write_output
from pcaserve.errors import Invalid
from pcaserve_client.media_types import ARROW, ARROW_FILE, CSV, JSON, NPY, PARQUET, get_media_type
lazy from pcaserve_client.scoring import Operation, ScoringResponse

_OUTPUT_TYPES = (CSV, JSON, PARQUET, ARROW, ARROW_FILE, NPY)
_PREVIEW_ROWS, _PREVIEW_COLUMNS = 20, 8


@dataclass
class OutputOptions:
    """The destination and format of a scored table."""

    path: OutputFile = None
    extension: Annotated[
        str | None, Option("--to", description="csv, json, parquet, arrow or npy. Default: as in --out, or csv.")
    ] = None
    as_json: JsonFlag = False

    def get_media_type(self) -> str | None:
        """Return the media type of the output, or None for a summary in a terminal."""
        if self.as_json:
            return JSON
        if not self.extension and not Path(self.path or "").suffix:
            return None if self.path is None and sys.stdout.isatty() else CSV
        filename = f"result.{self.extension}" if self.extension else str(self.path)
        if filename.lower().endswith(".gz") or get_media_type(filename) not in _OUTPUT_TYPES:
            message = f"The output format must be csv, json, parquet, arrow or npy, not {self.extension or self.path}."
            raise Invalid("invalid_option", message)
        # A pipe gets the Arrow stream format, which a reader can consume without seeking.
        return ARROW if self.extension == "arrow" and self.path in (None, "-") else get_media_type(filename)

    def validate_destination(self, file: str | None) -> None:
        """Raise `Invalid` if the output would overwrite the input `file`, or is requested of a job."""
        if file is None:
            if self.path or self.extension:
                raise Invalid("invalid_option", "A job writes to --destination, and does not accept --out or --to.")
        elif self.path not in (None, "-") and (path := Path(self.path)).is_file():
            input_stat = os.fstat(0) if file == "-" else Path(file).stat()
            if os.path.samestat(input_stat, path.stat()):
                raise Invalid("invalid_option", f"--out {self.path} would replace the input file.")


@dataclass
class ScoreOptions:
    """The API options of every scoring call."""

    missing: Annotated[
        str | None, Option(description="The handling of missing values: error or impute. Default: as in the fit.")
    ] = None
    id_column: Annotated[str | None, Option(description="The column of row ids to return. Default: the fit's.")] = None
    passthrough: Annotated[list[str] | None, Option(description="Copy this column to the result. Repeatable.")] = None
    describe_input: Annotated[
        bool,
        Option("--describe-input", description="With --json: add each row's line, and the ignored and imputed cells."),
    ] = False
    dtype: Annotated[str | None, Option(description="float64 (the default) or float32, in a binary result.")] = None
    monitor: Annotated[bool, Option("--monitor", description="Count these rows towards alerts.")] = False
    destination: Annotated[str | None, Option(description="With --source: the file on the server to write.")] = None
    overwrite: Annotated[bool, Option("--overwrite", description="Let the job replace its destination.")] = False


@dataclass(kw_only=True)
class ScoringArguments:
    """The arguments and options that all scoring commands have."""

    model: ModelReference
    file: TableFile = None
    output: OutputOptions
    score_options: ScoreOptions
    read_options: ReadOptions
    job_options: JobOptions
    server: ServerOptions

    def score_table(self, operation: Operation, **options: Any) -> None:
        """Run `operation` with the additional API `options`: on `file`, or as a job on `--source`."""
        self.job_options.validate_input(self.file, self.read_options)
        self.output.validate_destination(self.file)
        client, options = self.server.client, options | asdict(self.score_options) | self.read_options.to_query()
        if self.file is None:
            job_starters: dict[Operation, Callable[..., Any]] = {
                "transform": client.start_transform,
                "reconstruct": client.start_reconstruct,
                "anomaly-score": client.start_anomaly_score,
            }
            job = job_starters[operation](self.model, self.job_options.source, **options)
            follow_job(client, job, self.job_options.wait, self.output.as_json)
            return
        media_type = self.output.get_media_type()
        summary_type = JSON if operation == "anomaly-score" else ARROW
        with self.read_options.open_upload(self.file, "scoring") as upload:
            response = client.score_file(operation, self.model, upload, media_type or summary_type, **options)
        if media_type:
            write_output(response.content, self.output.path or "-", response.identity.reference)
        elif operation == "anomaly-score":
            _print_anomalies(response)
        else:
            _print_preview(response)


def transform_table(
    arguments: ScoringArguments,
    layout: Annotated[
        str | None, Option("--output", description="columns (the default), or vector for one list column, embedding.")
    ] = None,
) -> None:
    """Project a table's rows onto the components."""
    arguments.score_table("transform", output=layout)


def reconstruct_table(
    arguments: ScoringArguments,
    input: Annotated[str | None, Option(description="rows (the default), or scores from transform.")] = None,
    version_id: Annotated[str | None, Option(description="The version_id that the scores must come from.")] = None,
) -> None:
    """Reconstruct a table's rows from the components."""
    arguments.score_table("reconstruct", input=input, version_id=version_id)


def score_anomalies(
    arguments: ScoringArguments,
    statistic: Annotated[str | None, Option(description="distance (the default), reconstruction_error or t2.")] = None,
    alpha: Annotated[float | None, Option(description="The false-alarm rate. Default: the fit's.")] = None,
    explain: Annotated[int | None, Option(description="The number of features to report for each flagged row.")] = None,
) -> None:
    """Flag anomalous rows, and report the features that contribute most to their scores."""
    arguments.score_table("anomaly-score", statistic=statistic, alpha=alpha, explain=explain)


def _print_preview(response: ScoringResponse) -> None:
    frame = pl.read_ipc_stream(response.content)
    preview = frame[:_PREVIEW_ROWS, :_PREVIEW_COLUMNS]
    print_table(preview.columns, preview.rows(), "The table has no rows.")
    hint = "" if preview.shape == frame.shape else " For all of them, use --out FILE or a pipe."
    print_status(f"\n{frame.height:,} rows and {frame.width:,} columns, from {response.identity.reference}.{hint}")


def _print_anomalies(response: ScoringResponse) -> None:
    result = json.loads(response.content)
    scores, ids = result["score"], result.get("ids")
    flagged_rows = [row for row, is_anomaly in enumerate(result["is_anomaly"]) if is_anomaly]
    flagged_rows.sort(key=scores.__getitem__, reverse=True)
    top_features = {explanation["row"]: explanation["features"] for explanation in result["explanations"]}
    version = response.identity.reference
    print_line(f"{version} flags {len(flagged_rows):,} of {len(scores):,} rows, at alpha {result['alpha']:g}.")
    if flagged_rows:
        print_line()
        rows = [
            (ids[row] if ids else row, scores[row], list(map(_format_contribution, top_features.get(row, ()))))
            for row in flagged_rows[:_PREVIEW_ROWS]
        ]
        print_table(("Id" if ids else "Row (from 0)", "Score", "Top features"), rows)
    print_status("\nFor every row's score, use --out FILE or a pipe.")


def _format_contribution(feature: dict[str, Any]) -> str:
    observed_text, expected_text = (
        f"{value:.4g}" if isinstance(value, float) else value for value in (feature["observed"], feature["expected"])
    )
    return f"{feature['name']} {observed_text} (expected {expected_text})"


COMMANDS = {"transform": transform_table, "reconstruct": reconstruct_table, "anomaly-score": score_anomalies}
