"""The configured receivers and their durable queues."""

import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from sqlalchemy import Connection, or_, update

from pcaserve.database import Database
from pcaserve.database.schema.tasks import tasks
from pcaserve.database.task_queue import enqueue_task
from pcaserve.model.timestamps import format_time
from pcaserve.notifications.receivers import RECEIVER_CLASSES
from pcaserve.notifications.receivers.base import AlertDocument, AlertReader, DeliveryFailure, Message, Receiver
from pcaserve.settings import Settings

IS_DELIVERY = or_(*(tasks.c.queue.startswith(receiver_class.QUEUE_PREFIX) for receiver_class in RECEIVER_CLASSES))


class Outbox:
    """The receivers' queues. A notification is enqueued in the caller's transaction, together with its alert."""

    def __init__(self, settings: Settings, read_firing_alerts: AlertReader = list) -> None:
        """Create the receivers in `settings`. Raise `Misconfigured` if a setting is invalid."""
        self.public_url = settings.public_url
        self.receivers = [
            *receiver_class.from_settings(settings, read_firing_alerts) for receiver_class in RECEIVER_CLASSES
        ]
        self.event_receivers = [receiver for receiver in self.receivers if not receiver.IS_GROUPED]
        self.message_receivers = [receiver for receiver in self.receivers if receiver.IS_GROUPED]

    def enqueue_events(self, connection: Connection, events: Sequence[tuple[str, float, AlertDocument]]) -> None:
        """Enqueue `events`, each of which is an event type, a time in epoch seconds and an alert."""
        documents = [
            {"type": event_type, "timestamp": format_time(datetime.fromtimestamp(timestamp, UTC)), "data": alert}
            for event_type, timestamp, alert in events
        ]
        for receiver in self.event_receivers:
            for payload in receiver.build_payloads(documents):
                enqueue_task(connection, receiver.queue, payload)

    def enqueue_message(self, connection: Connection, message: Message) -> None:
        for receiver in self.message_receivers:
            enqueue_task(connection, receiver.queue, message)

    def enqueue_silence_change(self, connection: Connection) -> None:
        for receiver in self.receivers:
            receiver.handle_silence_change(connection)

    def send_test_notification(self, database: Database) -> dict[str, DeliveryFailure | None]:
        """Send a test notification to every receiver, bypassing the queues. Return the failures by receiver name."""

        def send_receiver_test(receiver: Receiver) -> DeliveryFailure | None:
            delivery_id = uuid.uuid4().hex
            if failure := receiver.send_test_notification(delivery_id):
                return failure
            # A recorded success re-enables a receiver that returned HTTP 410, in every process.
            with database.write() as connection:
                enqueue_task(connection, receiver.queue, {}, delivery_id)
                connection.execute(update(tasks).filter_by(id=delivery_id).values(state="succeeded"))
            return None

        with ThreadPoolExecutor() as executor:
            failures = executor.map(send_receiver_test, self.receivers)
            return {receiver.name: failure for receiver, failure in zip(self.receivers, failures, strict=True)}
