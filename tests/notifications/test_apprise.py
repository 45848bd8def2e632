"""Messages through Apprise, to loopback receivers that validate Slack's and PagerDuty's payloads."""

import socket
import time
from functools import partial

import jsonschema
import pytest
from apprise.plugins.jira import JIRA_API_LOOKUP
from apprise.plugins.opsgenie import OPSGENIE_API_LOOKUP
from apprise.plugins.pagerduty import PAGERDUTY_API_LOOKUP
from apprise.plugins.slack import NotifySlack
from apprise.plugins.splunk import NotifySplunk
from sqlalchemy import select

from pcaserve.database.schema.tasks import tasks
from tests.harness import wait_until
from tests.monitoring.support import LoopbackReceiver

PUBLIC_URL = "https://pca.example.com/ops"
SLACK_URL = "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ"
PAGERDUTY_URL = f"pagerduty://{'a' * 32}@unused"

# Incoming webhooks: a message needs text, blocks or attachments.
SLACK_SCHEMA = {
    "anyOf": [{"required": [key]} for key in ("text", "blocks", "attachments")],
    "properties": {
        "attachments": {
            "type": "array",
            "minItems": 1,
            "items": {"required": ["text"], "properties": {"text": {"type": "string", "minLength": 1}}},
        }
    },
}
# Events API v2: a trigger needs a payload, and a resolution needs the key of its trigger.
PAGERDUTY_SCHEMA = {
    "required": ["routing_key", "event_action"],
    "properties": {
        "routing_key": {"type": "string", "minLength": 32, "maxLength": 32},
        "event_action": {"enum": ["trigger", "acknowledge", "resolve"]},
        "dedup_key": {"type": "string", "maxLength": 255},
        "payload": {
            "required": ["summary", "source", "severity"],
            "properties": {
                "summary": {"type": "string", "maxLength": 1_024},
                "severity": {"enum": ["critical", "error", "warning", "info"]},
            },
        },
    },
    "if": {"properties": {"event_action": {"const": "trigger"}}},
    "then": {"required": ["payload"]},
    "else": {"required": ["dedup_key"]},
}


@pytest.fixture(autouse=True)
def _restrict_hosts_to_loopback(monkeypatch):
    """Fail before any name is resolved if a plugin's endpoint was not redirected."""
    getaddrinfo = socket.getaddrinfo

    def resolve_loopback_host(host, *arguments, **options):
        assert host == "127.0.0.1"
        return getaddrinfo(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback_host)
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def slack(monkeypatch):
    with LoopbackReceiver(validate_body=partial(jsonschema.validate, schema=SLACK_SCHEMA)) as receiver:
        monkeypatch.setattr(NotifySlack, "webhook_url", f"http://127.0.0.1:{receiver.port}")
        yield receiver


@pytest.fixture
def pagerduty(monkeypatch):
    with LoopbackReceiver(validate_body=partial(jsonschema.validate, schema=PAGERDUTY_SCHEMA)) as receiver:
        monkeypatch.setitem(PAGERDUTY_API_LOOKUP, "us", receiver.url)
        yield receiver


@pytest.fixture
def monitored_model(create_monitored_model, slack, pagerduty):
    return create_monitored_model(notification_urls=f"{SLACK_URL} {PAGERDUTY_URL}", public_url=PUBLIC_URL)


def flush_messages(monitored_model, seconds=5):
    monitored_model.advance_clock(seconds)
    monitored_model.deliver_notifications()


def list_actions(pagerduty):
    return [event["event_action"] for event in pagerduty.get_bodies()]


def test_resolution_closes_incident_that_alert_opened(monitored_model, slack, pagerduty):
    monitored_model.fire_series_alerts("web-7", timestamp=1_800_000_000)
    flush_messages(monitored_model)
    monitored_model.resolve_series_alerts()
    flush_messages(monitored_model)
    link = f"{PUBLIC_URL}/#/alerts/{monitored_model.list_alerts('series_anomaly')[0].id}"
    trigger, resolution = pagerduty.get_bodies()
    assert (list_actions(pagerduty), trigger["dedup_key"]) == (["trigger", "resolve"], resolution["dedup_key"])
    assert (trigger["payload"]["severity"], trigger["links"]) == ("critical", [{"href": link}])
    firing_message, resolved_message = (body["attachments"][0] for body in slack.get_bodies())
    for text in (trigger["payload"]["summary"], firing_message["text"].replace("\\", "")):
        for expected in (monitored_model.name, "web-7", "20.0", "cpu (90%)", "2027-01-15 08:00:00 UTC", link):
            assert expected in text
    assert resolved_message["title"].startswith("Resolved: series_anomaly")
    assert not any(value in str(slack.requests + pagerduty.requests) for value in ("97.1", "21.3"))


def test_other_incident_services_receive_one_key_per_incident(create_monitored_model, monkeypatch):
    with LoopbackReceiver() as receiver:
        monkeypatch.setattr(NotifySplunk, "notify_url", receiver.url)
        monitored_model = create_monitored_model(notification_urls="splunk://route@apikey")
        for _ in range(2):
            monitored_model.fire_series_alerts("host")
            monitored_model.resolve_series_alerts()
            flush_messages(monitored_model)
    keys = [body["entity_id"] for body in receiver.get_bodies()]
    assert [body["message_type"] for body in receiver.get_bodies()] == ["CRITICAL", "RECOVERY"] * 2
    assert keys[0] == keys[1] != keys[2] == keys[3]


