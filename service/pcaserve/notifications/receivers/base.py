"""The base class of receivers, with ordered, at-least-once delivery of a queue.

A URL may contain a secret, so none is stored or logged.
"""

import hashlib
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypedDict
from urllib.parse import urlsplit

from sqlalchemy import Connection, select
lazy import httpx2

from pcaserve.database import Database
from pcaserve.database.schema.tasks import tasks
from pcaserve.database.task_queue import Lease, LeaseLostError, claim_task
from pcaserve.errors import Misconfigured
from pcaserve.logs import log_event
from pcaserve.settings import Settings

type AlertDocument = dict[str, Any]  # an alert as the REST API returns it
type AlertReader = Callable[[], list[AlertDocument]]

REQUEST_TIMEOUT_SECONDS = 10
_LEASE_SECONDS = 25
_MAX_BACKOFF_SECONDS = 60
_MAX_RETRY_AFTER_SECONDS = 86_400
_RETRY_TIMEOUT_SECONDS = 3 * 86_400
# These statuses may mean that the receiver will never accept this message, which blocks all later ones.
_REJECTION_ERRORS = ("HTTP 400", "HTTP 413", "HTTP 422")
_REJECTION_RETRY_TIMEOUT_SECONDS = 3_600
_GONE_ERROR = "HTTP 410"


class Message(TypedDict):
    """The payload for a group of alerts."""

    title: str
    body: str
    status: Literal["critical", "warning", "resolved"]
    incident_key: str  # the same in the messages that open, update and resolve one incident
    url: str | None


class DeliveryFailure(NamedTuple):
    error: str  # "HTTP 503", or the name of an exception class
    retry_after_seconds: float = 0

    @classmethod
    def from_response(cls, status_code: int, retry_after: str | None) -> Self:
        """Build the failure of a response. `retry_after` is its `Retry-After` header: seconds, or an HTTP date."""
        delay_seconds = 0.0
        with suppress(ValueError, OverflowError):
            if retry_after and retry_after.isdecimal():
                delay_seconds = int(retry_after)
            elif retry_after:
                delay_seconds = parsedate_to_datetime(retry_after).timestamp() - time.time()
        return cls(f"HTTP {status_code}", min(delay_seconds, _MAX_RETRY_AFTER_SECONDS))


