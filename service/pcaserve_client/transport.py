"""Authentication, retries, pagination and error mapping, written once for blocking and asynchronous I/O."""

import json
import os
import random
import re
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, TypeVar
from urllib.parse import urlencode

import httpx2

from pcaserve_client import errors
from pcaserve_client.errors import Invalid, Misconfigured, PcaserveError, Unavailable
from pcaserve_client.file_io import write_file
from pcaserve_client.upload import FilePath, Upload

T = TypeVar("T")
Options = Mapping[str, Any]

DEFAULT_URL = "http://127.0.0.1:8000"

_ERROR_CLASSES: dict[int, type[PcaserveError]] = {
    400: errors.Unreadable,
    401: errors.Unauthenticated,
    403: errors.Forbidden,
    404: errors.NotFound,
    406: errors.NotAcceptable,
    409: errors.Conflict,
    413: errors.TooLarge,
    415: errors.UnsupportedType,
    422: errors.Invalid,
    502: errors.Unavailable,
    503: errors.Unavailable,
    504: errors.Unavailable,
    507: errors.StorageFull,
}
_CONNECT_ERRORS = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)
_CONNECT_TIMEOUT_SECONDS = 10
_PAGE_SIZE = 1_000
_MIN_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 0.2, 30


class Transport(ABC):
    """The base class of every group of API calls.

    All request logic is written as coroutines over the abstract primitives. `AsyncClient` implements them with
    asynchronous I/O. `Client` implements them with blocking I/O, so its coroutines finish without suspending.
    """

    def __init__(
        self, url: str | None = None, api_key: str | None = None, *, timeout: float | None = 600, retries: int = 3
    ) -> None:
        base_url = _parse_url(url or os.environ.get("PCASERVE_URL") or DEFAULT_URL)
        api_key = (api_key or os.environ.get("PCASERVE_API_KEY", "")).strip()
        # The HTTP library's own error message would contain the key.
        if not (api_key.isascii() and api_key.isprintable()):
            raise Misconfigured("bad_key", "The API key must consist of printable ASCII characters.")
        self.url = str(base_url.copy_with(userinfo=b"")).rstrip("/")
        self.retries = retries
        self._headers = {"User-Agent": "pcaserve-client"} | ({"Authorization": f"Bearer {api_key}"} if api_key else {})
        self._open_pool(
            auth=(base_url.username, base_url.password) if base_url.userinfo else None,
            timeout=httpx2.Timeout(timeout, connect=_CONNECT_TIMEOUT_SECONDS),
        )

    @abstractmethod
    def _open_pool(self, **http_options: Any) -> None:
        """Create the connection pool."""

    @abstractmethod
    async def _send_request(
        self, method: str, url: str, headers: Mapping[str, str], body: Upload | None
    ) -> httpx2.Response:
        """Send one request and read its response."""

    @abstractmethod
    async def _sleep(self, seconds: float) -> None:
        """Pause the calling task or thread."""

    @abstractmethod
    async def _run_blocking(self, function: Callable[..., T], *args: Any) -> T:
        """Call a function that reads files or converts tables, without blocking an event loop."""

    async def _send_with_retries(
        self,
        method: str,
        path: str,
        options: Options | None = None,
        *,
        body: Upload | None = None,
        json: object = None,
        headers: Mapping[str, str] | None = None,
        is_idempotent: bool = False,
    ) -> httpx2.Response:
        """Send a request with `options` as its query, and return the response or raise its `PcaserveError`.

        If `is_idempotent` is true or `method` is GET, the request is retried even if it may have been processed.
        """
        if json is not None:
            body = Upload.from_json(json)
        headers = {**self._headers, **(body.headers if body else {}), **(headers or {})}
        query = _encode_query(options or {})
        url = f"{self.url}{path}?{query}" if query else self.url + path
        is_idempotent, attempt = is_idempotent or method == "GET", 0
        while True:
            backoff_seconds = _MIN_BACKOFF_SECONDS * 2**attempt
            try:
                response = await self._send_request(method, url, headers, body)
            except httpx2.InvalidURL as cause:
                raise Invalid("invalid_option", f"The options cannot be encoded in a URL: {cause}.") from None
            except httpx2.RequestError as cause:
                error: PcaserveError = self._build_network_error(cause)
                # After a read timeout the server is probably still processing, and a retry would add to its load.
                is_retryable = isinstance(cause, _CONNECT_ERRORS) or (is_idempotent and error.code != "timeout")
            else:
                if response.is_success:
                    return response
                error = self._build_response_error(response)
                is_retryable = error.code == "busy" or (is_idempotent and isinstance(error, Unavailable))
                if (retry_after := response.headers.get("retry-after", "")).isdecimal():
                    backoff_seconds = max(backoff_seconds, int(retry_after))
            if not is_retryable or attempt >= self.retries:
                raise error
            await self._sleep(min(backoff_seconds, _MAX_BACKOFF_SECONDS) * random.uniform(1, 1.25))
            attempt += 1

    async def _request_json(self, method: str, path: str, options: Options | None = None, **request_options: Any) -> T:
        """Call `_send_with_retries`, and return the JSON body as the type that the caller declares."""
        response = await self._send_with_retries(method, path, options, **request_options)
        try:
            document: T = json.loads(response.content)
        except ValueError:
            raise self._build_response_error(response) from None
        return document

    async def _create_resource(
        self, path: str, options: Options, body: Upload | None, idempotency_key: str | None = None
    ) -> T:
        """Send a POST with an `Idempotency-Key`, so that a retry cannot create the resource twice."""
        headers = {"Idempotency-Key": idempotency_key or uuid.uuid4().hex}
        return await self._request_json("POST", path, options, body=body, headers=headers, is_idempotent=True)

    async def _list_items(self, path: str, options: Options | None = None, limit: int | None = None) -> list[Any]:
        """Return the items of all pages, or the first `limit` of them."""
        items: list[Any] = []
        query = {**(options or {}), "limit": min(limit or _PAGE_SIZE, _PAGE_SIZE)}
        while True:
            page: dict[str, Any] = await self._request_json("GET", path, query)
            items += page["items"]
            if not page["next"] or (limit is not None and len(items) >= limit):
                return items[:limit]
            query["cursor"] = page["next"]

    async def _download_file(
        self, path: str, options: Options, file: FilePath | None, is_private: bool = False
    ) -> bytes:
        """Return the body of a GET request, and also write it to `file` if that is given."""
        content = (await self._send_with_retries("GET", path, options)).content
        if file is not None:
            await self._run_blocking(write_file, file, content, is_private)
        return content

    def _build_network_error(self, cause: httpx2.RequestError) -> Unavailable:
        reason = str(cause).rstrip(".") or type(cause).__name__
        if isinstance(cause, _CONNECT_ERRORS):
            return Unavailable("unreachable", f"Cannot connect to {self.url}: {reason}.")
        code = "timeout" if isinstance(cause, httpx2.TimeoutException) else "connection_lost"
        return Unavailable(code, f"No response from {self.url}: {reason}. The request may have been processed.")

    def _build_response_error(self, response: httpx2.Response) -> PcaserveError:
        status = response.status_code
        detail = f"The response {status} {response.reason_phrase} from {self.url} is not a pcaserve response."
        problem = {"status": status, "code": "unexpected_reply", "detail": detail}
        if response.headers.get("content-type", "").startswith("application/problem+json"):
            problem |= response.json()
        return parse_problem(problem)


