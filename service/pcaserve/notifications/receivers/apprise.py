"""Sends messages to chat, pager and mail services through Apprise."""

import logging
from contextvars import ContextVar
from functools import cache
from typing import Any, Self

lazy import apprise
lazy import requests
lazy from apprise.plugins.jira import JIRA_API_LOOKUP, NotifyJira
lazy from apprise.plugins.opsgenie import OPSGENIE_API_LOOKUP, NotifyOpsgenie
lazy from apprise.plugins.pagerduty import NotifyPagerDuty
lazy from requests import Response
lazy from requests.adapters import HTTPAdapter

from pcaserve.errors import Misconfigured
from pcaserve.notifications.receivers import base
from pcaserve.notifications.receivers.base import AlertReader, DeliveryFailure, Message, Receiver
from pcaserve.settings import Settings

_NOTIFY_TYPES = {"critical": "failure", "warning": "warning", "resolved": "success"}
# The attribute in which the plugin of an incident service takes its deduplication key.
_INCIDENT_KEY_ATTRIBUTES = ("dedup", "entity_id", "external_id", "thirdparty", "alias")
_responses: ContextVar[list[Response]] = ContextVar("responses")


class AppriseReceiver(Receiver):
    """A receiver of one `Message` per group of alerts."""

    QUEUE_PREFIX = "notification-"
    IS_GROUPED = True

    def __init__(self, entry_number: int, url: str) -> None:
        super().__init__(f"notification-{entry_number}", url)
        _configure_apprise()
        if self._create_plugin() is None:
            message = f"PCASERVE_NOTIFICATION_URLS: entry {entry_number} is not a valid Apprise URL."
            raise Misconfigured("bad_setting", message)

    @classmethod
    def from_settings(cls, settings: Settings, read_firing_alerts: AlertReader) -> list[Self]:
        urls = settings.notification_urls.get_secret_value().split() if settings.notification_urls else []
        return [cls(entry_number, url) for entry_number, url in base.enumerate_unique_urls(urls)]

    def send_payload(self, delivery_id: str, payload: Message) -> DeliveryFailure | None:
        plugin = self._create_plugin()
        if attribute := _find_incident_key_attribute(plugin):
            setattr(plugin, attribute, payload["incident_key"])
            plugin.action = "map"  # a success notification resolves the incident
        if isinstance(plugin, NotifyPagerDuty):
            plugin.click = payload["url"] or plugin.click
        responses: list[Response] = []
        with _responses.set(responses):
            if payload["status"] == "resolved" and isinstance(plugin, NotifyOpsgenie | NotifyJira):
                is_delivered = _close_alert_by_alias(plugin, payload["body"])
            else:
                is_delivered = apprise.Apprise(plugin).notify(
                    payload["body"],
                    payload["title"],
                    _NOTIFY_TYPES[payload["status"]],
                    body_format=apprise.NotifyFormat.TEXT,  # makes Apprise escape feature and series names
                    timeout=2 * base.REQUEST_TIMEOUT_SECONDS,
                )
        return None if is_delivered else _build_failure(responses)

    def send_test_notification(self, delivery_id: str) -> DeliveryFailure | None:
        title, body = "Test notification from pcaserve", "This receiver is configured correctly. No action is required."
        message = Message(title=title, body=body, status="warning", incident_key=delivery_id, url=None)
        failure = self.send_payload(delivery_id, message)
        if failure or not _find_incident_key_attribute(self._create_plugin()):
            return failure
        return self.send_payload(delivery_id, message | {"status": "resolved"})

    def _create_plugin(self) -> Any:
        """Return a new Apprise plugin for the URL, or None if the URL is invalid."""
        asset = apprise.AppriseAsset(app_id="pcaserve", app_desc="pcaserve", async_mode=False)
        plugin = apprise.Apprise.instantiate(self._url, asset=asset)
        # By default, Apprise does not truncate a message that exceeds the service's length limit.
        if plugin is not None and plugin.overflow_mode == apprise.OverflowMode.UPSTREAM:
            plugin.overflow_mode = apprise.OverflowMode.TRUNCATE
        return plugin


def _find_incident_key_attribute(plugin: Any) -> str | None:
    """Return the name of the deduplication key attribute of `plugin`, or None if its service has no incidents."""
    if "map" not in plugin.template_args.get("action", {}).get("values", ()):
        return None
    return next((name for name in _INCIDENT_KEY_ATTRIBUTES if hasattr(plugin, name)), None)


def _close_alert_by_alias(plugin: Any, note: str) -> Any:
    """Close the Opsgenie or Jira alert that has the alias of `plugin`, and return whether the request succeeded.

    Apprise closes an alert only by the request id in its own store, which replicas and restarts do not share.
    """
    api_urls = JIRA_API_LOOKUP if isinstance(plugin, NotifyJira) else OPSGENIE_API_LOOKUP
    url, body = f"{api_urls[plugin.region_name]}/{plugin.alias}/close", {"source": "pcaserve", "note": note}
    return plugin._fetch(requests.post, url, body, {"identifierType": "alias"})[0]


def _build_failure(responses: list[Response]) -> DeliveryFailure:
    for response in responses:
        if not response.ok:
            return DeliveryFailure.from_response(response.status_code, response.headers.get("retry-after"))
    return DeliveryFailure("AppriseError")


@cache
def _configure_apprise() -> None:
    """Disable Apprise's log, which quotes URLs, and record the HTTP responses of its plugins in `_responses`.

    Apprise reports only success or failure, and each plugin calls `requests` directly, so the transport adapter is
    the only layer in which a status code and a `Retry-After` header can be read.
    """
    logging.getLogger("apprise").disabled = True
    send_request = HTTPAdapter.send

    def send_recorded_request(*arguments: Any, **options: Any) -> Response:
        response = send_request(*arguments, **options)
        _responses.get([]).append(response)
        return response

    HTTPAdapter.send = send_recorded_request  # type: ignore[method-assign]
