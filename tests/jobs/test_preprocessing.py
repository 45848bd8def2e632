"""Preprocessing, passthrough columns and vector output in jobs."""

import io

import numpy as np
import pandas as pd
import pytest

from tests.harness import make_csv_body, make_unique_name
from tests.jobs.support import make_column_names, make_correlated_rows, run_job

ROW_COUNT = 600
FRAME = pd.DataFrame(make_correlated_rows(ROW_COUNT, 3), columns=make_column_names(3)).assign(
    # The category "late" is only in the last file.
    grade=np.where(np.arange(ROW_COUNT) > 550, "late", np.random.default_rng(1).choice(["a", "b"], ROW_COUNT)),
    weight=np.random.default_rng(2).integers(1, 4, ROW_COUNT),
    **{'site\n"name"': "north", "shift": np.arange(ROW_COUNT) % 3},
)
KEYS = ['site\n"name"', "shift"]
FIT_OPTIONS = {"categorical": "grade", "log": "c2", "weight_column": "weight", "exclude": KEYS, "n_components": 3}


@pytest.fixture(scope="module")
def source(root):
    (directory := root / make_unique_name()).mkdir()
    for index in range(3):
        FRAME[200 * index : 200 * (index + 1)].to_parquet(directory / f"{index}.parquet", index=False)
    return directory


@pytest.fixture(scope="module")
def fit_job(job_server, source):
    return run_job(job_server, f"{make_unique_name()}/fit", source=source, **FIT_OPTIONS)


def test_fit_job_equals_fit_of_same_rows_in_body(job_server, fit_job, name):
    body = make_csv_body(FRAME.to_csv(index=False))
    expected = job_server.http.post(f"/v1/models/{name}/fit", params=FIT_OPTIONS, **body).json()
    assert fit_job["result"]["preprocessing"] == expected["preprocessing"]
    np.testing.assert_allclose(fit_job["result"]["explained_variance"], expected["explained_variance"], rtol=1e-9)
    parameters = job_server.http.get(f"/v1/models/{fit_job['model']}/parameters").json()
    assert "grade=late" in parameters["encoded_features"]
    assert len(parameters["encoded_features"]) == len(parameters["mean"])


def test_history_records_submitting_key_as_actor(job_server, fit_job):
    events = job_server.http.get(f"/v1/models/{fit_job['model']}/history").json()["items"]
    assert [event["actor"] for event in events] == ["env:admin:1"] * 2


def test_parquet_output_has_typed_composite_key_and_vector(job_server, fit_job, source, directory):
    options = {"source": source, "destination": directory / "out.parquet", "passthrough": KEYS, "output": "vector"}
    run_job(job_server, f"{fit_job['model']}/transform", **options)
    output = pd.read_parquet(directory / "out.parquet")
    pd.testing.assert_frame_equal(output[KEYS], FRAME[KEYS])
    response = job_server.http.post(
        f"/v1/models/{fit_job['model']}/transform", **make_csv_body(FRAME.to_csv(index=False))
    )
    np.testing.assert_allclose(np.vstack(output["embedding"]), response.json()["rows"], atol=1e-9)


def test_csv_reconstruction_equals_response(job_server, fit_job, source, directory):
    path = f"{fit_job['model']}/reconstruct"
    run_job(job_server, path, source=source, destination=directory / "out.csv", passthrough=KEYS)
    headers = {"Content-Type": "text/csv", "Accept": "text/csv"}
    response = job_server.http.post(
        f"/v1/models/{path}", params={"passthrough": KEYS}, content=FRAME.to_csv(index=False), headers=headers
    )
    pd.testing.assert_frame_equal(pd.read_csv(directory / "out.csv"), pd.read_csv(io.BytesIO(response.content)))
