"""Alerts from opening to resolution, on both databases, with a simulated clock."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from sqlalchemy import event, func, select

from pcaserve.database.schema.monitoring import alert_points, periods
from pcaserve.monitoring.alert_store import AlertChange, AlertKey
from pcaserve.monitoring.measurements import Contribution, Measurement
from tests.harness import make_unique_name
from tests.monitoring.support import (
    DAY,
    IMMEDIATE_RULES,
    WEBHOOK_SETTINGS,
    MonitoredModel,
    generate_faulty_rows,
    generate_normal_rows,
)


def open_alert(monitored_model, version=1, selectors=("default",)):
    monitored_model.send_rows(generate_faulty_rows(100), version, selectors=selectors)
    monitored_model.advance_clock(5)
    assert monitored_model.list_outcomes()[-1] == "firing"


def count_rows(database, table):
    with database.read() as connection:
        return connection.scalar(select(func.count()).select_from(table))


@contextmanager
def capture_writes(database):
    statements = []

    def record_statement(_connection, _cursor, statement, *_):
        if statement.startswith(("INSERT", "UPDATE", "DELETE", "BEGIN IMMEDIATE")):
            statements.append(statement)

    event.listen(database.engine, "before_cursor_execute", record_statement)
    yield statements
    event.remove(database.engine, "before_cursor_execute", record_statement)


def test_alert_keeps_maximum_value(monitored_model):
    monitored_model.send_rows(generate_normal_rows(70))
    monitored_model.send_rows(generate_faulty_rows(30))
    monitored_model.advance_clock(4)
    assert monitored_model.list_alerts() == []
    monitored_model.advance_clock(1)
    assert monitored_model.list_alerts()[0].value == pytest.approx(0.3, abs=0.03)
    for rows in (generate_faulty_rows(100), generate_normal_rows(100)):
        monitored_model.advance_clock(60)
        monitored_model.send_rows(rows)
    monitored_model.advance_clock(5)
    (alert,) = monitored_model.list_alerts()
    assert (alert.state, alert.reason, alert.value, alert.top_features[0].name) == ("resolved", "recovered", 1, "c")
    assert (alert.resolved_at - alert.started_at).total_seconds() == 125


def test_due_window_is_evaluated_before_next_batch(monitored_model):
    monitored_model.send_rows(generate_faulty_rows(100))
    monitored_model.now += 30
    monitored_model.send_rows(generate_normal_rows(100))
    monitored_model.advance_clock(5)
    assert monitored_model.list_outcomes() == ["recovered"]


def test_concurrent_reports_open_one_alert(create_monitored_model):
    monitored_model = create_monitored_model(**WEBHOOK_SETTINGS)
    monitored_model.set_rules(IMMEDIATE_RULES)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(monitored_model.send_rows, [generate_faulty_rows(10)] * 24))
    assert monitored_model.list_outcomes() == monitored_model.list_event_types() == ["firing"]
    assert monitored_model.get_traffic().rows == 240


def test_second_fault_updates_top_features_and_sends_event(create_monitored_model):
    monitored_model = create_monitored_model(**WEBHOOK_SETTINGS)
    monitored_model.set_rules(IMMEDIATE_RULES)
    faults = [("c", 3), ("c", 4), ("f", 4), ("f", 400)]
    expected_events = [["firing"], ["firing"], ["firing", "updated"], ["firing", "updated", "updated"]]
    for (feature, offset), expected in zip(faults, expected_events, strict=True):
        monitored_model.advance_clock(10)
        monitored_model.send_rows(generate_faulty_rows(100, feature=feature, offset=offset))
        (alert,) = monitored_model.list_alerts()
        assert (alert.top_features[0].name, monitored_model.list_event_types()) == (feature, expected)
    assert monitored_model.list_outbox_payloads()[-1]["data"]["peak_score"] == alert.peak_score > 10_000


def test_small_contribution_difference_sends_no_update(create_monitored_model):
    monitored_model = create_monitored_model(**WEBHOOK_SETTINGS)
    key = AlertKey(monitored_model.name, 1, "series_anomaly", "host")
    for top_feature, other_feature, share in (("a", "b", 0.52), ("b", "a", 0.52), ("a", "b", 0.52), ("b", "a", 0.6)):
        assert monitored_model.list_event_types() in ([], ["firing"])
        with monitored_model.repository.begin_transaction() as alert_store:
            contributions = [Contribution(top_feature, share), Contribution(other_feature, 1 - share)]
            alert_store.fire_alert(key, Measurement(9, 5, 9, contributions))
        assert monitored_model.list_alerts("series_anomaly")[0].top_features[0].name == top_feature
    assert monitored_model.list_event_types() == ["firing", "updated"]


def test_alert_can_resolve_and_reopen_in_one_operation(create_monitored_model):
    monitored_model = create_monitored_model(**WEBHOOK_SETTINGS)
    monitored_model.fire_series_alerts("host", timestamp=1)
    key = AlertKey(monitored_model.name, 1, "series_anomaly", "host")
    results = ["recovered", Measurement(7, 5, 7), "reset", "recovered", Measurement(8, 5, 8), Measurement(90, 5, 90)]
    with monitored_model.repository.begin_transaction() as alert_store:
        alert_store.apply_changes([AlertChange(key, result, second) for second, result in enumerate(results, 2)])
    alerts = monitored_model.list_alerts("series_anomaly")
    assert [(alert.peak_score, alert.reason) for alert in alerts] == [(20, "recovered"), (7, "reset"), (90, None)]
    assert monitored_model.list_event_types() == ["firing", "resolved"] * 2 + ["firing", "updated"]
    events = [event["data"] for event in monitored_model.list_outbox_payloads()]
    assert [event["id"] for event in events] == [alert.id for alert in alerts for _ in range(2)]
    assert [event["peak_score"] for event in events] == [20, 20, 7, 7, 8, 90]


def test_timeline_has_scores_and_feature_values(monitored_model):
    for _ in range(3):
        monitored_model.send_rows(generate_normal_rows(100))
        monitored_model.advance_clock(10)
    for _ in range(3):
        open_alert(monitored_model)
        monitored_model.advance_clock(5)
    timeline = monitored_model.repository.get_alert(monitored_model.list_alerts()[0].id).timeline
    assert timeline.timestamps == sorted(timeline.timestamps)
    assert max(timeline.score[:3]) < 3 < min(timeline.score[3:])
    feature = timeline.features[0]
    values = [pair for pair in zip(feature.observed, feature.expected, strict=True) if pair[0] is not None]
    assert feature.name == "c"
    assert [observed - expected for observed, expected in values] == pytest.approx([3, 3, 3], abs=0.5)


def test_timeline_grows_logarithmically_and_is_deleted_with_model(monitored_model):
    for _ in range(200):
        monitored_model.fire_series_alerts("host")
        monitored_model.now += 60
    assert 50 < count_rows(monitored_model.service.database, alert_points) < 130
    monitored_model.service.registry.delete_model(monitored_model.name)
    assert count_rows(monitored_model.service.database, alert_points) == 0


def test_moving_alias_in_use_resolves_alert(monitored_model):
    open_alert(monitored_model, selectors=["production", 1])
    registry, time_before_move = monitored_model.service.registry, monitored_model.now - 3_600
    registry.set_alias(monitored_model.name, "production", 1)
    monitored_model.add_version()
    monitored_model.advance_clock(1)
    assert monitored_model.list_outcomes() == ["firing"]
    registry.set_alias(monitored_model.name, "production", 2)
    monitored_model.advance_clock(1)
    assert monitored_model.list_outcomes() == ["alias_moved"]
    monitored_model.send_rows(generate_faulty_rows(100), start=time_before_move)  # a late report from another process
    monitored_model.advance_clock(10)
    assert monitored_model.list_outcomes() == ["alias_moved"]
    open_alert(monitored_model)  # callers that still use the version are monitored_model


@pytest.mark.parametrize("selectors", [["default"], ["default", "staging"], [1], []])
def test_unrelated_alias_move_keeps_alert_firing(monitored_model, selectors):
    monitored_model.service.registry.set_alias(monitored_model.name, "staging", 1)
    open_alert(monitored_model, selectors=selectors)
    monitored_model.service.registry.set_alias(
        monitored_model.name, "staging", monitored_model.add_version(promote=selectors == [1])
    )
    monitored_model.advance_clock(10)
    assert monitored_model.list_outcomes() == ["firing"]


def test_empty_rows_do_not_affect_score_rules(monitored_model):
    open_alert(monitored_model)
    empty_rows = np.full((400, 8), np.nan)
    for rows in (empty_rows, np.vstack([empty_rows, generate_faulty_rows(10)])):
        monitored_model.advance_clock(60)
        monitored_model.send_rows(rows)
    monitored_model.advance_clock(10)
    assert monitored_model.list_outcomes() == monitored_model.list_outcomes("anomaly_rate") == ["firing"]
    assert (monitored_model.get_traffic().rows, monitored_model.get_traffic().share_flagged) == (910, 1)


def test_alias_move_before_evaluation_opens_no_alert(monitored_model):
    monitored_model.send_rows(generate_faulty_rows(100))
    monitored_model.add_version(promote=True)
    monitored_model.advance_clock(10)
    assert monitored_model.list_alerts() == []


def test_alert_is_retained_after_version_and_model_deletion(monitored_model):
    open_alert(monitored_model, monitored_model.add_version())
    monitored_model.service.registry.delete_version(monitored_model.name, 2)
    monitored_model.advance_clock(1)
    open_alert(monitored_model)
    monitored_model.set_rules([{"name": "no_data", "after_seconds": 5}])
    monitored_model.service.registry.delete_model(monitored_model.name)
    monitored_model.send_rows(generate_faulty_rows(100))  # rows that were scored before the deletion
    monitored_model.advance_clock(10)
    assert monitored_model.list_outcomes() == ["version_deleted", "model_deleted"]
    monitored_model.add_version()
    assert not monitored_model.repository.get_rules(monitored_model.name).get_rule("no_data").enabled


def test_alert_resolves_after_two_days_without_rows(monitored_model):
    open_alert(monitored_model)
    monitored_model.advance_clock(2 * DAY - 10)
    assert monitored_model.list_outcomes() == ["firing"]
    monitored_model.advance_clock(10)
    monitored_model.send_rows(generate_normal_rows(1))
    monitored_model.advance_clock(10)
    assert monitored_model.list_outcomes() == ["no_rows"]


def test_disabling_rule_resolves_its_alerts(monitored_model):
    open_alert(monitored_model)
    monitored_model.fire_series_alerts("host")
    monitored_model.set_rules([{"name": rule, "enabled": False} for rule in ("reconstruction_error", "series_anomaly")])
    assert monitored_model.list_outcomes() == monitored_model.list_outcomes("series_anomaly") == ["rule_disabled"]
    assert monitored_model.list_outcomes("anomaly_rate") == ["firing"]


def test_rejected_requests_do_not_count_as_recovery(monitored_model):
    open_alert(monitored_model)
    for _ in range(4):
        monitored_model.send_rows(rejections=["missing_column"] * 9 + ["bad_json"])
        monitored_model.advance_clock(DAY)
    (alert,) = monitored_model.list_alerts("rejected_requests")
    assert (alert.state, alert.top_features) == ("firing", [])
    assert [(error.code, error.share) for error in alert.top_errors] == [("missing_column", 0.9), ("bad_json", 0.1)]
    assert monitored_model.list_outcomes() == ["no_rows"]


def test_no_data_fires_until_any_version_receives_rows(monitored_model):
    monitored_model.send_rows(generate_normal_rows(1))
    monitored_model.advance_clock(DAY)
    monitored_model.set_rules([{"name": "no_data", "after_seconds": 600}])
    monitored_model.advance_clock(599)
    assert monitored_model.list_alerts("no_data") == []
    monitored_model.send_rows(rejections=["bad_json"])
    monitored_model.advance_clock(1)
    assert monitored_model.list_alerts("no_data")[0].value == 600
    monitored_model.add_version(promote=True)
    monitored_model.advance_clock(10 * DAY)
    assert monitored_model.list_outcomes("no_data") == ["firing"]
    monitored_model.send_rows(generate_normal_rows(1), version=2)
    monitored_model.advance_clock(600)
    alerts = monitored_model.list_alerts("no_data")
    assert [(alert.version, alert.reason) for alert in alerts] == [(1, "recovered"), (2, None)]


def test_one_extreme_row_in_large_batch_opens_alert(monitored_model):
    rows = generate_normal_rows(50_000)
    rows[0] = np.nan
    monitored_model.send_anomaly_request(rows)
    assert monitored_model.list_alerts("extreme_score") == []
    rows[31_337, 5] += 20
    monitored_model.send_anomaly_request(rows)
    (alert,) = monitored_model.list_alerts("extreme_score")
    assert (alert.severity, alert.top_features[0].name) == ("warning", "f")
    assert alert.peak_score == pytest.approx(monitored_model.get_traffic().max_score)
    assert rows[31_337, 5] in monitored_model.repository.get_alert(alert.id).timeline.features[0].observed
    monitored_model.advance_clock(299)
    assert monitored_model.list_outcomes("extreme_score") == ["firing"]
    monitored_model.advance_clock(1)
    assert monitored_model.list_outcomes("extreme_score") == ["recovered"]


def test_extreme_score_threshold_is_configurable(monitored_model):
    for threshold, expected in ((1e6, []), (2, ["firing"])):
        monitored_model.set_rules([{"name": "extreme_score", "threshold": threshold}])
        monitored_model.send_anomaly_request(generate_faulty_rows(1))
        assert monitored_model.list_outcomes("extreme_score") == expected


def test_series_alert_uses_event_time_and_persists_across_versions(monitored_model):
    monitored_model.fire_series_alerts("a", "b", timestamp=1_000_000)
    monitored_model.add_version(promote=True)
    monitored_model.service.registry.delete_version(monitored_model.name, 1)
    monitored_model.advance_clock(3 * DAY)
    monitored_model.fire_series_alerts("a", score=7.0, version=2, timestamp=1_000_060)
    with monitored_model.repository.begin_transaction() as alert_store:
        for _ in range(2):
            alert_store.resolve_alert(AlertKey(monitored_model.name, 2, "series_anomaly", "a"), "recovered", 1_000_120)
    monitored_model.repository.delete_expired_records()
    first_alert, second_alert = monitored_model.list_alerts("series_anomaly")
    assert (first_alert.series, first_alert.version, first_alert.peak_score, first_alert.reason) == (
        "a",
        2,
        20,
        "recovered",
    )
    assert (first_alert.started_at.timestamp(), first_alert.resolved_at.timestamp()) == (1_000_000, 1_000_120)
    assert (second_alert.series, second_alert.state) == ("b", "firing")
    monitored_model.service.registry.delete_model(monitored_model.name)
    monitored_model.advance_clock(1)
    assert monitored_model.list_outcomes("series_anomaly") == ["recovered", "model_deleted"]


def test_idle_evaluation_executes_no_write_statement(monitored_model):
    monitored_model.set_rules([{"name": "no_data", "after_seconds": 2}])
    open_alert(monitored_model)
    monitored_model.create_silence(DAY)
    monitored_model.add_version()
    monitored_model.advance_clock(1)
    with capture_writes(monitored_model.service.database) as writes:
        monitored_model.repository.record_reports({})
        monitored_model.advance_clock(600)
        monitored_model.repository.delete_expired_records()
    assert writes == []


def test_reports_of_many_models_are_written_in_batches(monitored_model):
    names = [MonitoredModel(monitored_model.service, make_unique_name(), monitored_model.fit).name for _ in range(20)]
    reports = dict.fromkeys([(name, 1) for name in names], monitored_model.build_report(generate_normal_rows(5)))
    with capture_writes(monitored_model.service.database) as writes:
        monitored_model.repository.record_reports(reports)
    assert 0 < len(writes) <= 3
    assert reports == {}


def test_periods_expire_after_retention_of_their_span(monitored_model):
    for seconds in (20 * DAY, DAY / 2, 600, 0):
        monitored_model.send_rows(generate_normal_rows(100))
        monitored_model.advance_clock(seconds)
    for _ in range(2):
        assert [monitored_model.get_traffic(span).rows for span in ("hour", "day", "month", None)] == [
            200,
            300,
            400,
            400,
        ]
        monitored_model.repository.delete_expired_records()
    open_alert(monitored_model)
    monitored_model.advance_clock(3 * DAY)
    monitored_model.advance_clock(367 * DAY)
    monitored_model.repository.delete_expired_records()
    assert monitored_model.list_alerts() == []
    assert monitored_model.get_traffic().items == []
    assert (
        count_rows(monitored_model.service.database, periods)
        == count_rows(monitored_model.service.database, alert_points)
        == 0
    )
