"""Every type of request over 1,000 models, which do not all fit the cache. PCASERVE_TEST_SECONDS sets the duration."""

import os
import random
import threading
from collections import Counter
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

import numpy as np
import pytest

from pcaserve.tables import ARROW, CSV
from tests.harness import Server, make_csv_body, make_npy_body
from tests.model.samples import assert_same_up_to_sign, make_low_rank_rows
from tests.system.endurance.support import get_resident_bytes
from tests.system.production.support import compute_expected_scores, get_process_tree

pytestmark = pytest.mark.endurance

DURATION_SECONDS = float(os.environ.get("PCASERVE_TEST_SECONDS", 600))
MODEL_COUNT, CLIENT_COUNT, COLUMN_COUNT, ROW_COUNT = 1_000, 8, 20, 100
HEADER = ",".join(f"x{column}" for column in range(COLUMN_COUNT))


class LoadClient:
    """A client that changes only `own_models`. Version 1 of each is kept, so its expected scores are constant."""

    def __init__(self, server, client_index):
        self.http, self.random = server.http, random.Random(client_index)
        self.own_models = range(client_index, MODEL_COUNT, CLIENT_COUNT)
        self.action_weights = {
            self.transform_rows: 500,
            self.score_anomalies: 200,
            self.reconstruct_csv: 60,
            self.transform_large_batch: 10,
            self.run_inference: 60,
            self.send_invalid_request: 30,
            self.read_metadata: 100,
            self.change_version: 20,
            self.render_plot: 1,
        }

    def fit_own_models(self):
        for model_index in self.own_models:
            self.send_request(
                "POST", model_index, "/fit?n_components=3", **make_npy_body(make_training_rows(model_index))
            )

    def run_until_stopped(self, stop_event):
        action_counts = Counter()
        while not stop_event.is_set():
            (action,) = self.random.choices(list(self.action_weights), list(self.action_weights.values()))
            action(self.random.randrange(MODEL_COUNT))
            action_counts[action.__name__] += 1
        return action_counts

    def send_request(self, method, model_index, path, prefix="v1", **arguments):
        response = self.http.request(method, f"/{prefix}/models/m{model_index}{path}", **arguments)
        assert response.is_success, response.text
        return response

    def transform_rows(self, model_index):
        rows = make_training_rows(model_index)
        scores = self.send_request("POST", model_index, "/transform", json=rows[:2].tolist()).json()["rows"]
        assert_same_up_to_sign(np.array(scores), compute_expected_scores(rows, rows[:2], 3), 1e-7)

    def score_anomalies(self, model_index):
        # Every tenth model drifts, so that alerts fire.
        self.send_request(
            "POST",
            model_index,
            "/anomaly-score",
            json=(make_training_rows(model_index)[:60] + 30 * (model_index % 10 == 0)).tolist(),
        )

    def reconstruct_csv(self, model_index):
        request = make_csv_body(
            "\n".join([HEADER, *(",".join(map(str, row)) for row in make_training_rows(model_index))])
        )
        request["headers"]["Accept"] = self.random.choice([CSV, ARROW])
        self.send_request("POST", model_index, "/reconstruct", **request)

    def transform_large_batch(self, model_index):
        self.send_request(
            "POST", model_index, "/transform", **make_npy_body(np.tile(make_training_rows(model_index), (100, 1)))
        )

    def run_inference(self, model_index):
        tensor = {
            "name": "rows",
            "datatype": "FP64",
            "shape": [1, COLUMN_COUNT],
            "data": make_training_rows(model_index)[0].tolist(),
        }
        self.send_request("POST", model_index, "/infer", "v2", json={"inputs": [tensor]})

    def send_invalid_request(self, model_index):
        assert self.http.post(f"/v1/models/m{model_index}/transform", json=[[1, 2]]).status_code == 422

    def read_metadata(self, model_index):
        self.send_request(
            "GET", model_index, self.random.choice(["", "/versions", "/history", "/monitor", "/analysis", "/export"])
        )
        if self.random.random() < 0.02:
            self.http.get(self.random.choice(["/metrics", "/v1/models", "/v1/alerts"])).raise_for_status()

    def change_version(self, _):
        model_index = self.random.choice(self.own_models)
        operation = self.random.choice(["/fit", "/partial-fit"])
        body = make_npy_body(make_training_rows(model_index))
        version = self.send_request("POST", model_index, operation, **body).json()["version"]
        self.send_request("PUT", model_index, "/aliases/trial", json={"version": version})
        assert self.send_request("POST", model_index, "@trial/transform", **body).json()["version"] == version
        self.send_request("DELETE", model_index, "/aliases/trial")
        self.send_request("DELETE", model_index, f"@{version}")

    def render_plot(self, model_index):
        self.send_request("GET", model_index, "/plots/scores.svg")


def make_training_rows(model_index):
    return make_low_rank_rows(ROW_COUNT, COLUMN_COUNT, 3, seed=model_index)


def test_memory_is_stable_and_no_request_fails(create_database, tmp_path):
    with Server(tmp_path, create_database(), cache_bytes=2**25) as server, ThreadPoolExecutor(CLIENT_COUNT) as pool:
        clients, stop_event, memory_samples = (
            [LoadClient(server, client_index) for client_index in range(CLIENT_COUNT)],
            threading.Event(),
            [],
        )
        list(pool.map(LoadClient.fit_own_models, clients))
        for action in clients[0].action_weights:  # triggers all lazy imports
            action(0)
        futures = [pool.submit(client.run_until_stopped, stop_event) for client in clients]
        try:
            while len(memory_samples) < 100 and not wait(futures, DURATION_SECONDS / 100, FIRST_EXCEPTION).done:
                memory_samples.append(get_resident_bytes(get_process_tree(server.process.pid)) / 1e6)
        finally:
            stop_event.set()
        action_counts = sum((future.result() for future in futures), Counter())
    interval_medians = np.median(np.reshape(memory_samples, (10, -1)), axis=1)
    print(f"{action_counts.total():,} calls: {dict(action_counts)}")
    print(f"MB in each tenth of the run: {interval_medians.round().tolist()}")
    assert '"level":"error"' not in server.log.read_text()
    # The caches fill during the first three intervals.
    assert interval_medians[-3:].mean() < 1.05 * interval_medians[3:6].mean()
