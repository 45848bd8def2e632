"""The series rules over HTTP, through resets, alias moves and refits."""

import numpy as np
import polars as pl
import pytest

from tests.harness import wait_until
from tests.timeseries.support import ModelClient, add_fault, generate_fleet, select_steps


def test_one_faulty_host_in_twenty_opens_one_alert(server):
    model = ModelClient.fit_fleet(server, hosts=range(20))
    frame = add_fault(generate_fleet(1_000, 200, hosts=range(20)), "h13", "network", 5 * 2.3, 1_150)
    alerting_rows = frame.filter(model.observe_rows(frame)["alerting"])
    assert alerting_rows["host"].unique().to_list() == ["h13"]
    assert 40 < len(alerting_rows) <= 50
    (alert,) = model.list_alerts()
    assert (alert["rule"], alert["series"], alert["severity"]) == ("series_anomaly", "h13", "critical")
    assert alert["top_features"][0]["name"] == "network"


def test_single_extreme_row_opens_and_resolves_alert(sqlite_fleet):
    frame = add_fault(generate_fleet(1_000, 200, hosts=[2]), "h2", "cpu", 1e9, 1_020, 1_021)
    response = sqlite_fleet.observe_rows(frame)
    assert response["alerting"].index(True) == 20
    assert sqlite_fleet.summarize_alerts() == [("series_anomaly", "h2", "recovered")]
    assert np.mean(response["is_anomaly"][130:]) < 0.1


def test_persistent_fault_continues_as_baseline_shift_until_recovery(fleet):
    frame = add_fault(generate_fleet(1_000, 4_100, hosts=[1]), "h1", "disk", 6, 1_010, 5_000)
    fleet.observe_rows(frame[:4_000])
    assert fleet.summarize_alerts() == [("series_anomaly", "h1", "baseline_shifted"), ("baseline_shift", "h1", None)]
    assert fleet.list_alerts(state="firing")[0]["top_features"][0]["name"] == "disk"
    assert fleet.get_states() == {"h1": "shifted"}
    fleet.observe_rows(frame[4_000:])
    assert [alert["reason"] for alert in fleet.list_alerts()] == ["baseline_shifted", "recovered"]
    assert fleet.get_states() == {"h1": "normal"}


def test_slow_drift_opens_baseline_shift(sqlite_fleet):
    frame = generate_fleet(1_000, 6_000, hosts=[0]).with_columns(pl.col("memory") + pl.row_index() / 1_500)
    alerts = sqlite_fleet.run_backtest(frame)["alerts"]
    assert [alert["top_features"][0]["name"] for alert in alerts if alert["rule"] == "baseline_shift"] == ["memory"]


def test_reset_resolves_alert_and_preserves_sensitivity(fleet):
    frame = add_fault(generate_fleet(1_000, 800), "h1", "disk", 50, 1_010)
    frame = add_fault(add_fault(frame, "h2", "cpu", 50, 1_010), "h1", "disk", 6, 1_780)
    fleet.observe_rows(frame[:60])
    assert fleet.send_request("POST", "/series/reset", json={"series": "h1"}) == {"reset_count": 1}
    assert fleet.summarize_alerts() == [("series_anomaly", "h1", "reset"), ("series_anomaly", "h2", None)]

    alerting = fleet.observe_rows(frame[60:].filter(host="h1"))["alerting"]
    assert 760 <= alerting.index(True) < 765
    assert fleet.summarize_alerts()[2:] == [("series_anomaly", "h1", None)]
    assert fleet.send_request("POST", "/series/reset", 404, json={"series": "h9"})["code"] == "series_not_found"


def test_alias_move_replays_observations_and_keeps_alerts_firing(fleet):
    frame = add_fault(generate_fleet(1_000, 200, hosts=[0, 1, 7]), "h1", "disk", 15, 1_090, 1_120)
    fleet.observe_rows(frame[:150])
    fleet.observe_rows(frame[150:300])
    training_rows = pl.concat([generate_fleet(0, 1_000), frame[:90].filter(pl.col("host") != "h7")])
    fleet.fit_rows(training_rows.drop("latency"), promote=True)
    assert fleet.summarize_alerts() == [("series_anomaly", "h1", None)]

    unseen_rows = frame.filter(~select_steps("h0", 0, 1_030), ~select_steps("h1", 0, 1_030))
    expected, response = fleet.run_backtest(unseen_rows), fleet.observe_rows(frame[300:])
    assert response["version"] == 2
    assert response["score"] == pytest.approx(expected["score"][-300:], rel=1e-9)
    assert response["alerting"] == expected["alerting"][-300:]
    assert fleet.summarize_alerts() == [("series_anomaly", "h1", "recovered")]
    assert fleet.observe_rows(frame[:3])["duplicate_count"] == 3


