"""Detection on the labelled public data, at the default settings."""

import numpy as np
import polars as pl

from benchmarks.incidents import backtest_servers, measure_skab, measure_tennessee_eastman
from pcaserve import Client


def test_server_incidents_are_detected_within_the_false_alert_rate(server, data_dir):
    results = backtest_servers(Client(server.url), data_dir / "servers", rates=[1])[1]
    metrics = pl.DataFrame([backtest["metrics"] | {"server": name} for name, backtest in results.items()])
    assert metrics["incident_count"].sum() == 127
    assert metrics["detected_count"].sum() >= 40
    assert metrics["false_alerts_per_week"].mean() <= 1
    assert metrics["firing_share"].mean() <= 0.02
    for prefix, min_auc in (("omi", 0.83), ("machine", 0.89)):
        assert np.mean(metrics.filter(pl.col("server").str.starts_with(prefix))["roc_auc"].to_list()) >= min_auc


def test_skab_f1_score_meets_target(server, data_dir):
    assert measure_skab(Client(server.url), data_dir / "skab/skab.parquet") >= 0.78


def test_tennessee_eastman_detection_and_false_alarm_rates_meet_targets(server, data_dir):
    detection_rate, false_alarm_rate = measure_tennessee_eastman(Client(server.url), data_dir / "tep")
    assert detection_rate >= 0.8
    assert false_alarm_rate <= 0.016
