"""Print how well backtests detect the labelled incidents in public data. The argument is the data directory."""

import argparse
import subprocess
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.harness.peers import PROGRAMS_DIRECTORY, ROWS_PROTOCOL, Peer
from benchmarks.harness.servers import start_pcaserve
from pcaserve import Client
from pcaserve.model.time_series.segments import Segments
from pcaserve.timeseries.metrics import compute_metrics

RATES = 1, 3
WARNING_RULES = "baseline_shift", "stuck_feature", "feature_drift"
DETECTORS = Peer("anomaly detectors", "anomaly_detectors", ROWS_PROTOCOL)

type Metrics = Mapping[str, Any]


def read_servers(directory: Path) -> Iterator[tuple[str, pl.DataFrame, pl.DataFrame]]:
    for file in sorted(directory.glob("*-train.parquet")):
        name = file.name.removesuffix("-train.parquet")
        yield name, pl.read_parquet(file), pl.read_parquet(directory / f"{name}-test.parquet")


def format_server_row(detector: str, rate: int, results: Mapping[str, Metrics]) -> str:
    def compute_mean(field: str, prefix: str = "") -> float:
        return float(np.mean([metrics[field] for name, metrics in results.items() if name.startswith(prefix)]))

    detected_count, incident_count, false_count = (
        sum(metrics[field] for metrics in results.values())
        for field in ("detected_count", "incident_count", "false_alert_count")
    )
    return (
        f"| {detector} | {rate} | {detected_count} of {incident_count} | {compute_mean('false_alerts_per_week'):.2f} "
        f"| {compute_mean('firing_share'):.1%} "
        f"| {2 * detected_count / (detected_count + false_count + incident_count):.2f} "
        f"| {compute_mean('roc_auc', 'omi'):.3f}, {compute_mean('roc_auc', 'machine'):.3f} |"
    )


def backtest_servers(client: Client, directory: Path, rates: Sequence[int]) -> dict[int, dict[str, Any]]:
    """Return the backtest of each server at each rate of false alerts."""
    results: dict[int, dict[str, Any]] = {rate: {} for rate in rates}
    for name, train, test in read_servers(directory):
        client.fit(name, train, time_column="timestamp", promote=True)
        for rate in rates:
            results[rate][name] = client.backtest(name, test, label_column="label", false_alerts_per_week=rate)
    return results


def describe_causes(client: Client, backtests: Mapping[str, Any], causes_path: Path) -> str:
    is_cause, random_rates = [], []
    for name, start, end, causes in pl.read_csv(causes_path).rows():
        for alert in backtests[name]["alerts"]:
            if alert["rule"] == "series_anomaly" and start - 5 <= alert["start_row"] < end + 5:
                is_cause.append(alert["top_features"][0]["name"] in causes.split())
                random_rates.append(len(causes.split()) / len(client.describe(name)["features"]))
    count_text, random_rate = f"{sum(is_cause)} of {len(is_cause)}", np.mean(random_rates)
    return f"The top feature is a listed cause in {count_text} alerts; a random one would be in {random_rate:.0%}."


def describe_warnings(backtests: Mapping[str, Any]) -> str:
    counts = Counter(alert["rule"] for backtest in backtests.values() for alert in backtest["alerts"])
    return "Warnings: " + ", ".join(f"{counts[rule]} {rule}" for rule in WARNING_RULES) + "."


def find_peer_alerts(score: np.ndarray, training_score: np.ndarray, interval: float, rate: int) -> np.ndarray:
    """Return whether an alert is open at each row of `score`. An alert resolves after 10 normal rows.

    The threshold is the level that the hourly maxima of `training_score` exceed `rate` times a week.
    """
    maxima = np.maximum.reduceat(training_score, np.arange(0, len(training_score), round(3_600 / interval)))
    threshold = np.quantile(maxima, 1 - rate / 168)
    limit = min(np.quantile(training_score, 0.99), threshold)
    alerting, is_open, normal_count = [], False, 0
    for value in score.tolist():
        normal_count = normal_count + 1 if value < limit else 0
        is_open = value > threshold or (is_open and normal_count < 10)
        alerting.append(is_open)
    return np.array(alerting)


