"""`AsyncClient` and `Client`: the API calls over asynchronous and over blocking I/O."""

__lazy_modules__ = ["anyio", "anyio.to_thread"]

import time
import weakref
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import httpx2
from anyio import sleep
from anyio.to_thread import run_sync

from pcaserve_client.analysis import AnalysisCalls
from pcaserve_client.archives import ArchiveCalls
from pcaserve_client.keys import KeyCalls
from pcaserve_client.monitoring import MonitoringCalls
from pcaserve_client.on_call import OnCallCalls
from pcaserve_client.registry import RegistryCalls
from pcaserve_client.scoring import ScoringCalls
from pcaserve_client.time_series import TimeSeriesCalls
from pcaserve_client.upload import Upload

P = ParamSpec("P")
T = TypeVar("T")


class _Calls(
    TimeSeriesCalls, OnCallCalls, ScoringCalls, RegistryCalls, ArchiveCalls, AnalysisCalls, MonitoringCalls, KeyCalls
):
    """All API calls, independent of the I/O model."""


class AsyncClient(_Calls):
    """The asynchronous client of a pcaserve server, for asyncio or Trio.

    It has the parameters and methods of `Client`, as coroutines. Tasks of one event loop may share an instance. Use it
    as an asynchronous context manager, or await `close`.
    """

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.url!r})"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close the connection pool."""
        await self._http.aclose()

    def _open_pool(self, **http_options: Any) -> None:
        self._http = httpx2.AsyncClient(**http_options)

    async def _send_request(
        self, method: str, url: str, headers: Mapping[str, str], body: Upload | None
    ) -> httpx2.Response:
        content = _stream_body(body) if body else None
        return await self._http.send(httpx2.Request(method, url, headers=headers, content=content))

    async def _sleep(self, seconds: float) -> None:
        await sleep(seconds)

    async def _run_blocking(self, function: Callable[..., T], *args: Any) -> T:
        return await run_sync(function, *args)


async def _stream_body(body: Upload) -> AsyncIterator[bytes]:
    for chunk in body.iter_chunks():
        yield chunk


class _BlockingCalls(_Calls):
    """The API calls as coroutines that block and never suspend."""

    def _open_pool(self, **http_options: Any) -> None:
        self._http = httpx2.Client(**http_options)
        self.close = weakref.finalize(self, self._http.close)

    async def _send_request(
        self, method: str, url: str, headers: Mapping[str, str], body: Upload | None
    ) -> httpx2.Response:
        content = body.iter_chunks() if body else None
        return self._http.send(httpx2.Request(method, url, headers=headers, content=content))

    async def _sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def _run_blocking(self, function: Callable[..., T], *args: Any) -> T:
        return function(*args)


def make_blocking(method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[Any, P], T]:
    """Return a `Client` method that runs a coroutine method to completion, without an event loop."""

    @wraps(method)
    def run_method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            method(self._calls, *args, **kwargs).send(None)
        except StopIteration as stop:
            result: T = stop.value
            return result
        raise RuntimeError(f"{method.__name__} awaited an object other than a Transport method.")

    return run_method


