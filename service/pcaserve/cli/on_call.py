"""Commands on alerts, acknowledgements, silences and notifications."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal

from typer import Argument, BadParameter, Exit, Option

from pcaserve.cli.options import JsonFlag, ListLimit, ModelName, OptionalModelName, ServerOptions
from pcaserve.cli.output import ColumnSource, print_items, print_line, print_result, print_table

AlertId = Annotated[int, Argument(metavar="ID", description="The alert's id.")]
Comment = Annotated[str | None, Option(description="The reason, which is stored with the key's name.")]

_DURATION_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


def list_alerts(
    name: OptionalModelName = None,
    *,
    state: Annotated[str | None, Option(description="firing or resolved.")] = None,
    rule: Annotated[str | None, Option(description="The name of an alert rule.")] = None,
    series: Annotated[str | None, Option(description="The name of a series, such as a host.")] = None,
    severity: Annotated[str | None, Option(description="critical or warning.")] = None,
    limit: ListLimit = 50,
    as_json: JsonFlag = False,
    server: ServerOptions,
) -> None:
    """List alerts, newest first."""
    columns: dict[str, ColumnSource] = {
        "Id": "id",
        "Started": "started_at",
        "Model": lambda alert: f"{alert['model']}@{alert['version']}",
        "State": "state",
        "Severity": "severity",
        "Rule": "rule",
        "Series": "series",
        "Message": "message",
    }
    alerts = server.client.alerts(name, state=state, rule=rule, series=series, severity=severity, limit=limit)
    print_items(alerts, columns, as_json, "No alerts match.")


def show_alert(alert_id: AlertId, *, as_json: JsonFlag = False, server: ServerOptions) -> None:
    """Show an alert, with the latest observed and expected values of its top features."""
    alert = server.client.get_alert(alert_id)
    print_result(alert, alert["message"], as_json)
    if as_json:
        return
    for name, value in alert.items():
        if name not in ("id", "model", "version", "message") and not isinstance(value, list | dict | None):
            print_line(f"  {name}: {value}")
    rows = []
    for feature in alert["timeline"]["features"]:
        points = zip(alert["timeline"]["timestamps"], feature["observed"], feature["expected"], strict=True)
        rows += [(feature["name"], *point) for point in points if point[1] is not None][-1:]
    if rows:
        print_table(("Feature", "Time", "Observed", "Expected"), rows)


def acknowledge_alert(
    alert_id: AlertId, *, comment: Comment = None, as_json: JsonFlag = False, server: ServerOptions
) -> None:
    """Acknowledge an alert."""
    alert = server.client.acknowledge_alert(alert_id, comment)
    print_result(alert, f"Acknowledged alert {alert_id} as {alert['acknowledged_by']}.", as_json)


def create_silence(
    name: ModelName,
    *,
    duration: Annotated[str, Option("--for", description="The duration, such as 30m, 2h or 1d.")],
    starts_at: Annotated[str | None, Option(description="A time such as 2030-01-01T22:00Z. Default: now.")] = None,
    series: Annotated[str | None, Option(description="Silence only this series.")] = None,
    rule: Annotated[str | None, Option(description="Silence only this rule.")] = None,
    comment: Comment = None,
    as_json: JsonFlag = False,
    server: ServerOptions,
) -> None:
    """Suppress the notifications of a model's alerts for a duration."""
    if not (match := re.fullmatch(r"([0-9]{1,5})([smhd])", duration)):
        raise BadParameter(f"{duration!r} must be an integer followed by s, m, h or d.", param_hint="--for")
    try:
        start = datetime.fromisoformat(starts_at) if starts_at else datetime.now(UTC)
        end = start + timedelta(**{_DURATION_UNITS[match[2]]: int(match[1])})
    except ValueError, OverflowError:
        raise BadParameter(f"{starts_at!r} is not a valid ISO 8601 time.", param_hint="--starts-at") from None
    options = {"series": series, "rule": rule, "comment": comment}
    silence = server.client.create_silence(name, end, starts_at=start if starts_at else None, **options)
    print_result(silence, f"Created silence {silence['id']}, which ends at {silence['ends_at']}.", as_json)


def list_silences(
    name: OptionalModelName = None,
    *,
    state: Annotated[Literal["pending", "active", "expired"] | None, Option(description="Filter by state.")] = None,
    limit: ListLimit = 50,
    as_json: JsonFlag = False,
    server: ServerOptions,
) -> None:
    """List silences, newest first."""
    columns: dict[str, ColumnSource] = {key.capitalize(): key for key in ("id", "model", "series", "rule", "state")}
    columns |= {"Starts": "starts_at", "Ends": "ends_at", "By": "created_by", "Comment": "comment"}
    print_items(server.client.list_silences(name, state=state, limit=limit), columns, as_json, "No silences match.")


def delete_silence(
    silence_id: Annotated[int, Argument(metavar="ID", description="The silence's id.")],
    *,
    as_json: JsonFlag = False,
    server: ServerOptions,
) -> None:
    """End a silence now."""
    server.client.delete_silence(silence_id)
    print_result({"deleted": [silence_id]}, f"Ended silence {silence_id}.", as_json)


def send_test_notification(*, as_json: JsonFlag = False, server: ServerOptions) -> None:
    """Send a test notification to every receiver. Exit with status 1 if a delivery fails or there is no receiver."""
    results = server.client.test_notifications()
    columns: dict[str, ColumnSource] = {"Receiver": "receiver", "Result": lambda item: item["error"] or "delivered"}
    print_items(results, columns, as_json, "No receiver is configured.")
    if not results or not all(result["delivered"] for result in results):
        raise Exit(1)


COMMANDS = {
    "alerts": list_alerts,
    "alert": show_alert,
    "acknowledge": acknowledge_alert,
    "silence": create_silence,
    "silences": list_silences,
    "unsilence": delete_silence,
    "test-notifications": send_test_notification,
}