def measure_peers(directory: Path) -> Iterator[str]:
    DETECTORS.install_requirements()
    results = defaultdict(dict)
    with tempfile.TemporaryDirectory() as temporary_directory:
        for name, train, test in read_servers(directory):
            file = Path(temporary_directory) / f"{name}.npz"
            np.savez(file, train=train.drop("timestamp"), test=test.drop("timestamp", "label"))
        subprocess.run([DETECTORS.python, PROGRAMS_DIRECTORY / f"{DETECTORS.stem}.py", temporary_directory], check=True)
        for name, train, test in read_servers(directory):
            labels, seconds = test["label"].to_numpy() == 1, test["timestamp"].dt.epoch("s").to_numpy().astype(float)
            interval, segments = seconds[1] - seconds[0], Segments.from_sorted_codes(np.zeros(len(test), np.intp))
            for detector, scores in np.load(Path(temporary_directory) / f"{name}.npz").items():
                training_score, score = np.split(scores, [len(train)])
                for rate in RATES:
                    alerting = find_peer_alerts(score, training_score, interval, rate)
                    metrics = compute_metrics(labels, score, alerting, segments, seconds, interval)
                    results[detector, rate][name] = metrics.model_dump()
    for (detector, rate), server_metrics in results.items():
        yield format_server_row(detector, rate, server_metrics)


def measure_skab(client: Client, path: Path) -> float:
    """Return the F1 score of `is_anomaly`, pooled over the runs."""
    flags, labels = [], []
    for run in pl.read_parquet(path).partition_by("run", include_key=False):
        train, test = (run.filter(split=split).drop("split") for split in ("train", "test"))
        client.fit("skab", train.drop("label"), time_column="timestamp", promote=True)
        flags += client.backtest("skab", test)["is_anomaly"]
        labels += test["label"].to_list()
    return float(2 * np.dot(flags, labels) / (sum(flags) + sum(labels)))


def measure_tennessee_eastman(client: Client, directory: Path) -> tuple[float, float]:
    """Return the fractions of faulty and of normal rows that are flagged."""

    def read_run(name: str, first_row: int) -> pl.DataFrame:
        return pl.read_csv(directory / f"{name}.csv").with_columns(time=(pl.row_index() + first_row) * 180)

    row_count = client.fit("plant", read_run("d00", 0), time_column="time")["n_samples"]
    normal_flags, *faulty_runs = (
        client.backtest("plant", read_run(f"d{run:02}_te", row_count))["is_anomaly"] for run in range(22)
    )
    return float(np.mean([flags[160:] for flags in faulty_runs])), float(np.mean(normal_flags))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.incidents", description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--no-peers", action="store_true", help="skip the other detectors, which take two minutes")
    arguments = parser.parse_args()
    with start_pcaserve() as server, Client(server.url, server.key) as client:
        backtests = backtest_servers(client, arguments.directory / "servers", RATES)
        causes = describe_causes(client, backtests[RATES[0]], arguments.directory / "servers/causes.csv")
        skab_f1 = measure_skab(client, arguments.directory / "skab/skab.parquet")
        detection_rate, false_alarm_rate = measure_tennessee_eastman(client, arguments.directory / "tep")
    rows = [
        format_server_row("pcaserve", rate, {name: backtest["metrics"] for name, backtest in server_results.items()})
        for rate, server_results in backtests.items()
    ]
    rows += [] if arguments.no_peers else measure_peers(arguments.directory / "servers")
    print("| Detector | Target rate | Detected | False alerts a week | `firing_share` | Event F1 | ROC AUC: ASD, SMD |")
    print("|---|--:|--:|--:|--:|--:|--:|", *rows, "", causes, f"SKAB: F1 {skab_f1:.3f}.", sep="\n")
    print(describe_warnings(backtests[RATES[0]]))
    print(f"Tennessee Eastman: {detection_rate:.1%} of faulty rows detected, with {false_alarm_rate:.2%} false alarms.")


if __name__ == "__main__":
    main()