class Client:
    """The blocking client of a pcaserve server. Threads may share an instance.

    A `model` argument is `name`, `name@3` or `name@alias`. Documents are returned as dicts, and failures are raised as
    subclasses of `PcaserveError`.

    Args:
        url: The server's base URL. Defaults to `PCASERVE_URL`, or `http://127.0.0.1:8000`.
        api_key: The API key. Defaults to `PCASERVE_API_KEY`.
        timeout: The read timeout in seconds, or None for no timeout. It must exceed the duration of the longest fit.
        retries: The maximum number of retries of a request that is safe to repeat.
    """

    def __init__(
        self, url: str | None = None, api_key: str | None = None, *, timeout: float | None = 600, retries: int = 3
    ) -> None:
        self._calls = _BlockingCalls(url, api_key, timeout=timeout, retries=retries)

    @property
    def url(self) -> str:
        """The server's base URL, without credentials."""
        return self._calls.url

    @property
    def retries(self) -> int:
        """The maximum number of retries of a request."""
        return self._calls.retries

    @retries.setter
    def retries(self, retries: int) -> None:
        self._calls.retries = retries

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.url!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connection pool."""
        self._calls.close()

    fit = make_blocking(AsyncClient.fit)
    partial_fit = make_blocking(AsyncClient.partial_fit)
    preview = make_blocking(AsyncClient.preview)

    transform = make_blocking(AsyncClient.transform)
    reconstruct = make_blocking(AsyncClient.reconstruct)
    anomaly_score = make_blocking(AsyncClient.anomaly_score)
    explain = make_blocking(AsyncClient.explain)
    score_file = make_blocking(AsyncClient.score_file)

    models = make_blocking(AsyncClient.models)
    versions = make_blocking(AsyncClient.versions)
    history = make_blocking(AsyncClient.history)
    describe = make_blocking(AsyncClient.describe)
    parameters = make_blocking(AsyncClient.parameters)
    set_alias = make_blocking(AsyncClient.set_alias)
    delete_alias = make_blocking(AsyncClient.delete_alias)
    set_component_names = make_blocking(AsyncClient.set_component_names)
    delete = make_blocking(AsyncClient.delete)
    clear_scratch = make_blocking(AsyncClient.clear_scratch)
    health = make_blocking(AsyncClient.health)
    readiness = make_blocking(AsyncClient.readiness)

    download_version = make_blocking(AsyncClient.download_version)
    export_version = make_blocking(AsyncClient.export_version)
    import_version = make_blocking(AsyncClient.import_version)
    import_parameters = make_blocking(AsyncClient.import_parameters)
    import_sklearn = make_blocking(AsyncClient.import_sklearn)

    analysis = make_blocking(AsyncClient.analysis)
    compare = make_blocking(AsyncClient.compare)
    feature_weights = make_blocking(AsyncClient.feature_weights)
    plot = make_blocking(AsyncClient.plot)
    report = make_blocking(AsyncClient.report)

    monitor = make_blocking(AsyncClient.monitor)
    alerts = make_blocking(AsyncClient.alerts)
    alert_rules = make_blocking(AsyncClient.alert_rules)
    set_alert_rules = make_blocking(AsyncClient.set_alert_rules)
    metrics = make_blocking(AsyncClient.metrics)

    start_fit = make_blocking(AsyncClient.start_fit)
    start_partial_fit = make_blocking(AsyncClient.start_partial_fit)
    start_transform = make_blocking(AsyncClient.start_transform)
    start_reconstruct = make_blocking(AsyncClient.start_reconstruct)
    start_anomaly_score = make_blocking(AsyncClient.start_anomaly_score)
    jobs = make_blocking(AsyncClient.jobs)
    job = make_blocking(AsyncClient.job)
    cancel = make_blocking(AsyncClient.cancel)
    wait = make_blocking(AsyncClient.wait)

    create_key = make_blocking(AsyncClient.create_key)
    list_keys = make_blocking(AsyncClient.list_keys)
    delete_key = make_blocking(AsyncClient.delete_key)
    get_identity = make_blocking(AsyncClient.get_identity)

    get_alert = make_blocking(AsyncClient.get_alert)
    acknowledge_alert = make_blocking(AsyncClient.acknowledge_alert)
    create_silence = make_blocking(AsyncClient.create_silence)
    list_silences = make_blocking(AsyncClient.list_silences)
    delete_silence = make_blocking(AsyncClient.delete_silence)
    test_notifications = make_blocking(AsyncClient.test_notifications)

    observe = make_blocking(AsyncClient.observe)
    observations = make_blocking(AsyncClient.observations)
    series = make_blocking(AsyncClient.series)
    reset_series = make_blocking(AsyncClient.reset_series)
    delete_series = make_blocking(AsyncClient.delete_series)
    backtest = make_blocking(AsyncClient.backtest)
    plot_backtest = make_blocking(AsyncClient.plot_backtest)
    start_backtest = make_blocking(AsyncClient.start_backtest)
    refit = make_blocking(AsyncClient.refit)
    source = make_blocking(AsyncClient.source)
    set_source = make_blocking(AsyncClient.set_source)
    delete_source = make_blocking(AsyncClient.delete_source)
