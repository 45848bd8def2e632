"""Calls on time series: observations, series, backtests, refits and the Prometheus source."""

from datetime import datetime
from typing import Any, Literal, Unpack

from pcaserve_client.file_io import write_file
from pcaserve_client.fitting import FittingCalls, build_upload
from pcaserve_client.jobs import JobCalls
from pcaserve_client.options import ReadOptions
from pcaserve_client.schemas import (
    Backtest,
    Job,
    Observation,
    ObservationScores,
    Series,
    SeriesReset,
    Source,
    VersionDocument,
)
from pcaserve_client.transport import format_path
from pcaserve_client.upload import FilePath

Time = datetime | str | float | None


class ObservationOptions(ReadOptions, total=False):
    explain: int


class BacktestOptions(ReadOptions, total=False):
    label_column: str | None
    false_alerts_per_week: float | None


class TimeSeriesCalls(FittingCalls, JobCalls):
    async def observe(self, model: str, table: Any, **options: Unpack[ObservationOptions]) -> ObservationScores:
        """Score new rows against the earlier rows of their series, store them, and evaluate the alert rules.

        `table` has any type that `fit` accepts. The call is idempotent, so a failed request is retried.
        """
        return await self._post_table(format_path("/v1/models/{}/observations", model), table, options)

    async def observations(
        self,
        name: str,
        series: str | None = None,
        *,
        start: Time = None,
        end: Time = None,
        order: Literal["asc", "desc"] = "asc",
        limit: int | None = None,
    ) -> list[Observation]:
        """List stored observations with their scores and expected values, by series and time."""
        query = {"series": series, "start": start, "end": end, "order": order}
        return await self._list_items(format_path("/v1/models/{}/observations", name), query, limit)

    async def series(
        self,
        name: str,
        *,
        state: str | None = None,
        sort: Literal["series", "score"] = "series",
        limit: int | None = None,
    ) -> list[Series]:
        """List a model's series. `state` is `normal`, `learning`, `alerting`, `shifted` or `stale`."""
        return await self._list_items(format_path("/v1/models/{}/series", name), {"state": state, "sort": sort}, limit)

    async def reset_series(self, model: str, series: str | None = None) -> SeriesReset:
        """Reset the baseline of `series`, or of all series, to the current level."""
        path = format_path("/v1/models/{}/series/reset", model)
        return await self._request_json("POST", path, json={"series": series})

    async def delete_series(self, name: str, series: str | None = None) -> None:
        """Delete a series with its stored observations. Omit `series` only for a model without `series_column`."""
        await self._send_with_retries("DELETE", format_path("/v1/models/{}/series", name), {"series": series})

    async def backtest(self, model: str, table: Any, **options: Unpack[BacktestOptions]) -> Backtest:
        """Replay `table` through the alert rules, without storing rows or sending notifications.

        `table` has any type that `fit` accepts, including `{"prometheus": {...}}`.
        """
        return await self._post_table(format_path("/v1/models/{}/backtest", model), table, options)

    async def plot_backtest(
        self,
        model: str,
        table: Any,
        file: FilePath | None = None,
        *,
        format: Literal["svg", "png", "json"] | None = None,
        series: str | None = None,
        **options: Unpack[BacktestOptions],
    ) -> bytes:
        """Return the timeline of a backtest, and also write it to `file`, whose extension is the default `format`."""
        body = await self._run_blocking(build_upload, table)
        query = {**options, "series": series, "plot": format or str(file or "svg").rpartition(".")[2].lower()}
        path = format_path("/v1/models/{}/backtest", model)
        content = (await self._send_with_retries("POST", path, query, body=body, is_idempotent=True)).content
        if file is not None:
            await self._run_blocking(write_file, file, content)
        return content

    async def start_backtest(
        self,
        model: str,
        source: str,
        destination: str | None = None,
        overwrite: bool = False,
        **options: Unpack[BacktestOptions],
    ) -> Job:
        """Start a `backtest` of the files in `source`. With `destination`, it also writes every row's score."""
        return await self._start_job("backtest", model, source, options, destination=destination, overwrite=overwrite)

    async def refit(
        self,
        model: str,
        *,
        start: Time = None,
        end: Time = None,
        promote: bool = False,
        force: bool = False,
        idempotency_key: str | None = None,
    ) -> VersionDocument:
        """Fit a new version with the options of `model`, on the stored observations that had no alert."""
        query = {"start": start, "end": end, "promote": promote, "force": force}
        return await self._create_resource(format_path("/v1/models/{}/refit", model), query, None, idempotency_key)

    async def source(self, name: str) -> Source:
        """Return the state of a model's Prometheus source."""
        return await self._request_json("GET", format_path("/v1/models/{}/source", name))

    async def set_source(self, name: str, enabled: bool = True) -> Source:
        """Start or stop polling the Prometheus queries of the model's fit into its observations."""
        return await self._request_json("PUT", format_path("/v1/models/{}/source", name), json={"enabled": enabled})

    async def delete_source(self, name: str) -> None:
        """Stop polling Prometheus."""
        await self._send_with_retries("DELETE", format_path("/v1/models/{}/source", name), is_idempotent=True)
