import pytest

from pcaserve.monitoring.schemas import SilenceFilter
from tests.monitoring.support import WEBHOOK_SETTINGS


@pytest.fixture
def monitored_model(create_monitored_model):
    return create_monitored_model(**WEBHOOK_SETTINGS)


def list_silenced_flags(monitored_model):
    return [alert.silenced for alert in monitored_model.list_alerts("series_anomaly")]


def test_silenced_alert_is_sent_when_silence_ends(monitored_model):
    monitored_model.create_silence(600)
    monitored_model.fire_series_alerts("a")
    monitored_model.fire_series_alerts("a", score=2_000.0, feature="disk")
    monitored_model.advance_clock(599)
    assert (list_silenced_flags(monitored_model), monitored_model.list_event_types()) == ([True], [])
    monitored_model.advance_clock(2)
    (event,) = monitored_model.list_outbox_payloads()
    assert (event["type"], event["data"]["silenced"], event["data"]["peak_score"]) == ("alert.firing", False, 2_000)


def test_alert_that_resolves_under_silence_is_never_sent(monitored_model):
    monitored_model.create_silence(600)
    monitored_model.fire_series_alerts("a")
    monitored_model.resolve_series_alerts()
    monitored_model.advance_clock(700)
    assert (list_silenced_flags(monitored_model), monitored_model.list_event_types()) == ([True], [])


def test_alert_sent_before_silence_still_sends_resolution(monitored_model):
    monitored_model.fire_series_alerts("a")
    monitored_model.create_silence(600)
    monitored_model.fire_series_alerts("a", score=2_000.0)
    monitored_model.resolve_series_alerts()
    assert monitored_model.list_event_types() == ["firing", "resolved"]


@pytest.mark.parametrize(
    ("matchers", "expected"),
    [({"series": "a"}, [True, False]), ({"rule": "series_anomaly"}, [True, True]), ({"rule": "no_data"}, [False] * 2)],
)
def test_silence_matches_series_and_rule(monitored_model, matchers, expected):
    monitored_model.create_silence(600, **matchers)
    monitored_model.fire_series_alerts("a", "b")
    monitored_model.advance_clock(1)
    assert list_silenced_flags(monitored_model) == expected


def test_overlapping_silences_apply_until_last_one_ends(monitored_model):
    first_silence = monitored_model.create_silence(600)
    monitored_model.create_silence(600, delay=300)
    monitored_model.fire_series_alerts("a")
    monitored_model.advance_clock(400)
    monitored_model.repository.expire_silence(first_silence.id)
    assert [silence.state for silence in monitored_model.repository.list_silences(SilenceFilter()).items] == [
        "active",
        "expired",
    ]
    assert monitored_model.list_event_types() == []
    monitored_model.advance_clock(501)
    assert monitored_model.list_event_types() == ["firing"]


def test_future_silence_applies_from_its_start(monitored_model):
    assert monitored_model.create_silence(600, delay=300).state == "pending"
    monitored_model.fire_series_alerts("a")
    assert list_silenced_flags(monitored_model) == [False]
    monitored_model.advance_clock(300)
    assert list_silenced_flags(monitored_model) == [True]
    monitored_model.advance_clock(601)
    assert monitored_model.list_event_types() == ["firing", "updated"]
