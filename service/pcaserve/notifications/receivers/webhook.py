"""Webhooks, signed as the Standard Webhooks specification requires."""

import base64
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Self

import orjson
lazy from standardwebhooks import Webhook

from pcaserve.errors import Misconfigured
from pcaserve.notifications.receivers import base
from pcaserve.notifications.receivers.base import AlertReader, DeliveryFailure, Receiver
from pcaserve.settings import Settings

_MIN_SECRET_BYTES = 24


class WebhookReceiver(Receiver):
    """A receiver of one signed request per event."""

    QUEUE_PREFIX = "webhook-"

    def __init__(self, entry_number: int, url: str, secret: str) -> None:
        base.validate_http_url(url, f"PCASERVE_WEBHOOK_URLS: entry {entry_number}")
        super().__init__(f"webhook-{entry_number}", url)
        self.label = entry_number
        self._secret = _decode_secret(secret)

    @classmethod
    def from_settings(cls, settings: Settings, read_firing_alerts: AlertReader) -> list[Self]:
        secret = settings.webhook_secret.get_secret_value().strip() if settings.webhook_secret else ""
        urls = [url.get_secret_value() for url in settings.webhook_urls]
        return [cls(entry_number, url, secret) for entry_number, url in base.enumerate_unique_urls(urls)]

    def send_payload(self, delivery_id: str, payload: Any) -> DeliveryFailure | None:
        body, now = orjson.dumps(payload, option=orjson.OPT_UTC_Z), datetime.now(UTC)
        headers = {
            "webhook-id": delivery_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": Webhook(self._secret).sign(delivery_id, now, body),
        }
        return base.post_json(self._url, body, headers)

    def send_test_notification(self, delivery_id: str) -> DeliveryFailure | None:
        event = {"type": "notification.test", "timestamp": datetime.now(UTC), "data": {}}
        return self.send_payload(delivery_id, event)


def _decode_secret(secret_text: str) -> bytes:
    base64_text = secret_text.removeprefix("whsec_").rstrip("=")
    with suppress(ValueError):
        secret = base64.b64decode(base64_text + "=" * (-len(base64_text) % 4), validate=True)
        if secret_text.startswith("whsec_") and len(secret) >= _MIN_SECRET_BYTES:
            return secret
    raise Misconfigured(
        "bad_setting",
        f"PCASERVE_WEBHOOK_URLS requires PCASERVE_WEBHOOK_SECRET: whsec_ followed by at least {_MIN_SECRET_BYTES} "
        "bytes in base64. Generate one, and configure the receivers with the same value:\n"
        "  export PCASERVE_WEBHOOK_SECRET=whsec_$(openssl rand -base64 32)",
    )
