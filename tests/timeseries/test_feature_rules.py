"""`stuck_feature` and `feature_drift` on observations."""

import numpy as np
import polars as pl

from pcaserve.model.time_series.feature_limits import advance_run_lengths
from pcaserve.model.time_series.segments import Segments
from pcaserve.model.time_series.state import SeriesStates
from tests.harness import wait_until
from tests.timeseries.support import FEATURES, ModelClient, add_fault, generate_fleet, make_arrow_body, select_steps

# Only the feature rules can open an alert.
FEATURE_RULES_ONLY = {"items": [{"name": name, "enabled": False} for name in ("series_anomaly", "baseline_shift")]}


def freeze_feature(frame, host, feature, value, first_step, stop_step=10**6):
    return frame.with_columns(pl.when(~select_steps(host, first_step, stop_step)).then(feature).otherwise(value))


def test_run_lengths_match_row_by_row_count():
    generator = np.random.default_rng(0)
    values = generator.choice([1.0, 2.0, np.nan], (60, 3), p=[0.6, 0.15, 0.25])
    values[:, 2] = np.arange(60)
    expected = np.zeros_like(values)
    for start, column in np.ndindex(2, 3):
        last_value, length = np.nan, 0
        for row in range(30 * start, 30 * start + 30):
            if not np.isnan(value := values[row, column]):
                last_value, length = value, length + 1 if value == last_value else 1
            expected[row, column] = length
    states = SeriesStates.create_initial_states(2, np.ones(3))
    for steps in np.split(np.arange(30), [1, 2, 17]):
        rows, segments = np.concatenate([steps, steps + 30]), Segments.from_sorted_codes(np.repeat([0, 1], len(steps)))
        np.testing.assert_array_equal(advance_run_lengths(values[rows], segments, states), expected[rows])


def test_feature_alerts_match_backtest_for_any_batch_boundaries(fleet):
    fleet.send_request("PUT", "/alert-rules", json=FEATURE_RULES_ONLY)
    frame = freeze_feature(generate_fleet(1_000, 3_100), "h1", "disk", 10.5, 1_050, 1_300)
    frame = add_fault(frame, "h2", "cpu", 1.2, 2_000, 3_000)
    frame = frame.with_columns(pl.when(~select_steps("h2", 2_999, 3_000)).then("cpu"))
    for start, stop in ((0, 1), (1, 400), (400, 450), (450, 6_000), (6_000, len(frame))):
        fleet.observe_rows(frame[start:stop])
    alerts, expected_alerts = fleet.list_alerts(), fleet.run_backtest(frame)["alerts"]
    assert [(alert["rule"], alert["start_row"] // 3, alert["end_row"] // 3) for alert in expected_alerts] == [
        ("stuck_feature", 149, 300),
        ("feature_drift", 1_999, 2_999),
    ]
    for field in ("rule", "series", "started_at", "resolved_at", "peak_score", "top_features"):
        assert [alert[field] for alert in alerts] == [alert[field] for alert in expected_alerts]
    assert [(alert["series"], alert["top_features"]) for alert in alerts] == [
        ("h1", [{"name": "disk", "share": 1}]),
        ("h2", [{"name": "cpu", "share": 1}]),
    ]
    timeline = fleet.server.http.get(f"/v1/alerts/{alerts[0]['id']}").json()["timeline"]
    assert timeline["features"][0]["observed"].count(10.5) == 250


def test_stuck_alert_persists_across_refit_until_reset(sqlite_fleet):
    frame = freeze_feature(generate_fleet(1_000, 2_000, hosts=[1]), "h1", "disk", 10.0, 1_300)
    sqlite_fleet.observe_rows(frame[:600])
    assert sqlite_fleet.send_request("POST", "/refit?promote=true", 201)["n_samples"] == 399 - 10
    sqlite_fleet.observe_rows(frame[600:610])
    assert sqlite_fleet.summarize_alerts() == [("stuck_feature", "h1", None)]
    sqlite_fleet.send_request("POST", "/series/reset")
    sqlite_fleet.observe_rows(frame[610:])
    assert sqlite_fleet.summarize_alerts(rule="stuck_feature") == [("stuck_feature", "h1", "reset")]


def test_daily_cycle_constant_feature_and_short_fault_open_no_feature_alert(server, name):
    def generate_rows(first_step, step_count):
        frame, phase = generate_fleet(first_step, step_count), 2 * np.pi * pl.col("time") / 86_400
        return frame.with_columns(pl.col("cpu") + 5 * phase.sin(), pl.col("disk") * (phase.sin() > 0), latency=0.0)

    model = ModelClient(server, name)
    assert model.fit_rows(generate_rows(0, 1_500))["time_series"]["seasonal_period_seconds"] is None
    alerts = model.run_backtest(add_fault(generate_rows(1_500, 10_080), "h0", "memory", 50, 2_000, 2_150))["alerts"]
    assert {alert["rule"] for alert in alerts} & {"series_anomaly", "stuck_feature", "feature_drift"} == {
        "series_anomaly"
    }


def test_unnamed_series_and_scoring_requests_have_separate_stuck_alerts(server, name):
    model = ModelClient(server, name)
    model.fit_rows(generate_fleet(0, 1_000, hosts=[0]).drop("host"), series_column=None)
    frame = freeze_feature(generate_fleet(1_000, 300, hosts=[0]), "h0", "disk", 0.0, 0).drop("host")
    model.observe_rows(frame)
    model.send_request("POST", "/transform", **make_arrow_body(frame.select(FEATURES)))
    wait_until(lambda: len(model.list_alerts(rule="stuck_feature")) == 2)
    model.send_request("DELETE", "/series", 204)
    alerts = model.list_alerts(rule="stuck_feature")
    assert [(alert["is_series_alert"], alert["reason"]) for alert in alerts] == [
        (True, "series_deleted"),
        (False, None),
    ]
