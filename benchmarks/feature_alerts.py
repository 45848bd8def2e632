"""Measures the default feature rules on a running server: `python -m benchmarks.feature_alerts DATA_DIRECTORY`."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness.data import NPY, dump_json, encode_table
from benchmarks.harness.servers import Request, Server, start_pcaserve
from pcaserve.pca.core.arrays import Matrix

BATCH_ROWS = 100
TIMEOUT_SECONDS = 15


def fit_and_score(server: Server, name: str, training_body: bytes, rows: Matrix) -> None:
    server.send_request(Request(f"/v1/models/{name}/fit", training_body))
    for start in range(0, len(rows), BATCH_ROWS):
        body = encode_table(rows[start : start + BATCH_ROWS], NPY)
        server.send_request(Request(f"/v1/models/{name}/anomaly-score?missing=impute&explain=0", body, NPY))


def list_alerts(server: Server, query: str) -> list[dict[str, Any]]:
    return list(json.loads(server.send_request(Request(f"/v1/alerts?limit=1000&{query}")))["items"])


def measure_tennessee_eastman(server: Server, directory: Path) -> None:
    columns = (directory / "d00.csv").read_text().partition("\n")[0].split(",")
    training_rows, rows = (np.loadtxt(directory / f"{run}.csv", delimiter=",", skiprows=1) for run in ("d00", "d00_te"))
    training_body = dump_json({"columns": columns, "rows": training_rows.tolist()})
    fit_and_score(server, "normal", training_body, rows)
    for index, column in enumerate(columns):
        for rule, value in (("stuck_feature", rows[479, index]), ("missing_feature", np.nan)):
            faulty_rows = rows.copy()
            faulty_rows[480:, index] = value
            fit_and_score(server, f"{rule}-{column}", training_body, faulty_rows)
    time.sleep(TIMEOUT_SECONDS)
    print(f"d00_te: {len(list_alerts(server, 'model=normal'))} alerts")
    for rule in ("stuck_feature", "missing_feature"):
        reported_features = {
            (alert["model"], alert["top_features"][0]["name"]) for alert in list_alerts(server, f"rule={rule}")
        }
        named_count = sum((f"{rule}-{column}", column) in reported_features for column in columns)
        print(f"{rule}: {named_count} of {len(columns)} sensors named, in {len(reported_features)} alerts")


def measure_drift(server: Server) -> None:
    generator = np.random.default_rng(0)
    training_body = dump_json(generator.normal(size=(1_000, 20)).tolist())
    fit_and_score(server, "unshifted", training_body, generator.normal(size=(100_000, 20)))
    time.sleep(TIMEOUT_SECONDS)
    print(f"100,000 unshifted rows: {len(list_alerts(server, 'model=unshifted'))} alerts")
    started_at = time.monotonic()
    fit_and_score(server, "shifted", training_body, generator.normal(size=(2_000, 20)) + (np.arange(20) == 7))
    while time.monotonic() < started_at + TIMEOUT_SECONDS:
        if alerts := list_alerts(server, "model=shifted&rule=feature_drift"):
            print(f"2,000 shifted rows: after {time.monotonic() - started_at:.1f} s, {alerts[0]['message']}")
            return
        time.sleep(0.1)
    print("2,000 shifted rows: no feature_drift alert")


if __name__ == "__main__":
    with start_pcaserve() as running_server:
        measure_drift(running_server)
        measure_tennessee_eastman(running_server, Path(sys.argv[1], "tep"))
