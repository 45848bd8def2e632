"""Backtests over HTTP, and their metrics."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from pcaserve.model.time_series.segments import Segments
from pcaserve.timeseries.metrics import compute_metrics
from tests.timeseries.support import FEATURES, ModelClient, add_fault, generate_fleet, make_arrow_body, select_steps


@pytest.fixture
def labelled_rows():
    """Return one day with a detectable incident, an undetectable one and an unlabelled fault."""
    frame = add_fault(
        add_fault(generate_fleet(1_000, 1_440), "h1", "disk", 15, 1_102, 1_120), "h2", "cpu", 15, 1_500, 1_501
    )
    return frame.with_columns(label=(select_steps("h1", 1_100, 1_120) | select_steps("h0", 1_700, 1_710)).cast(int))


def test_backtest_returns_metrics_without_storing_state(sqlite_fleet, labelled_rows):
    result = sqlite_fleet.run_backtest(labelled_rows, label_column="label")
    labels = labelled_rows["label"].to_numpy()
    assert result["metrics"] == pytest.approx(
        {
            "incident_count": 2,
            "detected_count": 1,
            "false_alert_count": 1,
            "false_alerts_per_week": 7 / 3,
            "firing_share": np.mean(np.array(result["alerting"])[labels == 0]),
            "median_delay_seconds": 120,
            "roc_auc": roc_auc_score(labels, result["score"]),
            "event_f1": 0.5,
        }
    )
    assert [(alert["series"], alert["start_row"], alert["top_features"][0]["name"]) for alert in result["alerts"]] == [
        ("h1", 3 * 102 + 1, "disk"),
        ("h2", 3 * 500 + 2, "cpu"),
    ]
    assert sqlite_fleet.list_items("/series") == sqlite_fleet.list_alerts() == []


def test_higher_false_alert_rate_opens_more_alerts(sqlite_fleet):
    frame = generate_fleet(1_000, 10_080)
    alert_counts = [
        len(sqlite_fleet.run_backtest(frame, false_alerts_per_week=rate)["alerts"]) for rate in (1, 10, 100)
    ]
    assert alert_counts[0] < alert_counts[1] < alert_counts[2]
    assert all(alert_count <= 3 * rate for alert_count, rate in zip(alert_counts, (1, 10, 100), strict=True))


def test_label_must_be_zero_or_one(sqlite_fleet, labelled_rows):
    body = make_arrow_body(labelled_rows.with_columns(pl.col("label") * 2))
    problem = sqlite_fleet.send_request("POST", "/backtest?label_column=label", 422, **body)
    assert (problem["code"], problem["row"]) == ("bad_label", 301)
    boolean_result = sqlite_fleet.run_backtest(labelled_rows.cast({"label": bool}), label_column="label")
    assert boolean_result["labels"] == labelled_rows["label"].to_list()


def test_timeline_plot_title_contains_series_name(sqlite_fleet, labelled_rows):
    path = f"/v1/models/{sqlite_fleet.name}/backtest?label_column=label&plot=svg&series="
    response = sqlite_fleet.server.http.post(path + "h1", **make_arrow_body(labelled_rows))
    assert response.headers["content-type"] == "image/svg+xml"
    assert f"Backtest of {sqlite_fleet.name}@1, h1" in response.text
    assert sqlite_fleet.server.http.post(path + "h9", **make_arrow_body(labelled_rows)).status_code == 404


def test_model_without_time_column_replays_the_share_rules(server, name):
    model = ModelClient(server, name)
    model.fit_rows(generate_fleet(0, 1_000, hosts=[0]).select(FEATURES), time_column=None, series_column=None)
    frame = add_fault(generate_fleet(1_000, 1_000, hosts=[0]), "h0", "disk", 15, 1_400, 1_600)
    result = model.run_backtest(frame.with_columns(label=select_steps("h0", 1_400, 1_600)), label_column="label")
    assert result["score"] == pytest.approx(
        model.send_request("POST", "/anomaly-score?monitor=false", **make_arrow_body(frame))["score"]
    )
    alert = next(alert for alert in result["alerts"] if alert["rule"] == "anomaly_rate")
    assert 400 < alert["start_row"] <= 450 < 600 < alert["end_row"] <= 700
    assert alert["top_features"][0]["name"] == "disk"
    metrics = result["metrics"]
    assert (metrics["detected_count"], metrics["false_alert_count"], metrics["false_alerts_per_week"]) == (1, 0, None)


@pytest.mark.parametrize(
    ("labels", "alerting", "expected"),
    [
        ("......11........", ".1..............", (1, 1, 0)),
        ("......11........", "1111111111111111", (1, 0, 1)),
        ("......11........", "............1.1.", (1, 1, 1)),
        ("11.11...........", "..1.............", (2, 2, 0)),
        (".......1|1.......", "........|1.......", (2, 1, 0)),
        ("........|1.......", ".......1|........", (1, 0, 1)),
    ],
)
def test_incident_is_detected_by_alert_within_five_rows_in_same_series(labels, alerting, expected):
    lengths = np.array([len(series) for series in labels.split("|")])
    labels, alerting = (np.array(list(text.replace("|", ""))) == "1" for text in (labels, alerting))
    metrics = compute_metrics(labels, alerting * 1.0, alerting, Segments(lengths.cumsum() - lengths, lengths), None, 1)
    assert (metrics.incident_count, metrics.detected_count, metrics.false_alert_count) == expected
    assert metrics.roc_auc == pytest.approx(roc_auc_score(labels, alerting))
