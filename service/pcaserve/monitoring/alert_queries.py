"""Queries on stored alerts."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, select

from pcaserve.database.globs import match_globs
from pcaserve.database.pagination import Page, fetch_page
from pcaserve.database.schema.monitoring import IS_FIRING, AlertRow, alerts
from pcaserve.errors import NotFound
from pcaserve.monitoring.messages import describe_alert
from pcaserve.monitoring.rules import RULE_DEFINITIONS
from pcaserve.monitoring.schemas import Alert, AlertFilter

type ModelGlobs = Sequence[str] | None  # the models that a caller may access; None for all


def list_alerts(connection: Connection, alert_filter: AlertFilter, globs: ModelGlobs = None) -> Page[Alert]:
    query = select(alerts).filter_by(**alert_filter.model_dump(include={"model", "rule", "series"}, exclude_none=True))
    if alert_filter.state:
        query = query.where(IS_FIRING if alert_filter.state == "firing" else ~IS_FIRING)
    if alert_filter.severity:
        rules = [name for name, definition in RULE_DEFINITIONS.items() if definition.severity == alert_filter.severity]
        query = query.where(alerts.c.rule.in_(rules))
    rows, cursor = fetch_page(connection, query.where(match_globs(alerts.c.model, globs)), alerts.c.id, alert_filter)
    return Page(items=[build_alert(row) for row in rows], next=cursor)


def read_alert(connection: Connection, alert_id: int, globs: ModelGlobs = None) -> AlertRow:
    """Raise `NotFound` if the alert does not exist, or its model does not match `globs`."""
    query = select(alerts).filter_by(id=alert_id).where(match_globs(alerts.c.model, globs))
    if row := connection.execute(query).first():
        return row
    raise NotFound("alert_not_found", f"Alert {alert_id} does not exist.")


def read_published_alerts(connection: Connection) -> list[dict[str, Any]]:
    """Return the firing alerts that have been published, as JSON documents.

    Alerts silenced since then are included, because Alertmanager resolves an alert that is no longer pushed.
    """
    rows = connection.execute(select(alerts).where(IS_FIRING, alerts.c.is_published))
    return [build_alert(row).model_dump(mode="json") for row in rows]


def build_alert(row: AlertRow) -> Alert:
    has_error_codes = row.rule == "rejected_requests"
    derived_fields = {
        "series": row.series or None,
        "severity": RULE_DEFINITIONS[row.rule].severity,
        "state": "firing" if row.resolved_at is None else "resolved",
        "updated_at": row.updated_at or row.resolved_at or row.started_at,
        "message": describe_alert(row),
        "top_features": [{"name": name, "share": share} for name, share in row.contributions if not has_error_codes],
        "top_errors": [{"code": code, "share": share} for code, share in row.contributions if has_error_codes],
    }
    return Alert.model_validate(row._asdict() | derived_fields)