def test_reset_persists_across_alias_move(sqlite_fleet):
    frame = add_fault(generate_fleet(1_000, 100, hosts=[1]), "h1", "disk", 50, 1_010)
    sqlite_fleet.observe_rows(frame[:20])
    sqlite_fleet.send_request("POST", "/series/reset")
    sqlite_fleet.observe_rows(frame[20:50])
    sqlite_fleet.fit_rows(generate_fleet(0, 900), promote=True)
    assert not any(sqlite_fleet.observe_rows(frame[50:])["alerting"])
    assert sqlite_fleet.summarize_alerts() == [("series_anomaly", "h1", "reset")]


def test_fit_on_shifted_rows_resolves_alerts_as_refitted(sqlite_fleet):
    frame = add_fault(generate_fleet(1_000, 700, hosts=[1]), "h1", "disk", 50, 1_000)
    sqlite_fleet.observe_rows(frame[:600])
    sqlite_fleet.fit_rows(frame[:600], promote=True)
    assert all(sqlite_fleet.observe_rows(frame[600:605])["alerting"])
    sqlite_fleet.observe_rows(frame[605:])
    assert sqlite_fleet.summarize_alerts() == [
        ("series_anomaly", "h1", "refitted"),
        ("baseline_shift", "h1", "refitted"),
    ]


def test_refit_excludes_rows_with_open_alerts(fleet):
    frame = add_fault(generate_fleet(1_000, 400), "h1", "disk", 40, 1_300)
    assert fleet.send_request("POST", "/refit", 422)["code"] == "no_rows"
    fleet.observe_rows(frame)
    document = fleet.send_request("POST", "/refit?promote=true", 201)
    assert (document["version"], document["n_samples"]) == (2, 3 * 400 - 100 - 10)
    assert document["time_series"]["series_count"] == 3

    new_rows = add_fault(generate_fleet(1_400, 30), "h1", "disk", 40, 0)
    assert new_rows.filter(fleet.observe_rows(new_rows)["alerting"])["host"].to_list() == ["h1"] * 30
    assert fleet.summarize_alerts(rule="series_anomaly") == [("series_anomaly", "h1", None)]


def test_rule_settings_apply_to_observations(sqlite_fleet):
    frame = add_fault(generate_fleet(1_000, 20, hosts=[1]), "h1", "disk", 50, 1_005)
    default_threshold = sqlite_fleet.observe_rows(frame[:2])["alert_threshold"]
    rule = {"name": "series_anomaly", "false_alerts_per_week": 10, "enabled": False}
    sqlite_fleet.send_request("PUT", "/alert-rules", json={"items": [rule]})
    response = sqlite_fleet.observe_rows(frame[2:])
    assert 1 <= response["alert_threshold"] < default_threshold
    assert any(response["is_anomaly"])
    assert not any(response["alerting"])
    assert sqlite_fleet.list_alerts() == []


def test_stale_series_fires_after_timeout_and_resolves_on_next_row(fleet):
    fleet.send_request("PUT", "/alert-rules", json={"items": [{"name": "stale_series", "after_seconds": 1}]})
    frame = generate_fleet(1_000, 2, hosts=[0])
    fleet.observe_rows(frame[0])
    wait_until(lambda: fleet.get_states() == {"h0": "stale"})
    fleet.send_request("PUT", "/alert-rules", json={"items": []})
    assert fleet.summarize_alerts() == [("stale_series", "h0", None)]
    fleet.observe_rows(frame[1])
    assert fleet.summarize_alerts() == [("stale_series", "h0", "recovered")]
    assert fleet.get_states() == {"h0": "normal"}


def test_alert_timeline_contains_stored_observations(fleet):
    frame = add_fault(generate_fleet(1_000, 400, hosts=[1]), "h1", "disk", 15, 1_200, 1_210)
    scores = fleet.observe_rows(frame[:150])["score"] + fleet.observe_rows(frame[150:])["score"]
    timeline = fleet.server.http.get(f"/v1/alerts/{fleet.list_alerts()[0]['id']}").json()["timeline"]
    rows = slice(80, 80 + len(timeline["score"]))
    assert 340 < rows.stop < 400
    assert timeline["score"] == scores[rows]
    assert (timeline["features"][0]["name"], timeline["features"][0]["observed"]) == (
        "disk",
        frame["disk"][rows].to_list(),
    )
    assert timeline["features"][0]["expected"] == pytest.approx([10] * len(timeline["score"]), abs=0.5)


def test_refit_uses_the_longest_period_between_resets(sqlite_fleet):
    frame = add_fault(generate_fleet(1_000, 500, hosts=[1]), "h1", "disk", 50, 1_200)
    sqlite_fleet.observe_rows(frame[:210])
    sqlite_fleet.send_request("POST", "/series/reset")
    sqlite_fleet.observe_rows(frame[210:250])
    assert sqlite_fleet.send_request("POST", "/refit?promote=true", 201)["n_samples"] == 190
    assert not any(sqlite_fleet.observe_rows(frame[250:])["alerting"])
    assert sqlite_fleet.send_request("POST", "/refit", 201)["n_samples"] == 290
