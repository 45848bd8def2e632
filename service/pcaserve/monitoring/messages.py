"""The text of alerts and notifications. It never contains observed values, expected values or row ids."""

from collections.abc import Sequence
from datetime import UTC, datetime

from pcaserve.database.schema.monitoring import AlertRow
from pcaserve.monitoring.rules import RULE_DEFINITIONS, RuleName
from pcaserve.monitoring.schemas import ResolutionReason
from pcaserve.notifications.receivers.base import Message, build_alert_url

_MAX_NAME_LENGTH = 64
_MAX_LISTED_ALERTS = 5
_DESCRIPTIONS: dict[RuleName, str] = {
    "reconstruction_error": "{value:.0%} of the newest rows exceeded the reconstruction_error limit.",
    "anomaly_rate": "{value:.0%} of the newest rows exceeded the distance limit.",
    "rejected_requests": "{value:.0%} of the newest requests were rejected.",
    "no_data": "No rows were received for {value:,.0f} seconds.",
    "extreme_score": "A row scored {value:,.1f} times the limit (threshold {threshold:,.1f}).",
    "stuck_feature": "A feature was constant for {value:,.0f} consecutive rows (threshold {threshold:,.0f}).",
    "missing_feature": "A feature was missing in {value:.0%} of the newest rows (threshold {threshold:.0%}).",
    "feature_drift": "A feature's distribution differs from training by a Kolmogorov-Smirnov distance of {value:.2f} "
    "(threshold {threshold:.2f}).",
    "series_anomaly": "The score reached {value:,.1f} (threshold {threshold:,.1f}).",
    "baseline_shift": "The baseline is outside the training range, at {value:,.1f} times the limit.",
    "stale_series": "No rows were received for {value:,.0f} seconds.",
}
_REASONS: dict[ResolutionReason, str] = {
    "recovered": "The data is normal again.",
    "alias_moved": "The alias was moved to another version.",
    "version_deleted": "The version was deleted.",
    "model_deleted": "The model was deleted.",
    "no_rows": "No rows were received for two days, so the current state is unknown.",
    "rule_disabled": "The rule was disabled.",
    "baseline_shifted": "The change persists, and continues as a baseline_shift alert.",
    "reset": "The current level was accepted as normal.",
    "refitted": "The model was refitted.",
    "series_deleted": "The series was deleted.",
}


def describe_alert(alert: AlertRow) -> str:
    """Return the alert's `message`: where it fired, the size of the deviation, and the top contributors."""
    description = _DESCRIPTIONS[alert.rule].format(value=alert.value, threshold=alert.threshold)
    contributors = ", ".join(f"{_truncate_name(name)} ({share:.0%})" for name, share in alert.contributions[:3])
    label = "errors" if alert.rule == "rejected_requests" else "features"
    return f"{_format_source(alert)}: {description}" + (f" Top {label}: {contributors}." if contributors else "")


def build_firing_message(
    alerts: Sequence[AlertRow], incident_key: str, public_url: str | None, is_update: bool
) -> Message:
    """Summarize alerts of one model and rule. The link precedes the list, because services truncate long messages."""
    top_alert, *other_alerts = sorted(alerts, key=lambda alert: (alert.peak_score or 0, alert.value), reverse=True)
    severity, url = RULE_DEFINITIONS[top_alert.rule].severity, build_alert_url(public_url, top_alert.id)
    peak_text = f" Peak score: {top_alert.peak_score:,.1f}." if top_alert.peak_score else ""
    lines = [describe_alert(top_alert), f"Since {_format_time(min(alert.started_at for alert in alerts))}.{peak_text}"]
    lines.append(url or f"Alert {top_alert.id}.")
    if other_alerts:
        sources = [_truncate_name(alert.series) or _format_source(alert) for alert in other_alerts[:_MAX_LISTED_ALERTS]]
        suffix = f" and {len(other_alerts) - len(sources):,} more" if len(other_alerts) > len(sources) else ""
        lines.append(f"Also firing: {', '.join(sources)}{suffix}.")
    count_text = f" ({len(alerts):,} alerts)" if other_alerts else ""
    title = f"{'Updated' if is_update else severity.capitalize()}: {top_alert.rule} on {top_alert.model}{count_text}"
    return Message(title=title, body="\n".join(lines), status=severity, incident_key=incident_key, url=url)


def build_resolved_message(last_alert: AlertRow, incident_key: str, public_url: str | None) -> Message:
    """Report that no alert of a model and rule is firing, with the reason of the last one to resolve."""
    url = build_alert_url(public_url, last_alert.id)
    lines = [
        f"{_format_source(last_alert)}: {_REASONS[last_alert.reason]}",
        f"From {_format_time(last_alert.started_at)} to {_format_time(last_alert.resolved_at)}.",
        url or f"Alert {last_alert.id}.",
    ]
    title = f"Resolved: {last_alert.rule} on {last_alert.model}"
    return Message(title=title, body="\n".join(lines), status="resolved", incident_key=incident_key, url=url)


def _format_source(alert: AlertRow) -> str:
    return f"{alert.model}@{alert.version}" + (f", series {_truncate_name(alert.series)}" if alert.series else "")


def _format_time(timestamp: float) -> str:
    return f"{datetime.fromtimestamp(timestamp, UTC):%Y-%m-%d %H:%M:%S} UTC"


def _truncate_name(name: str) -> str:
    """Return `name` on one line, truncated to `_MAX_NAME_LENGTH` characters."""
    name = " ".join(name.split())
    return name if len(name) <= _MAX_NAME_LENGTH else name[: _MAX_NAME_LENGTH - 1] + "…"
