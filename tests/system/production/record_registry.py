"""Record a registry and its responses, which all later releases must reproduce.

Run once per release, as `python -m tests.system.production.record_registry`. Never modify a recording.
"""

import json
import sqlite3
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import numpy as np

from tests.harness import Server
from tests.model.samples import add_missing_values, make_low_rank_rows

RELEASES = Path(__file__).with_name("releases")
COLUMNS = ["flow", "heat", "load", "wear"]
TRAINING_ROWS, EXTRA_ROWS, PROBE_ROWS = np.split((10 + make_low_rank_rows(56, 4, 2, noise=0.3)).round(3), [40, 52])
PROBE_ROWS[-1, 0] += 20  # so that a row is flagged and explained
FITS = {
    "standard": (TRAINING_ROWS, {"id_column": "batch", "label_column": "line", "description": "Kept", "tags": ["a"]}),
    "whitened": (TRAINING_ROWS, {"whiten": True, "scale": False, "outliers": "drop"}),
    "wide": (TRAINING_ROWS[:3], {}),
    "probabilistic": (add_missing_values(TRAINING_ROWS, 0.1), {"method": "probabilistic"}),
    "sparse": (TRAINING_ROWS, {"method": "sparse", "sparsity": 0.5}),
    "kernel": (TRAINING_ROWS, {"method": "kernel", "landmarks": 12}),
}


def make_table_body(rows, with_labels=False):
    cells = np.where(np.isnan(rows), None, rows).tolist()
    if not with_labels:
        return {"columns": COLUMNS, "rows": cells}
    return {
        "columns": [*COLUMNS, "batch", "line"],
        "rows": [[*row, f"b{index}", "ab"[index % 2]] for index, row in enumerate(cells)],
    }


def populate_registry(server):
    def send_change(method, path, body=None, **arguments):
        server.http.request(method, f"/v1/models/{path}", json=body, **arguments).raise_for_status()

    for name, (rows, options) in FITS.items():
        send_change(
            "POST", f"{name}/fit", make_table_body(rows, "id_column" in options) | {"n_components": 2} | options
        )
    for _ in range(3):
        send_change("POST", "standard/partial-fit", make_table_body(EXTRA_ROWS, with_labels=True))
    send_change("PUT", "standard/aliases/production", {"version": 2})
    send_change("DELETE", "standard@4")
    send_change("POST", "gone/fit", make_table_body(TRAINING_ROWS), headers={"Idempotency-Key": "kept"})
    send_change("DELETE", "gone")
    send_change("PUT", "standard/alert-rules", {"items": [{"name": "anomaly_rate", "share": 0.5}]})
    send_change("POST", "standard/anomaly-score", make_table_body(PROBE_ROWS))


def generate_requests():
    """Yield the method, path and body of each request. Those that create a version come last."""
    yield "GET", "", None
    for path in ("standard/history", "gone/history", "standard/versions", "standard/alert-rules"):
        yield "GET", f"/{path}", None
    for model in (*FITS, "standard@production", "standard@latest"):
        yield "GET", f"/{model}", None
        for operation in ("transform", "reconstruct", "anomaly-score", "anomaly-score?alpha=0.05"):
            yield "POST", f"/{model}/{operation}", make_table_body(PROBE_ROWS)
        yield "POST", f"/{model}/anomaly-score?missing=impute", make_table_body(add_missing_values(PROBE_ROWS, 0.2))
    for name in FITS:
        if name != "kernel":
            yield "POST", f"/{name}/partial-fit", make_table_body(EXTRA_ROWS)
            yield "POST", f"/{name}@latest/anomaly-score", make_table_body(PROBE_ROWS)
    yield "POST", "/gone/fit", make_table_body(TRAINING_ROWS)


def send_request(server, method, path, body):
    response = server.http.request(method, f"/v1/models{path}", json=body)
    assert response.is_success, (path, response.text)
    content = response.json()
    if response.status_code == 201:
        return {key: content[key] for key in ("version", "parent", "n_samples", "explained_variance", "limits")}
    return content


def main():
    directory = RELEASES / version("pcaserve")
    directory.mkdir()
    with tempfile.TemporaryDirectory() as work_directory:
        with Server(work_directory) as server:
            populate_registry(server)
        with closing(sqlite3.connect(f"{work_directory}/registry.db")) as connection:
            connection.execute("VACUUM INTO ?", [str(directory / "registry.sqlite")])
        with Server(work_directory) as server:
            lines = [
                json.dumps({"ask": request, "answer": send_request(server, *request)})
                for request in generate_requests()
            ]
    (directory / "answers.jsonl").write_text("\n".join([*lines, ""]))


if __name__ == "__main__":
    main()
