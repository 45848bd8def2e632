import subprocess
import time
from email.utils import formatdate

import pytest
from sqlalchemy import select, update

from pcaserve.database.schema.tasks import tasks
from pcaserve.errors import Misconfigured
from pcaserve.monitoring.retention import delete_expired_records
from pcaserve.notifications.outbox import Outbox
from pcaserve.notifications.receivers.base import DeliveryFailure, compute_backoff
from pcaserve.settings import Settings
from tests.harness import Server
from tests.monitoring.support import DAY, IMMEDIATE_RULES, SECRET, LoopbackReceiver, generate_faulty_rows


@pytest.fixture
def enqueue_alert_events(create_monitored_model):
    """Return a function that enqueues `alert.firing` and `alert.resolved` for the given receivers."""

    def enqueue_events(*receivers):
        monitored_model = create_monitored_model(
            webhook_urls=[receiver.url for receiver in receivers], webhook_secret=SECRET
        )
        monitored_model.set_rules(IMMEDIATE_RULES)
        monitored_model.send_rows(generate_faulty_rows(50))
        monitored_model.advance_clock(3 * DAY)
        return monitored_model

    return enqueue_events


def update_tasks(database, **values):
    with database.write() as connection:
        connection.execute(update(tasks).values(values))


def read_tasks(database):
    with database.read() as connection:
        return connection.execute(select(tasks).order_by(tasks.c.created_at)).all()


def test_events_are_retried_in_order_with_same_id(service, enqueue_alert_events):
    with LoopbackReceiver(503, 302) as receiver:
        monitored_model = enqueue_alert_events(receiver)
        for expected_count in (1, 2, 4, 4):
            monitored_model.deliver_notifications()
            assert len(receiver.requests) == expected_count
            update_tasks(service.database, due_at=0)
    *_, firing_event, resolved_event = events = receiver.get_verified_events()
    assert [event["type"] for event in events] == ["alert.firing"] * 3 + ["alert.resolved"]
    assert (firing_event["timestamp"], resolved_event["timestamp"]) == (
        resolved_event["data"]["started_at"],
        resolved_event["data"]["resolved_at"],
    )
    assert (firing_event["data"]["top_features"][0]["name"], resolved_event["data"]["reason"]) == ("c", "no_rows")
    ids = [headers["webhook-id"] for headers, _ in receiver.requests]
    assert ids[0] == ids[1] == ids[2] != ids[3]


def test_unreachable_receiver_does_not_delay_others(service, enqueue_alert_events):
    with LoopbackReceiver() as receiver:
        enqueue_alert_events(LoopbackReceiver(), receiver).deliver_notifications()
    assert len(receiver.get_verified_events()) == 2
    outbox = read_tasks(service.database)
    assert sorted(task.state for task in outbox) == ["queued", "queued", "succeeded", "succeeded"]
    assert "secret-token" not in str(outbox)


@pytest.mark.parametrize(
    ("status_code", "age_hours", "is_abandoned"),
    [(400, 0.9, False), (400, 1.1, True), (500, 71, False), (500, 73, True)],
)
def test_delivery_is_abandoned_after_retry_timeout(service, enqueue_alert_events, status_code, age_hours, is_abandoned):
    with LoopbackReceiver(status_code) as receiver:
        monitored_model = enqueue_alert_events(receiver)
        update_tasks(service.database, created_at=tasks.c.created_at - 3_600 * age_hours)
        monitored_model.deliver_notifications()
    assert len(receiver.requests) == 1 + is_abandoned


def test_retry_after_delays_next_attempt(service, enqueue_alert_events):
    with LoopbackReceiver(429, headers={"Retry-After": "900"}) as receiver:
        enqueue_alert_events(receiver).deliver_notifications()
    task = read_tasks(service.database)[0]
    assert (len(receiver.requests), task.due_at - task.updated_at) == (1, pytest.approx(900, abs=1))


def test_retry_after_accepts_seconds_and_dates():
    values = ["120", formatdate(time.time() + 600, usegmt=True), "9" * 400, "soon", "-5", None]
    delays = [DeliveryFailure.from_response(429, value).retry_after_seconds for value in values]
    assert delays == pytest.approx([120, 600, DAY, 0, 0, 0], abs=5)


def test_410_disables_receiver_until_test_succeeds(service, enqueue_alert_events):
    with LoopbackReceiver(410) as receiver:
        monitored_model = enqueue_alert_events(receiver)
        monitored_model.fire_series_alerts("a")
        monitored_model.deliver_notifications()
        assert (len(receiver.requests), {task.state for task in read_tasks(service.database)}) == (1, {"failed"})
        assert monitored_model.repository.outbox.send_test_notification(service.database) == {"webhook-1": None}
        monitored_model.fire_series_alerts("b")
        monitored_model.deliver_notifications()
    assert [event["type"] for event in receiver.get_verified_events()[1:]] == ["notification.test", "alert.firing"]


def test_deliveries_of_removed_receiver_expire(service, enqueue_alert_events):
    enqueue_alert_events(LoopbackReceiver())
    delete_expired_records(service.database, time.time() + 8 * DAY)
    assert read_tasks(service.database) == []


def test_backoff_doubles_up_to_one_minute():
    assert [compute_backoff(attempt) for attempt in (1, 2, 5, 7, 5_000)] == pytest.approx([1, 2, 16, 60, 60], rel=0.2)


@pytest.mark.parametrize(
    ("settings", "expected_text"),
    [
        ({"webhook_secret": None}, "WEBHOOK_SECRET"),
        ({"webhook_secret": "whsec_c2hvcnQ="}, "24 bytes"),
        ({"webhook_secret": SECRET.removeprefix("whsec_")}, "whsec_"),
        ({"webhook_secret": SECRET.replace("_", "_é!")}, "base64"),
        ({"webhook_urls": "127.0.0.1/secret-token"}, "entry 1"),
        ({"webhook_urls": "http://127.0.0.1:port/secret-token"}, "entry 1"),
        ({"alertmanager_url": "127.0.0.1/secret-token"}, "ALERTMANAGER_URL"),
        ({"notification_urls": "json://127.0.0.1 unknown://secret-token"}, "NOTIFICATION_URLS: entry 2"),
    ],
)
def test_invalid_setting_error_omits_url(settings, expected_text, caplog):
    with pytest.raises(Misconfigured, match=expected_text) as error_info:
        Outbox(Settings(**{"webhook_urls": "http://127.0.0.1/secret-token", "webhook_secret": SECRET} | settings))
    assert "secret-token" not in str(error_info.value) + caplog.text


def test_missing_secret_raises_one_startup_error(tmp_path):
    server = Server(tmp_path, workers=2, webhook_urls=LoopbackReceiver().url)
    server.http.close()
    process = subprocess.run(server.command, env=server.environment, capture_output=True, text=True, timeout=60)
    assert process.returncode
    assert process.stderr.count("openssl rand") == 1
    assert "Traceback" not in process.stdout + process.stderr
