"""Backtests, refits from stored observations, and tables from Prometheus."""

from typing import Annotated

from pydantic import Field

from pcaserve.errors import Invalid
from pcaserve.model import Model
from pcaserve.model.features.blocks import BlockSource, SingleBlockSource
from pcaserve.model.options import ColumnName
from pcaserve.model.time_series.fitting import read_blocks
from pcaserve.model.time_series_schemas import PROMETHEUS_TIME_COLUMN, PrometheusQuery
from pcaserve.operations.fitting import fit_and_store_version
from pcaserve.operations.options import FitRequest, Location, TableRequest
from pcaserve.operations.service import Service
from pcaserve.registry import LoadedModel
from pcaserve.registry.commands import StoreOptions
from pcaserve.registry.schemas import VersionDocument
from pcaserve.reports.plot_data import ImageFormat
from pcaserve.schemas import parse_options
from pcaserve.tables import ExpectedColumns, Table
from pcaserve.timeseries.alert_rules import RuleSettings
from pcaserve.timeseries.backtest import BacktestResult, backtest_series, read_labels
from pcaserve.timeseries.history import build_table
from pcaserve.timeseries.prometheus import PrometheusClient
from pcaserve.timeseries.records import MAX_TOP_FEATURES
from pcaserve.timeseries.schemas import SeriesName, TimeRange
from pcaserve.timeseries.share_backtest import backtest_share_rules

# Options of a fit that name columns which stored observations do not have.
_UNSTORED_COLUMN_OPTIONS = frozenset(("exclude", "id_column", "label_column"))


class ObservationRequest(TableRequest):
    explain: Annotated[int, Field(ge=0, le=MAX_TOP_FEATURES)] = 3
    """The number of features to name for each anomalous row."""


class BacktestRequest(TableRequest):
    label_column: ColumnName | None = None
    """The column that is 1 during incidents and otherwise 0. With it, the response has `metrics`."""
    false_alerts_per_week: Annotated[float, Field(ge=0.001, le=1_000)] | None = None
    """Per series. By default, that of the model's rule `series_anomaly`."""
    prometheus: PrometheusQuery | None = None
    """In a JSON body, in place of a table: queries to the server's Prometheus. Admin only."""
    plot: ImageFormat | None = None
    """Return a timeline of the score, threshold, alerts and labels, in place of the numbers."""
    series: SeriesName | None = None
    """With `plot`: the series to show. By default, the highest score of all series."""
    destination: Location | None = None
    """With `source`: a file under `PCASERVE_DATA_ROOTS` for `score`, `is_anomaly` and `alerting` of every row."""
    overwrite: bool = False
    """Let a job replace its `destination`."""


class RefitRequest(TimeRange):
    promote: bool = False
    """Move the alias `default` to the new version."""
    force: bool = False
    """With `promote`: also if the new version needs other columns than the current `default`."""


def get_series_columns(model: Model, label_column: str | None = None) -> ExpectedColumns:
    """Return the columns of a table of observations, or of a backtest."""
    summary = model.metadata.time_series
    names = [label_column, summary.time_column, summary.series_column] if summary else [label_column]
    expected_columns = model.expected_columns
    return ExpectedColumns(expected_columns.features, (*expected_columns.text_columns, *filter(None, names)))


def run_backtest(
    service: Service, loaded_model: LoadedModel, source: Table | BlockSource, request: BacktestRequest
) -> BacktestResult:
    blocks = SingleBlockSource(source) if isinstance(source, Table) else source
    if not blocks.row_count:
        raise Invalid("no_rows", "The table has no rows to replay.")
    rules, labels = service.monitor.repository.get_rules(loaded_model.name), read_labels(blocks, request.label_column)
    if loaded_model.model.metadata.time_series is None and request.false_alerts_per_week is None:
        return backtest_share_rules(loaded_model, blocks, labels, rules)
    model = service.time_series.load_model(loaded_model)
    settings = RuleSettings.from_rules(rules, model.detector, request.false_alerts_per_week)
    return backtest_series(loaded_model, model, read_blocks(blocks, model.reader), labels, settings)


def refit_model(
    service: Service, loaded_model: LoadedModel, request: RefitRequest, store_options: StoreOptions
) -> VersionDocument:
    """Fit a new version with the options and features of `loaded_model`, on the stored observations without alerts."""
    if (key := store_options.idempotency_key) and (document := service.registry.load_idempotent_response(key)):
        return document
    reader, metadata = service.time_series.load_model(loaded_model).reader, loaded_model.model.metadata
    rows = service.time_series.read_normal_rows(loaded_model, request)
    boolean_features = metadata.preprocessing.boolean if metadata.preprocessing else ()
    table = build_table(rows, reader.features, reader.time_column, reader.series_column, boolean_features)
    options = {name: value for name, value in metadata.options.items() if name not in _UNSTORED_COLUMN_OPTIONS}
    options |= {"features": metadata.features, "include": metadata.features}
    if options["missing"] == "error":  # observations may have missing values, regardless of this option
        options["missing"] = "impute"
    options |= {"description": metadata.description, "tags": metadata.tags}
    return fit_and_store_version(service, loaded_model.name, table, parse_options(FitRequest, options), store_options)


def read_prometheus_fit(service: Service, request: FitRequest) -> tuple[Table, FitRequest]:
    """Return the table of `request.prometheus`, and the request with the time and series columns of that table."""
    assert request.prometheus is not None
    query = request.prometheus
    columns = {"time_column": request.time_column or PROMETHEUS_TIME_COLUMN}
    columns |= {"series_column": request.series_column or query.series_label} if query.series_label else {}
    request = parse_options(FitRequest, request.model_dump(exclude_unset=True) | columns)
    rows = PrometheusClient(service.settings, query).read_rows()
    return build_table(rows, list(query.queries), columns["time_column"], columns.get("series_column")), request


def read_prometheus_table(service: Service, loaded_model: LoadedModel, query: PrometheusQuery) -> Table:
    """Return the table of `query`, with the names that `loaded_model` has for its time and series columns."""
    summary = loaded_model.model.metadata.time_series
    if summary and bool(summary.series_column) != bool(query.series_label):
        message = "prometheus.series_label must be set if and only if the model has a series_column."
        raise Invalid("invalid_option", message, option="prometheus")
    rows = PrometheusClient(service.settings, query).read_rows()
    columns = (summary.time_column, summary.series_column) if summary else (PROMETHEUS_TIME_COLUMN, None)
    return build_table(rows, list(query.queries), *columns)
