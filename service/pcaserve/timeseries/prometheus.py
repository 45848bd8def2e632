"""Reads range queries from the configured Prometheus into rows."""

import time
from collections.abc import Iterator
from functools import cache
from itertools import compress
from typing import Any

import msgspec
import numpy as np
lazy import httpx2

from pcaserve.cancellation import raise_if_cancelled
from pcaserve.errors import Conflict, Invalid, TooLarge, Unavailable
from pcaserve.memory_budget import reserve_memory
from pcaserve.model.time_series.fitting import MAX_CELLS
from pcaserve.model.time_series.rows import DEFAULT_SERIES, SeriesRows
from pcaserve.model.time_series_schemas import PrometheusQuery, parse_time
from pcaserve.model.timestamps import MICROSECONDS
from pcaserve.settings import Settings

# Prometheus rejects a query of more than 11,000 points per series.
_MAX_POINTS = 10_000
# The first request finds the number of series. Later ones are sized for this many samples per response.
_FIRST_POINTS, _TARGET_SAMPLES = 50, 500_000
_MAX_STEPS = 10_000_000
_TIMEOUT_SECONDS = 60


class _Series(msgspec.Struct):
    metric: dict[str, str]
    values: list[tuple[float, str]] = []


class _RangeResult(msgspec.Struct):
    result: list[_Series]


class _Response(msgspec.Struct):
    status: str
    data: _RangeResult | None = None
    error: str = ""


class PrometheusClient:
    """A connection to `PCASERVE_PROMETHEUS_URL`. Timestamps are in microseconds, and multiples of the step."""

    def __init__(self, settings: Settings, query: PrometheusQuery) -> None:
        self._query = query
        self.step = round(query.step_seconds * MICROSECONDS)
        self._client = _create_http_client(get_prometheus_url(settings))

    def read_rows(self) -> SeriesRows:
        """Read the query's whole range."""
        now, query = time.time(), self._query
        start, end = (round(parse_time(bound, now) * MICROSECONDS) for bound in (query.start, query.end))
        # Prometheus repeats the last sample for five minutes into the future.
        end = min(end, int(now * MICROSECONDS))
        if not 0 <= (end - start) // self.step <= _MAX_STEPS:
            message = f"From prometheus.start to prometheus.end there must be 1 to {_MAX_STEPS:,} steps, in the past."
            raise Invalid("invalid_option", message, option="prometheus")
        windows, cell_count = [], 0
        for window, _ in self.read_windows(start, end):
            if (cell_count := cell_count + window.values.size) > MAX_CELLS:
                message = f"The queries return more than {MAX_CELLS:,} cells (steps × series × queries)."
                raise TooLarge("too_many_cells", message, hint="Use a shorter range, or a longer step.")
            reserve_memory(3 * window.values.nbytes)
            windows.append(window)
        for index, name in enumerate(query.queries):
            if all(np.isnan(window.values[:, index]).all() for window in windows):
                message = f"The query {name!r} has no samples from start to end."
                raise Invalid("prometheus_no_data", message, column=name)
        return SeriesRows.from_blocks(windows)

    def read_windows(self, start: int, end: int) -> Iterator[tuple[SeriesRows, int]]:
        """Yield the rows from `start` to `end` in consecutive windows, each with its last timestamp."""
        first_step, last_step, point_count = -(-start // self.step), end // self.step, _FIRST_POINTS
        while first_step <= last_step:
            raise_if_cancelled()
            step_count = min(point_count, last_step - first_step + 1)
            rows = self._read_window(first_step * self.step, step_count)
            first_step += step_count
            yield rows, (first_step - 1) * self.step
            cells_per_step = max(len(rows.names), 1) * len(self._query.queries)
            point_count = min(max(_TARGET_SAMPLES // cells_per_step, 1), _MAX_POINTS, 8 * point_count)

    def _read_window(self, start: int, point_count: int) -> SeriesRows:
        """Return one row for each series and step at which any query has a finite value."""
        columns, grids = self._query.queries, dict[str, Any]()
        for index, (column, expression) in enumerate(columns.items()):
            seen_names = set()
            for series in self._request_range(column, expression, start, point_count):
                name = self._get_series_name(column, series)
                samples = np.array(series.values, np.float64).reshape(-1, 2)
                steps = np.rint((samples[:, 0] * MICROSECONDS - start) / self.step).astype(np.intp)
                if name not in grids:
                    grids[name] = np.full((point_count, len(columns)), np.nan)
                # Labels may change over time, as when a pod restarts. Only series that overlap are ambiguous.
                if name in seen_names and not np.isnan(grids[name][steps, index]).all():
                    raise self._build_ambiguity_error(column, "several series" + (name and f" for {name!r}"))
                seen_names.add(name)
                grids[name][steps, index] = np.where(np.isfinite(samples[:, 1]), samples[:, 1], np.nan)
        values = np.array(list(grids.values())).reshape(len(grids), point_count, len(columns))
        has_value = ~np.isnan(values).all(axis=2)
        has_rows = has_value.any(axis=1)
        codes, steps = np.nonzero(has_value[has_rows])
        names = list(compress(grids, has_rows))
        return SeriesRows(values[has_value], start + steps * self.step, codes, names)

    def _request_range(self, column: str, expression: str, start: int, point_count: int) -> list[_Series]:
        form = {
            "query": expression,
            "start": f"{start / MICROSECONDS:.3f}",
            "end": f"{(start + (point_count - 1) * self.step) / MICROSECONDS:.3f}",
            "step": f"{self.step // 1_000}ms",
        }
        try:
            response = self._client.post("api/v1/query_range", data=form)
        except httpx2.HTTPError as error:
            # The error's text may contain the URL, including its password.
            raise Unavailable("prometheus_unavailable", f"Prometheus is unreachable: {type(error).__name__}.") from None
        try:
            body = msgspec.json.decode(response.content, type=_Response)
        except msgspec.DecodeError:
            body = _Response("error", error="the response is not that of a range query")
        if body.status == "success" and body.data:
            return body.data.result
        message = f"Prometheus returned status {response.status_code} for the query {column!r}: {body.error[:500]}."
        if response.status_code in (400, 422):
            raise Invalid("prometheus_query_failed", message, column=column)
        raise Unavailable("prometheus_unavailable", message)

    def _get_series_name(self, column: str, series: _Series) -> str:
        if (label := self._query.series_label) is None:
            return DEFAULT_SERIES
        if label not in series.metric:
            raise self._build_ambiguity_error(column, f"a series without the label {label!r}")
        return series.metric[label]

    def _build_ambiguity_error(self, column: str, description: str) -> Invalid:
        label = self._query.series_label
        return Invalid(
            "prometheus_ambiguous_series",
            f"The query {column!r} returns {description}.",
            hint=f"Aggregate it, as in sum by ({label}) (...)." if label else "Set series_label, or aggregate it.",
            column=column,
        )


@cache
def _create_http_client(url: str) -> httpx2.Client:
    """Return the process's client. Creating one per poll would load the CA certificates each time."""
    return httpx2.Client(base_url=url, timeout=_TIMEOUT_SECONDS, limits=httpx2.Limits(max_keepalive_connections=0))


def get_prometheus_url(settings: Settings) -> str:
    if settings.prometheus_url is None:
        raise Conflict("prometheus_not_configured", "PCASERVE_PROMETHEUS_URL is not set on the server.")
    return settings.prometheus_url.get_secret_value()