def parse_problem(problem: Mapping[str, Any]) -> PcaserveError:
    """Return the exception for an RFC 9457 problem document."""
    members = {name: value for name, value in problem.items() if name not in ("type", "title") and value is not None}
    return _ERROR_CLASSES.get(problem["status"], PcaserveError).from_dict(members)


def format_path(template: str, *segments: object) -> str:
    """Fill the `{}` fields of a URL path with validated segments.

    Percent-encoding is not sufficient: servers and proxies decode `..` and `/`, which would select another route.
    """
    for segment in map(str, segments):
        if not re.fullmatch("[A-Za-z0-9_@-]+", segment):
            raise Invalid("invalid_name", f"The name {segment[:80]!r} must consist of letters, digits, - and _.")
    return template.format(*segments)


def to_list(value: Any) -> list[Any]:
    """Return the items of a list option, which may be given as one value, any iterable or None."""
    is_collection = isinstance(value, Iterable) and not isinstance(value, str)
    return [item for item in (value if is_collection else [value]) if item is not None]


def _parse_url(text: str) -> httpx2.URL:
    with suppress(httpx2.InvalidURL):
        url = httpx2.URL(str(text))
        if url.scheme in ("http", "https") and url.host:
            return url
    raise Misconfigured("bad_url", f"The server URL must start with http:// or https://, as in {DEFAULT_URL}.")


def _encode_query(options: Options) -> str:
    """Encode options as a query string, in which a list repeats its key and None is omitted."""
    pairs = []
    for name, value in options.items():
        if value is None:
            continue
        if isinstance(value, Mapping):
            if name != "tags":
                raise Invalid("invalid_option", f"{name} must be a value or a list, not a mapping.", option=name)
            value = [f"{key}={item}" for key, item in value.items()]
        items = to_list(value)
        if name == "features" and not items:  # an omitted `features` would select every column
            raise Invalid("invalid_option", "features must name at least one column.", option=name)
        pairs += [(name, _format_query_value(item)) for item in items]
    return urlencode(pairs)


def _format_query_value(value: object) -> str:
    if isinstance(value, datetime):
        return value.isoformat()
    return str(value).lower() if isinstance(value, bool) else str(value)
