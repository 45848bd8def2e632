"""Commands that create a version from a table."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Annotated, Any

from typer import Context, Option

from pcaserve.cli.formatting import print_version
from pcaserve.cli.jobs import follow_job
from pcaserve.cli.options import (
    JobOptions,
    JsonFlag,
    ModelName,
    PromotionOptions,
    ReadOptions,
    ServerOptions,
    TableFile,
)

Names = list[str] | None


def _omit_default_scale(context: Context, scale: bool) -> bool | None:
    """Return `scale` if it was on the command line, else None, because its default depends on `center`."""
    source = context.get_parameter_source("scale")
    return scale if source and source.name == "COMMANDLINE" else None


@dataclass
class ColumnOptions:
    """The options that assign roles to columns."""

    features: Annotated[Names, Option(description="Use only the named columns. Repeatable.")] = None
    exclude: Annotated[Names, Option(description="Exclude this column. Repeatable.")] = None
    include: Annotated[Names, Option(description="Use this boolean or id-like column as a feature. Repeatable.")] = None
    id_column: Annotated[str | None, Option(description="The column of row ids.")] = None
    label_column: Annotated[str | None, Option(description="The column that colors plots.")] = None
    categorical: Annotated[Names, Option(description="One-hot encode this column. Repeatable.")] = None
    log: Annotated[Names, Option(description="Transform this column by sign(x)·ln(1 + |x|). Repeatable.")] = None
    weight_column: Annotated[str | None, Option(description="The column of row weights.")] = None
    time_column: Annotated[str | None, Option(description="The column of timestamps, for a time-series model.")] = None
    series_column: Annotated[str | None, Option(description="The column that names each row's host or device.")] = None
    missing: Annotated[str | None, Option(description="The handling of missing values: error, drop or impute.")] = None


@dataclass
class FitOptions:
    """The other options of a fit. The server has the defaults, and validates the values."""

    n_components: Annotated[
        str | None,
        Option("--n-components", "-n", description="A count, a fraction of variance, elbow or cv. Default: 0.95."),
    ] = None
    center: Annotated[bool, Option(description="Subtract each feature's mean. --no-center is truncated SVD.")] = True
    scale: Annotated[
        bool,
        Option(description="Scale features to unit variance, unless --no-center.", callback=_omit_default_scale),
    ] = True
    normalize: Annotated[str | None, Option(description="Scale to unit L2 norm: input, output or both.")] = None
    whiten: Annotated[bool, Option("--whiten", description="Scale every score to unit variance.")] = False
    method: Annotated[str | None, Option(description="standard (the default), probabilistic, sparse or kernel.")] = None
    outliers: Annotated[str | None, Option(description="keep (the default) or drop outlying training rows.")] = None
    alpha: Annotated[float | None, Option(description="The false-alarm rate. Default: 0.01.")] = None
    sparsity: Annotated[float | None, Option(description="For sparse: the fraction of zero loadings.")] = None
    kernel: Annotated[str | None, Option(description="For kernel: rbf, poly or linear.")] = None
    gamma: Annotated[float | None, Option(description="For rbf and poly: the kernel coefficient.")] = None
    degree: Annotated[int | None, Option(description="For poly: the degree.")] = None
    coef0: Annotated[float | None, Option(description="For poly: the constant term.")] = None
    landmarks: Annotated[int | None, Option(description="For kernel: the number of rows that span its space.")] = None
    description: Annotated[str | None, Option(description="Free text, stored with the version.")] = None
    tags: Annotated[Names, Option(description="A tag to store with the version. Repeatable.")] = None


@dataclass(kw_only=True)
class TrainingArguments:
    """The arguments and options that `fit` and `partial-fit` both have."""

    name: ModelName
    file: TableFile = None
    as_json: JsonFlag = False
    promotion: PromotionOptions
    read_options: ReadOptions
    job_options: JobOptions
    server: ServerOptions

    def create_version(self, fit_table: Callable[..., Any], start_job: Callable[..., Any], **options: Any) -> None:
        """Call `fit_table` on `file`, or `start_job` on `--source`, with the additional API `options`."""
        self.job_options.validate_input(self.file, self.read_options)
        options |= asdict(self.promotion) | self.read_options.to_query()
        if self.file is None:
            job = start_job(self.name, self.job_options.source, **options)
            follow_job(self.server.client, job, self.job_options.wait, self.as_json)
            return
        with self.read_options.open_upload(self.file, "fitting") as upload:
            document = fit_table(self.name, upload, **options)
        print_version(document, self.as_json)


def fit_model(fit_options: FitOptions, column_options: ColumnOptions, arguments: TrainingArguments) -> None:
    """Fit a new version of a model to a table."""
    client = arguments.server.client
    arguments.create_version(client.fit, client.start_fit, **asdict(fit_options), **asdict(column_options))


def extend_model(
    arguments: TrainingArguments,
    allow_small_batch: Annotated[
        bool,
        Option("--allow-small-batch", description="Accept a batch so small that client keys could recover its rows."),
    ] = False,
) -> None:
    """Create a version from the newest version and the rows of a table."""
    client = arguments.server.client
    arguments.create_version(client.partial_fit, client.start_partial_fit, allow_small_batch=allow_small_batch)


COMMANDS = {"fit": fit_model, "partial-fit": extend_model}
