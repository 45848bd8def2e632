"""Calls on traffic statistics, alerts and alert rules."""

from collections.abc import Iterable
from typing import Any, Literal

from pcaserve_client.schemas import Alert, Rule, Traffic
from pcaserve_client.transport import Transport, format_path


class MonitoringCalls(Transport):
    async def monitor(self, model: str, span: Literal["hour", "day", "month"] | None = None) -> Traffic:
        """Return a version's traffic statistics for the last hour, day or month."""
        return await self._request_json("GET", format_path("/v1/models/{}/monitor", model), {"span": span})

    async def alerts(
        self,
        name: str | None = None,
        *,
        state: str | None = None,
        rule: str | None = None,
        series: str | None = None,
        severity: str | None = None,
        limit: int | None = None,
    ) -> list[Alert]:
        """List alerts, newest first. `state` is `firing` or `resolved`, and `severity` is `critical` or `warning`."""
        filters = {"model": name, "state": state, "rule": rule, "series": series, "severity": severity}
        return await self._list_items("/v1/alerts", filters, limit)

    async def alert_rules(self, name: str) -> list[Rule]:
        """List a model's alert rules, with their thresholds."""
        return await self._request_rules("GET", name)

    async def set_alert_rules(self, name: str, rules: Iterable[Rule]) -> list[Rule]:
        """Replace a model's alert rules. An omitted rule or threshold is reset to its default."""
        return await self._request_rules("PUT", name, json={"items": list(rules)})

    async def metrics(self) -> str:
        """Return the server's metrics in the Prometheus text format."""
        return (await self._send_with_retries("GET", "/metrics")).text

    async def _request_rules(self, method: str, name: str, **request_options: Any) -> list[Rule]:
        path = format_path("/v1/models/{}/alert-rules", name)
        document: dict[str, list[Rule]] = await self._request_json(method, path, **request_options)
        return document["items"]
