"""Commands for time series: observations, series, backtests, refits and the Prometheus source."""

from dataclasses import asdict
from typing import Annotated, Any

from typer import Argument, Option

from pcaserve.cli.formatting import print_version
from pcaserve.cli.jobs import follow_job
from pcaserve.cli.options import (
    JobOptions,
    JsonFlag,
    ListLimit,
    ModelName,
    ModelReference,
    PromotionOptions,
    ReadOptions,
    ServerOptions,
    TableFile,
)
from pcaserve.cli.output import ColumnSource, print_items, print_json, print_line, print_result, print_status
from pcaserve.errors import Invalid

SeriesArgument = Annotated[str | None, Argument(metavar="[SERIES]", help="A series' name.")]
StartTime = Annotated[str | None, Option(help="The earliest timestamp: ISO 8601 text, or epoch seconds.")]
EndTime = Annotated[str | None, Option(help="The latest timestamp.")]


def send_observations(
    model: ModelReference,
    file: Annotated[str, Argument(metavar="FILE", help="The table, or - for standard input.")],
    *,
    as_json: JsonFlag = False,
    read_options: ReadOptions,
    server: ServerOptions,
) -> None:
    """Score and store new rows of a time series, and evaluate the alert rules."""
    with read_options.open_upload(file, "scoring") as upload:
        result = server.client.observe(model, upload, **read_options.to_query())
    summary = (
        f"Sent {len(result['score']):,} rows to {result['model']}@{result['version']}: "
        f"{sum(result['is_anomaly']):,} anomalous, {sum(result['alerting']):,} alerting, "
        f"{result['duplicate_count']:,} duplicate, {result['late_count']:,} late."
    )
    print_result(result, summary, as_json)


def list_observations(
    name: ModelName,
    series: SeriesArgument = None,
    *,
    start: StartTime = None,
    end: EndTime = None,
    limit: ListLimit = 50,
    as_json: JsonFlag = False,
    server: ServerOptions,
) -> None:
    """List stored observations: from --start, or else the newest first."""
    items = server.client.observations(
        name, series, start=start, end=end, order="asc" if start else "desc", limit=limit
    )
    columns: dict[str, ColumnSource] = {"Series": "series", "Time": "timestamp", "Score": "score"}
    columns["Alerting"] = lambda item: "yes" if item["alerting"] else None
    for feature in items[0]["values"] if items else ():
        columns[f"{feature} "] = lambda item, feature=feature: item["values"].get(feature)  # type: ignore[misc]
    print_items(items, columns, as_json, "No observations match.")


def list_series(
    name: ModelName,
    *,
    state: Annotated[str | None, Option(help="normal, learning, alerting, shifted or stale.")] = None,
    limit: ListLimit = 50,
    as_json: JsonFlag = False,
    server: ServerOptions,
) -> None:
    """List a model's series, highest score first."""
    columns = {
        "Series": "series",
        "State": "state",
        "Score": "score",
        "Top feature": "top_feature",
        "Last row": "last_timestamp",
        "Rows": "row_count",
    }
    items = server.client.series(name, state=state, sort="score", limit=limit)
    print_items(items, columns, as_json, "No series match.")


def reset_series(
    model: ModelReference, series: SeriesArgument = None, *, as_json: JsonFlag = False, server: ServerOptions
) -> None:
    """Reset the baseline of one series, or of all series, to the current level."""
    result = server.client.reset_series(model, series)
    print_result(result, f"Reset {result['reset_count']:,} series.", as_json)


def delete_series(name: ModelName, series: SeriesArgument = None, *, server: ServerOptions) -> None:
    """Delete a series with its stored observations, and resolve its alerts."""
    server.client.delete_series(name, series)
    print_status(f"Deleted {series or 'the series'} from {name}.")


def run_backtest(
    model: ModelReference,
    file: TableFile = None,
    *,
    label_column: Annotated[str | None, Option(help="The column that is 1 during incidents.")] = None,
    false_alerts_per_week: Annotated[float | None, Option(help="Per series. Default: the model's rule.")] = None,
    plot_file: Annotated[str | None, Option("--plot", metavar="FILE", help="Write a .svg or .png timeline.")] = None,
    series: Annotated[str | None, Option(help="With --plot: the series to show.")] = None,
    destination: Annotated[str | None, Option(help="With --source: a file on the server for the scores.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Let the job replace its destination.")] = False,
    as_json: JsonFlag = False,
    read_options: ReadOptions,
    job_options: JobOptions,
    server: ServerOptions,
) -> None:
    """Replay a table through the alert rules, without storing or notifying."""
    job_options.validate_input(file, read_options)
    if plot_file if job_options.source else destination:
        raise Invalid("invalid_option", "--plot applies to FILE, and --destination to --source.")
    client, options = server.client, read_options.to_query()
    options |= {"label_column": label_column, "false_alerts_per_week": false_alerts_per_week}
    if file is None:
        job = client.start_backtest(model, job_options.source or "", destination, overwrite, **options)
        follow_job(client, job, job_options.wait, as_json, _print_backtest)
        return
    with read_options.open_upload(file, "replaying") as upload:
        result = client.backtest(model, upload, **options)
        if plot_file:
            client.plot_backtest(f"{result['model']}@{result['version']}", upload, plot_file, series=series, **options)
    _print_backtest(result, as_json)


def refit_model(
    model: ModelReference,
    *,
    start: StartTime = None,
    end: EndTime = None,
    as_json: JsonFlag = False,
    promotion: PromotionOptions,
    server: ServerOptions,
) -> None:
    """Fit a new version on the stored observations that had no alert."""
    print_version(server.client.refit(model, start=start, end=end, **asdict(promotion)), as_json)


def configure_source(
    name: ModelName,
    *,
    is_enabled: Annotated[bool | None, Option("--enable/--disable", help="Start or stop polling.")] = None,
    as_json: JsonFlag = False,
    server: ServerOptions,
) -> None:
    """Show, enable or disable the polling of a model's Prometheus queries."""
    if is_enabled is False:
        server.client.delete_source(name)
    source = server.client.set_source(name) if is_enabled else server.client.source(name)
    state_text = f"enabled, and polled until {source['polled_until']}" if source["enabled"] else "disabled"
    error_text = f" The last poll failed: {source['last_error']}" if source["last_error"] else ""
    print_result(source, f"The source of {name} is {state_text}.{error_text}", as_json)


def _print_backtest(result: Any, as_json: bool) -> None:
    if as_json:
        print_json(result)
        return
    columns: dict[str, ColumnSource] = {
        "Rule": "rule",
        "Series": "series",
        "Started": "started_at",
        "Resolved": "resolved_at",
        "Row": "start_row",
        "Peak score": "peak_score",
        "Top features": lambda alert: [feature["name"] for feature in alert["top_features"][:3]],
    }
    print_items(result["alerts"], columns, False, "No alert would have opened.")
    if metrics := result["metrics"]:
        rate = metrics["false_alerts_per_week"]
        print_line(
            f"Detected {metrics['detected_count']:,} of {metrics['incident_count']:,} incidents. "
            f"False alerts: {metrics['false_alert_count']:,}"
            + ("" if rate is None else f" ({rate:.2f} per series and week)")
            + f". Firing during {metrics['firing_share']:.1%} of the normal rows."
        )


COMMANDS = {
    "observe": send_observations,
    "observations": list_observations,
    "series": list_series,
    "reset-series": reset_series,
    "delete-series": delete_series,
    "backtest": run_backtest,
    "refit": refit_model,
    "source": configure_source,
}
