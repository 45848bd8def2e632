"""Record the archives, pickles, job rows and idempotency keys that all later releases must open.

Run `python -m tests.system.production.record_artifacts` once per release, after its registry has been recorded.
"""

import json
import os
import pickle
import shutil
import sqlite3
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from unittest import mock

import numpy as np

from pcaserve import Client, RemotePCA
from tests.harness import Server, wait_until
from tests.system.production.record_registry import COLUMNS, FITS, PROBE_ROWS, RELEASES, TRAINING_ROWS, make_table_body

# Method, path and JSON body. Each is sent with its index as the Idempotency-Key.
IDEMPOTENT_REQUESTS = [
    ("POST", "/v1/models/retried/fit?n_components=2&tags=a", make_table_body(TRAINING_ROWS) | {"whiten": True}),
    ("POST", "/v1/models/retried/partial-fit?promote=true", make_table_body(PROBE_ROWS)),
    ("POST", "/v1/models/from-file/fit", {"source": "rows.csv", "n_components": 2}),
    ("POST", "/v1/models/retried@1/anomaly-score?explain=1", {"source": "rows.csv", "destination": "flags.csv"}),
    ("POST", "/v1/models/retried@1/reconstruct", {"source": "rows.csv", "destination": "rows.npy"}),
]


def write_sources(data_directory):
    data_directory.mkdir()
    np.savetxt(data_directory / "rows.csv", TRAINING_ROWS, "%.3f", ",", header=",".join(COLUMNS), comments="")
    (data_directory / "invalid.csv").write_text((data_directory / "rows.csv").read_text() + "1,2,#DIV/0!,4\n1,2,3,4\n")


def send_idempotent_request(server, index):
    method, path, body = IDEMPOTENT_REQUESTS[index]
    return server.http.request(method, path, json=body, headers={"Idempotency-Key": str(index)})


def record_archives(release_directory, work_directory):
    database_path = shutil.copy(release_directory / "registry.sqlite", work_directory)
    (release_directory / "archives").mkdir()
    with Server(work_directory, f"sqlite:///{database_path}") as server, Client(server.url) as client:
        for name in FITS:
            client.export_version(name, release_directory / f"archives/{name}.npz")
        (release_directory / "local_model.pickle").write_bytes(pickle.dumps(client.download("standard")))


def record_jobs_and_estimator(release_directory, work_directory):
    write_sources(work_directory / "data")
    with Server(work_directory, data_roots=work_directory / "data") as server:
        with mock.patch.dict(os.environ, PCASERVE_URL=server.url):
            estimator = RemotePCA(name="estimator", n_components=2, whiten=True).fit(TRAINING_ROWS)
            expected = {"estimator_scores": estimator.transform(PROBE_ROWS).tolist()}
        (release_directory / "remote_pca.pickle").write_bytes(pickle.dumps(estimator))

        responses = [send_idempotent_request(server, index) for index in range(len(IDEMPOTENT_REQUESTS))]
        expected["locations"] = [response.raise_for_status().headers["Location"] for response in responses]
        server.http.post("/v1/models/invalid/fit?source=invalid.csv").raise_for_status()
        wait_until(lambda: server.http.get("/v1/jobs?state=failed").json()["items"], 120)
        expected["finished_jobs"] = server.http.get("/v1/jobs").json()["items"]
        # The server stops before these can finish, so they are stored as queued.
        expected["queued_jobs"] = [
            server.http.post(f"/v1/models/{path}").raise_for_status().json()["id"]
            for path in (
                "queued/fit?source=rows.csv&n_components=2",
                "estimator/transform?source=rows.npy&destination=scores.npy",
            )
        ]
    with closing(sqlite3.connect(work_directory / "registry.db")) as connection:
        assert connection.execute("SELECT count(*) FROM tasks WHERE state = 'queued'").fetchone() == (2,)
        connection.execute("VACUUM INTO ?", [str(release_directory / "jobs.sqlite")])
    (release_directory / "artifacts.json").write_text(json.dumps(expected) + "\n")


def main():
    for record_function in (record_archives, record_jobs_and_estimator):
        with tempfile.TemporaryDirectory() as work_directory:
            record_function(RELEASES / version("pcaserve"), Path(work_directory))


if __name__ == "__main__":
    main()