@pytest.mark.parametrize(("scheme", "api_urls"), [("opsgenie", OPSGENIE_API_LOOKUP), ("jira", JIRA_API_LOOKUP)])
def test_resolution_closes_alert_by_alias_after_restart(create_monitored_model, monkeypatch, scheme, api_urls):
    with LoopbackReceiver(202, 503, response_body=b'{"requestId": "1"}') as receiver:
        monkeypatch.setitem(api_urls, "us", f"http://127.0.0.1:{receiver.port}/v2/alerts")
        monitored_model = create_monitored_model(notification_urls=f"{scheme}://apikey?entity=plant")
        monitored_model.fire_series_alerts("host")
        flush_messages(monitored_model)
        restarted_model = create_monitored_model(notification_urls=f"{scheme}://apikey?entity=plant")
        restarted_model.resolve_series_alerts()
        flush_messages(restarted_model)
        wait_until(lambda: flush_messages(restarted_model) or len(receiver.requests) == 3)
    close_path = f"/v2/alerts/{receiver.get_bodies()[0]['alias']}/close?identifierType=alias"
    assert receiver.paths == ["/v2/alerts", close_path, close_path]
    assert {headers["Authorization"] for headers, _ in receiver.requests} == {"GenieKey apikey"}


def test_1000_series_alerts_are_grouped_into_one_message(monitored_model, slack, pagerduty):
    for batch in range(10):
        monitored_model.fire_series_alerts(*(f"host-{batch}-{index}" for index in range(100)))
        flush_messages(monitored_model, 2)
    flush_messages(monitored_model)
    (message,) = slack.get_bodies()
    assert "1,000 alerts" in message["attachments"][0]["title"]
    monitored_model.resolve_series_alerts("host-0-0")
    flush_messages(monitored_model, 600)
    assert list_actions(pagerduty) == ["trigger"]
    monitored_model.resolve_series_alerts()
    flush_messages(monitored_model)
    assert list_actions(pagerduty) == ["trigger", "resolve"]


def test_updates_are_rate_limited(monitored_model, pagerduty):
    for index in range(4):
        monitored_model.fire_series_alerts(f"host-{index}")
        flush_messages(monitored_model, 60)
    assert list_actions(pagerduty) == ["trigger"]
    flush_messages(monitored_model, 120)
    first_event, second_event = pagerduty.get_bodies()
    assert first_event["dedup_key"] == second_event["dedup_key"]
    assert "4 alerts" in second_event["payload"]["summary"]


def test_flapping_alert_opens_three_incidents_per_interval(monitored_model, pagerduty):
    for _ in range(6):
        monitored_model.fire_series_alerts("host")
        monitored_model.resolve_series_alerts()
        flush_messages(monitored_model)
    monitored_model.fire_series_alerts("host")
    flush_messages(monitored_model)
    assert list_actions(pagerduty) == ["trigger", "resolve"] * 3
    flush_messages(monitored_model, 300)
    assert list_actions(pagerduty) == ["trigger", "resolve"] * 3 + ["trigger"]


def test_silenced_alert_is_sent_when_silence_ends(monitored_model, slack, pagerduty):
    monitored_model.create_silence(600)
    monitored_model.fire_series_alerts("host")
    flush_messages(monitored_model, 599)
    assert slack.requests == pagerduty.requests == []
    flush_messages(monitored_model)
    flush_messages(monitored_model)
    assert (len(slack.requests), list_actions(pagerduty)) == (1, ["trigger"])


def test_names_are_escaped_and_truncated(monitored_model, slack, pagerduty):
    monitored_model.fire_series_alerts(
        *(f"<!channel> {index}{'x' * 240}" for index in range(7)), feature="<@U1>" + "y" * 900
    )
    flush_messages(monitored_model)
    text = slack.get_bodies()[0]["attachments"][0]["text"]
    assert "channel" in text
    assert "<!channel>" not in text
    assert "<@U1>" not in text
    assert PUBLIC_URL in pagerduty.get_bodies()[0]["payload"]["summary"]


def test_retry_after_and_410_are_honored(service, monitored_model, slack, pagerduty):
    slack.statuses, pagerduty.statuses, pagerduty.headers = [410], [429], {"Retry-After": "900"}
    monitored_model.fire_series_alerts("host")
    monitored_model.resolve_series_alerts()
    flush_messages(monitored_model)
    with service.database.read() as connection:
        outbox = connection.execute(select(tasks.c.state, tasks.c.due_at)).all()
    assert (len(slack.requests), len(pagerduty.requests)) == (1, 1)
    assert sorted(task.state for task in outbox) == ["failed", "failed", "queued", "queued"]
    assert max(task.due_at for task in outbox) > time.time() + 800


def test_test_notification_reports_each_receiver(service, monitored_model, slack, pagerduty):
    slack.statuses = [404]
    failures = monitored_model.repository.outbox.send_test_notification(service.database)
    assert (failures["notification-1"].error, failures["notification-2"]) == ("HTTP 404", None)
    assert list_actions(pagerduty) == ["trigger", "resolve"]
