"""Archives, pickles, job rows and idempotency keys that release 0.1.0 wrote, recorded by `record_artifacts.py`."""

import json
import pickle
import shutil
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sqlalchemy import update

from pcaserve import LocalModel
from pcaserve.database.schema.registry import idempotency_keys
from pcaserve.database.schema.tasks import tasks
from tests.harness import Server
from tests.jobs.support import wait_for_state
from tests.system.production.record_artifacts import IDEMPOTENT_REQUESTS, send_idempotent_request, write_sources
from tests.system.production.record_registry import FITS, PROBE_ROWS, RELEASES, send_request
from tests.system.production.support import open_write_transaction
from tests.system.production.test_releases import assert_compatible, load_recorded_responses

RELEASE = "0.1.0"
RELEASE_DIRECTORY = RELEASES / RELEASE
RECORDED_RESULTS = json.loads((RELEASE_DIRECTORY / "artifacts.json").read_text())


def get_recorded_scores(name):
    return next(
        entry["answer"]["rows"] for entry in load_recorded_responses(RELEASE) if entry["ask"][1] == f"/{name}/transform"
    )


@pytest.fixture(scope="module")
def upgraded_server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("upgraded")
    write_sources(directory / "data")
    np.save(directory / "data/rows.npy", PROBE_ROWS)
    shutil.copy(RELEASE_DIRECTORY / "jobs.sqlite", directory / "registry.db")
    # Update the timestamps, as if the release had just stopped.
    with open_write_transaction(f"sqlite:///{directory}/registry.db") as connection:
        connection.execute(update(idempotency_keys).values(created_at=time.time()))
        connection.execute(update(tasks).values(updated_at=time.time(), due_at=0))
    with Server(directory, data_roots=directory / "data") as server:
        yield server


@pytest.mark.parametrize("name", FITS)
def test_archive_imports_and_scores_as_recorded(server, name):
    path = RELEASE_DIRECTORY / f"archives/{name}.npz"
    assert_allclose(LocalModel.load(path).transform(PROBE_ROWS), get_recorded_scores(name), rtol=1e-9, atol=1e-12)
    imported_name = f"release-{name}"
    server.http.post(f"/v1/models/{imported_name}/import", content=path.read_bytes()).raise_for_status()
    scoring_entries = [
        entry
        for entry in load_recorded_responses(RELEASE)
        if entry["ask"][1].startswith(f"/{name}/") and "score" in entry["answer"]
    ]
    assert len(scoring_entries) >= 2
    for entry in scoring_entries:
        method, path, body = entry["ask"]
        response = send_request(server, method, path.replace(name, imported_name), body)
        assert_compatible(response, entry["answer"] | {"model": imported_name}, path)


def test_pickled_local_model_scores_as_recorded():
    model = pickle.loads((RELEASE_DIRECTORY / "local_model.pickle").read_bytes())
    assert_allclose(model.transform(PROBE_ROWS), get_recorded_scores("standard"), rtol=1e-9)


def test_pickled_estimator_scores_as_recorded(upgraded_server, monkeypatch):
    monkeypatch.setenv("PCASERVE_URL", upgraded_server.url)
    estimator = pickle.loads((RELEASE_DIRECTORY / "remote_pca.pickle").read_bytes())
    assert_allclose(estimator.transform(PROBE_ROWS), RECORDED_RESULTS["estimator_scores"], rtol=1e-9)
    assert estimator.get_params()["n_components"] == 2


def test_finished_jobs_keep_their_results_and_errors(upgraded_server):
    for expected in RECORDED_RESULTS["finished_jobs"]:
        job = upgraded_server.http.get(f"/v1/jobs/{expected['id']}").json()
        assert_compatible(job, expected | {"updated_at": job["updated_at"]}, expected["operation"])
        if result := job["result"]:
            document = upgraded_server.http.get(f"/v1/models/{result['model']}@{result['version']}").json()
            assert result["version_id"] == document["version_id"]


def test_queued_jobs_run_after_upgrade(upgraded_server):
    fit_job, _ = (wait_for_state(upgraded_server, f"/v1/jobs/{job_id}") for job_id in RECORDED_RESULTS["queued_jobs"])
    assert (fit_job["result"]["n_samples"], fit_job["result"]["n_components"]) == (40, 2)
    assert_allclose(
        np.load(upgraded_server.directory / "data/scores.npy"), RECORDED_RESULTS["estimator_scores"], rtol=1e-9
    )


@pytest.mark.parametrize("index", range(len(IDEMPOTENT_REQUESTS)))
def test_retry_across_upgrade_returns_first_result(upgraded_server, index):
    response = send_idempotent_request(upgraded_server, index)
    assert response.headers.get("Location") == RECORDED_RESULTS["locations"][index], response.text


def test_key_from_before_upgrade_is_rejected_for_different_request(upgraded_server):
    method, path, body = IDEMPOTENT_REQUESTS[0]
    response = upgraded_server.http.request(method, f"{path}&scale=false", json=body, headers={"Idempotency-Key": "0"})
    assert response.json()["code"] == "idempotency_key_reused"
