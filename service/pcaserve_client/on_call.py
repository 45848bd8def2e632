"""Calls on alert details, acknowledgements, silences and notifications."""

from datetime import datetime

from pcaserve_client.schemas import Alert, AlertDetail, NotificationTest, ReceiverResult, Silence
from pcaserve_client.transport import Transport, format_path


class OnCallCalls(Transport):
    async def get_alert(self, alert_id: int) -> AlertDetail:
        """Return one alert, with a timeline of its score and of its top features' observed and expected values."""
        return await self._request_json("GET", format_path("/v1/alerts/{}", alert_id))

    async def acknowledge_alert(self, alert_id: int, comment: str | None = None) -> Alert:
        """Mark the alert as acknowledged by this client's key. Its state does not change."""
        path = format_path("/v1/alerts/{}/acknowledge", alert_id)
        return await self._request_json("POST", path, json={"comment": comment}, is_idempotent=True)

    async def create_silence(
        self,
        name: str,
        ends_at: datetime | str,
        *,
        starts_at: datetime | str | None = None,
        series: str | None = None,
        rule: str | None = None,
        comment: str | None = None,
    ) -> Silence:
        """Suppress the notifications of a model, `series` or `rule` until `ends_at`. Times need a time zone."""
        body = {"model": name, "series": series, "rule": rule, "starts_at": starts_at, "ends_at": ends_at}
        return await self._request_json("POST", "/v1/silences", json=body | {"comment": comment})

    async def list_silences(
        self, name: str | None = None, *, state: str | None = None, limit: int | None = None
    ) -> list[Silence]:
        """List silences, newest first. `state` is `pending`, `active` or `expired`."""
        return await self._list_items("/v1/silences", {"model": name, "state": state}, limit)

    async def delete_silence(self, silence_id: int) -> None:
        """End a silence now. Its alerts are sent if they are still firing."""
        await self._send_with_retries("DELETE", format_path("/v1/silences/{}", silence_id))

    async def test_notifications(self) -> list[ReceiverResult]:
        """Send a test notification to every configured receiver, and return the result of each."""
        document: NotificationTest = await self._request_json("POST", "/v1/notifications/test")
        return document["items"]
