"""Pushes alerts to Alertmanager's v2 API, and mirrors their silences there."""

import re
import time
import uuid
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from itertools import batched
from typing import Any, Self

import orjson
from sqlalchemy import Connection, select
lazy import httpx2

from pcaserve.database import Database
from pcaserve.database.schema.tasks import tasks
from pcaserve.database.task_queue import OPEN_STATES, enqueue_task
from pcaserve.logs import log_event
from pcaserve.notifications.receivers import base
from pcaserve.notifications.receivers.base import AlertDocument, AlertReader, DeliveryFailure, Receiver
from pcaserve.settings import Settings

# Alertmanager keeps alerts only in memory, and resolves one at its `endsAt`, so firing alerts must be pushed again.
_REFRESH_SECONDS = 60
_ALERT_LIFETIME = timedelta(minutes=10)
_EVENTS_PER_REQUEST = 500
_REFRESH_ID_PREFIX = "refresh-"
_IS_REFRESH = tasks.c.id.startswith(_REFRESH_ID_PREFIX)
_SILENCE_COMMENT = "These alerts are silenced in pcaserve, which renews and expires this silence."


class AlertmanagerReceiver(Receiver):
    """A receiver of each event immediately, and of all firing alerts every minute. Alertmanager groups them."""

    QUEUE_PREFIX = "alertmanager-"

    def __init__(self, url: str, public_url: str | None, read_firing_alerts: AlertReader) -> None:
        base.validate_http_url(url, "PCASERVE_ALERTMANAGER_URL")
        super().__init__("alertmanager", url.rstrip("/").removesuffix("/api/v2/alerts") + "/api/v2/alerts")
        self._api_url = self._url.removesuffix("/alerts")
        self._public_url = public_url
        self._read_firing_alerts = read_firing_alerts
        self._next_refresh_at = 0.0

    @classmethod
    def from_settings(cls, settings: Settings, read_firing_alerts: AlertReader) -> list[Self]:
        url = settings.alertmanager_url
        return [cls(url.get_secret_value(), settings.public_url, read_firing_alerts)] if url else []

    def build_payloads(self, events: Sequence[dict[str, Any]]) -> Sequence[Any]:
        return list(batched(events, _EVENTS_PER_REQUEST, strict=False))

    def send_payload(self, delivery_id: str, payload: Any) -> DeliveryFailure | None:
        if not delivery_id.startswith(_REFRESH_ID_PREFIX):
            return self._post_alerts([self._convert_alert(event["data"]) for event in payload])
        # A refresh reads the alerts only now, so that it cannot undo a resolution that was delivered before it.
        alerts = self._read_firing_alerts()
        try:
            self._update_silence([alert for alert in alerts if alert["silenced"]])
        except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, LookupError, TypeError) as error:
            # A proxy may allow only the alerts endpoint, and that must not block the alerts.
            log_event("alertmanager_silence_failed", "warning", error=type(error).__name__)
        return self._post_alerts([self._convert_alert(alert) for alert in alerts])

    def handle_silence_change(self, connection: Connection) -> None:
        """Enqueue a refresh. One that is already queued is locked instead, so that it runs after the commit."""
        query = select(tasks.c.id).filter_by(queue=self.queue, state="queued").where(_IS_REFRESH)
        if not connection.scalar(query.limit(1).with_for_update()):
            enqueue_task(connection, self.queue, {}, _REFRESH_ID_PREFIX + uuid.uuid4().hex)

    def send_test_notification(self, delivery_id: str) -> DeliveryFailure | None:
        alert = {
            "labels": {"alertname": "PcaserveTest", "severity": "warning"},
            "annotations": {"summary": "Test notification from pcaserve. It resolves after one minute."},
            "endsAt": datetime.now(UTC) + timedelta(minutes=1),
        }
        return self._post_alerts([alert])

    def deliver_due_tasks(self, database: Database) -> None:
        if (now := time.time()) >= self._next_refresh_at:
            self._enqueue_refresh(database, now)
            self._next_refresh_at = now + _REFRESH_SECONDS
        super().deliver_due_tasks(database)

    def _enqueue_refresh(self, database: Database, now: float) -> None:
        """Enqueue a refresh, unless one is queued, another process enqueued one recently, or no alert is firing."""
        is_recent = tasks.c.state.in_(OPEN_STATES) | (tasks.c.created_at > now - _REFRESH_SECONDS / 2)
        query = select(tasks.c.id).where(tasks.c.queue == self.queue, _IS_REFRESH)
        with database.read() as connection:
            has_recent_refresh = connection.scalar(query.where(is_recent).limit(1))
        if not has_recent_refresh and self._read_firing_alerts():
            with database.write() as connection:
                self.handle_silence_change(connection)

    def _update_silence(self, alerts: list[AlertDocument]) -> None:
        """Make this service's silence in Alertmanager match exactly `alerts`, or expire it if there are none.

        Pushing a silenced alert as resolved would instead close its incident while the fault persists.
        """
        client, author = base.get_http_client(), f"pcaserve {self._public_url or ''}".strip()
        silences = client.get(f"{self._api_url}/silences").raise_for_status().json()
        active_silences = (entry for entry in silences if entry["status"]["state"] != "expired")
        silence = next((entry for entry in active_silences if entry["createdBy"] == author), None)
        if alerts:
            now = datetime.now(UTC)
            matchers = [_build_matcher("alert_id", alerts, "id"), _build_matcher("model", alerts, "model")]
            # Alertmanager moves a past start to its own time, and updates or replaces the silence that has the `id`.
            silence = silence or {"startsAt": now - _ALERT_LIFETIME, "createdBy": author, "comment": _SILENCE_COMMENT}
            body = orjson.dumps(silence | {"matchers": matchers, "endsAt": now + _ALERT_LIFETIME})
            client.post(f"{self._api_url}/silences", content=body).raise_for_status()
        elif silence:
            client.delete(f"{self._api_url}/silence/{silence['id']}").raise_for_status()

    def _post_alerts(self, alerts: list[dict[str, Any]]) -> DeliveryFailure | None:
        return base.post_json(self._url, orjson.dumps(alerts)) if alerts else None

    def _convert_alert(self, alert: AlertDocument) -> dict[str, Any]:
        now, url = datetime.now(UTC), base.build_alert_url(self._public_url, alert["id"])
        # Labels identify the alert, so they exclude the version, which changes for a series alert.
        labels = {key: alert[key] for key in ("model", "rule", "series", "severity")}
        labels |= {"alertname": "Pcaserve" + alert["rule"].title().replace("_", ""), "alert_id": alert["id"]}
        annotations = {key: alert[key] for key in ("version", "peak_score", "reason")} | {"summary": alert["message"]}
        return {
            "labels": {name: str(value) for name, value in labels.items() if value is not None},
            "annotations": {name: str(value) for name, value in annotations.items() if value is not None},
            # An event time may be ahead of the clock, and Alertmanager rejects an end before the start.
            "startsAt": min(datetime.fromisoformat(alert["started_at"]), now),
            "endsAt": now if alert["resolved_at"] else now + _ALERT_LIFETIME,
        } | ({"generatorURL": url} if url else {})


def _build_matcher(label: str, alerts: list[AlertDocument], key: str) -> dict[str, Any]:
    """Return a matcher of the alerts whose `label` is the value of `key` in any of `alerts`."""
    patterns = sorted({re.escape(str(alert[key])) for alert in alerts})
    return {"name": label, "value": "|".join(patterns), "isRegex": True}