class Receiver(ABC):
    """A destination with its own queue, so that it receives its events in order and delays no other receiver."""

    QUEUE_PREFIX: ClassVar[str]
    IS_GROUPED: ClassVar[bool] = False  # whether a payload is a `Message` instead of one alert event

    def __init__(self, name: str, url: str) -> None:
        self.name = name
        self.label: int | str = name  # identifies the receiver in logs and metrics
        self.queue = self.QUEUE_PREFIX + hashlib.sha256(url.encode()).hexdigest()[:32]
        self._url = url
        self._enabled_at = time.time()

    @classmethod
    @abstractmethod
    def from_settings(cls, settings: Settings, read_firing_alerts: AlertReader) -> list[Self]:
        """Return the configured receivers of this type. Raise `Misconfigured` if a setting is invalid."""

    @abstractmethod
    def send_payload(self, delivery_id: str, payload: Any) -> DeliveryFailure | None:
        """Make one delivery attempt. Return None on success."""

    @abstractmethod
    def send_test_notification(self, delivery_id: str) -> DeliveryFailure | None:
        """Send a test notification, and resolve the incident that it opens. Return None on success."""

    def build_payloads(self, events: Sequence[dict[str, Any]]) -> Sequence[Any]:
        """Return the payloads of the deliveries that carry `events`. By default, each event is one delivery."""
        return events

    def handle_silence_change(self, connection: Connection) -> None:  # noqa: B027
        """React, within the caller's transaction, to a change in which of the sent alerts are silenced."""

    def deliver_due_tasks(self, database: Database) -> None:
        """Send the queued tasks in order, until the queue is empty or its first task must be retried later."""
        while lease := claim_task(database, self.queue, _LEASE_SECONDS, in_order=True):
            is_disabled = self._is_receiver_disabled(database)
            failure = DeliveryFailure(_GONE_ERROR) if is_disabled else self.send_payload(lease.id, lease.payload)
            self._record_attempt(database, lease, failure)

    def _is_receiver_disabled(self, database: Database) -> bool:
        """Return whether the receiver has returned HTTP 410 since process start, with no later success."""
        # `due_at` is the end of a finished task's last lease, and the queue's index is ordered by it.
        query = select(tasks.c.outcome, tasks.c.updated_at).filter_by(queue=self.queue).order_by(tasks.c.due_at.desc())
        with database.read() as connection:
            failure = connection.execute(query.filter_by(state="failed").limit(1)).first()
            if not failure or failure.outcome != _GONE_ERROR or failure.updated_at < self._enabled_at:
                return False
            later_successes = query.filter_by(state="succeeded").where(tasks.c.updated_at > failure.updated_at)
            return connection.execute(later_successes.limit(1)).first() is None

    def _record_attempt(self, database: Database, lease: Lease, failure: DeliveryFailure | None) -> None:
        error = failure and failure.error
        log_fields = {"receiver": self.label, "webhook_id": lease.id, "attempt": lease.attempt, "error": error}
        timeout = _REJECTION_RETRY_TIMEOUT_SECONDS if error in _REJECTION_ERRORS else _RETRY_TIMEOUT_SECONDS
        with suppress(LeaseLostError), database.write() as connection:
            if failure is None:
                lease.complete_task(connection)
                log_event("webhook_delivered", "info", **log_fields)
            elif error == _GONE_ERROR or time.time() - lease.created_at > timeout:
                lease.fail_task(connection, error)
                log_event("webhook_abandoned", "error", **log_fields)
            else:
                lease.postpone_task(connection, max(compute_backoff(lease.attempt), failure.retry_after_seconds), error)
                log_event("webhook_failed", "warning", **log_fields)


def compute_backoff(attempt: int) -> float:
    """Return the delay in seconds after the given failed attempt, counted from 1: exponential, with jitter."""
    return min(2.0 ** min(attempt - 1, 16), _MAX_BACKOFF_SECONDS) * random.uniform(0.8, 1)


def post_json(url: str, body: bytes, headers: dict[str, str] | None = None) -> DeliveryFailure | None:
    """POST a JSON body. The response body is not read, and redirects are not followed."""
    try:
        with get_http_client().stream("POST", url, content=body, headers=headers) as response:
            if response.is_success:
                return None
            return DeliveryFailure.from_response(response.status_code, response.headers.get("retry-after"))
    except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
        return DeliveryFailure(type(error).__name__)


def validate_http_url(url: str, setting_name: str) -> None:
    """Raise `Misconfigured`, without quoting `url`, unless it is an http or https URL."""
    with suppress(ValueError):
        parsed_url = urlsplit(url)
        if parsed_url.scheme in ("http", "https") and parsed_url.hostname and parsed_url.port != 0:
            return
    raise Misconfigured("bad_setting", f"{setting_name} is not an http or https URL.")


def enumerate_unique_urls(urls: Sequence[str]) -> list[tuple[int, str]]:
    """Return each distinct URL with the number of its first entry, counted from 1."""
    return [(urls.index(url) + 1, url) for url in dict.fromkeys(urls)]


def build_alert_url(public_url: str | None, alert_id: int) -> str | None:
    return f"{public_url}/#/alerts/{alert_id}" if public_url else None


@cache
def get_http_client() -> httpx2.Client:
    """Return the process's shared client, because loading the CA certificates takes longer than a request."""
    headers = {"content-type": "application/json", "user-agent": "pcaserve"}
    return httpx2.Client(headers=headers, timeout=REQUEST_TIMEOUT_SECONDS)
