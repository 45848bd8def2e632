"""Two replicas on one database, under traffic and database restarts."""

import random
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import httpx2
import numpy as np
import pytest

from tests.harness import Postgres, Server, wait_until
from tests.model.samples import make_low_rank_rows
from tests.system.production.support import (
    ROWS,
    assert_problem,
    compute_expected_scores,
    get_process_tree,
    suspend_processes,
)

pytestmark = pytest.mark.endurance

CLIENT_COUNT, VERSION_COUNT, DURATION_SECONDS = 32, 6, 30
PROBE_ROWS = make_low_rank_rows(50, 8, 3, seed=99)
TRAINING_ROWS = {version: make_low_rank_rows(200, 8, 3, seed=version) for version in range(1, VERSION_COUNT + 1)}
EXPECTED_SCORES = {
    version: np.abs(compute_expected_scores(rows, PROBE_ROWS, 3)) for version, rows in TRAINING_ROWS.items()
}


def score_until_stopped(url, seed, stop_event):
    counts, generator = Counter(), random.Random(seed)
    with httpx2.Client(base_url=url, timeout=60, trust_env=False) as http:
        while not stop_event.is_set():
            indices = generator.sample(range(len(PROBE_ROWS)), generator.randint(1, 5))
            response = http.post("/v1/models/m@live/transform", json=PROBE_ROWS[indices].tolist())
            if response.status_code == 503:  # the alias had moved to a version that was not loaded yet
                assert_problem(response, 503, "database_unavailable")
                counts["rejected"] += 1
                continue
            assert response.status_code == 200, response.text
            result = response.json()
            assert response.headers["model-version"] == str(result["version"])
            np.testing.assert_allclose(np.abs(result["rows"]), EXPECTED_SCORES[result["version"]][indices], atol=1e-9)
            counts[result["version"]] += 1
    return counts


def move_alias_until_stopped(replicas, stop_event):
    move_count, generator = 0, random.Random(0)
    while not stop_event.wait(0.05):
        response = generator.choice(replicas).http.put(
            "/v1/models/m/aliases/live", json={"version": move_count % VERSION_COUNT + 1}
        )
        if response.is_success:
            move_count += 1
        else:
            assert_problem(response, 503, "database_unavailable")
    return move_count


@pytest.mark.parametrize("backend", ["sqlite", "postgres"])
def test_scores_match_reported_version_during_alias_moves(backend, tmp_path):
    with Postgres() if backend == "postgres" else nullcontext() as postgres:
        url = postgres and postgres.create_database()
        with (
            Server(tmp_path, url) as first_server,
            Server(tmp_path, url) as second_server,
            ThreadPoolExecutor(CLIENT_COUNT + 1) as pool,
        ):
            replicas, stop_event = [first_server, second_server], threading.Event()
            for version, rows in TRAINING_ROWS.items():
                replicas[version % 2].fit(rows, "m", n_components=3)
            first_server.http.put("/v1/models/m/aliases/live", json={"version": 1}).raise_for_status()
            client_futures = [
                pool.submit(score_until_stopped, replicas[seed % 2].url, seed, stop_event)
                for seed in range(CLIENT_COUNT)
            ]
            move_future = pool.submit(move_alias_until_stopped, replicas, stop_event)
            try:
                for mode in ("fast", "immediate", None):
                    time.sleep(DURATION_SECONDS / 3)
                    if postgres and mode:
                        postgres.stop(mode)
                        time.sleep(1)
                        postgres.start()
            finally:
                stop_event.set()
            counts = sum((future.result() for future in client_futures), Counter())
            print(f"{move_future.result()} moves; responses by version: {dict(counts)}")
            assert counts.keys() >= TRAINING_ROWS.keys()
            assert counts["rejected"] <= (0.1 * counts.total() if postgres else 0)
            for version in (2, 5):
                first_server.http.put("/v1/models/m/aliases/live", json={"version": version}).raise_for_status()
                wait_until(lambda: second_server.score("m@live", "transform", PROBE_ROWS)["version"] == version, 2)  # noqa: B023


OPEN_TRANSACTION_SCRIPT = """
import sys
from pcaserve.database import Database
with Database(sys.argv[1]).write() as connection:
    connection.exec_driver_sql("UPDATE generation SET value = value + 1")
    input("locked\\n")
"""


def test_hung_replica_blocks_writers_only_until_timeout(postgres, tmp_path):
    with Server(tmp_path, postgres.create_database()) as server:
        command = [sys.executable, "-c", OPEN_TRANSACTION_SCRIPT, server.database_url]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as replica:
            assert replica.stdout.readline() == b"locked\n"
            with suspend_processes(get_process_tree(replica.pid)):
                assert server.fit(ROWS)["version"] == 1
            replica.kill()
