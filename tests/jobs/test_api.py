"""Jobs through the HTTP API."""

import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from deltalake import DeltaTable, write_deltalake

from pcaserve.model import FitOptions, fit_new_model
from pcaserve.tables import Table
from tests.harness import make_unique_name
from tests.jobs.support import (
    assert_same_model,
    list_files,
    make_column_names,
    make_correlated_rows,
    run_job,
    submit_job,
    wait_for_state,
    write_parquet,
)

VALUES = make_correlated_rows(3_000, 5)
FRAME = pd.DataFrame(VALUES, columns=make_column_names(5))


@pytest.fixture(scope="module")
def model(job_server):
    return job_server.fit(VALUES, columns=make_column_names(5), n_components=2)["model"]


def test_fit_and_partial_fit_jobs_match_in_memory_fit(job_server, directory, name):
    write_parquet(directory / "first.parquet", VALUES[:2_000])
    FRAME[2_000:].to_csv(directory / "later.csv", index=False)
    options = {"source": f"{directory.name}/first.parquet", "n_components": 2}
    response = job_server.http.post(f"/v1/models/{name}/fit", json=options)
    queued_job = response.json()
    assert (response.status_code, response.headers["Location"]) == (202, f"/v1/jobs/{queued_job['id']}")
    assert (queued_job["state"], queued_job["progress"], queued_job["result"], queued_job["error"]) == (
        "queued",
        0,
        None,
        None,
    )
    job = wait_for_state(job_server, response.headers["Location"])
    assert (job["progress"], job["version"], job["attempts"]) == (1, 1, 1)
    assert job["result"] == job_server.http.get(f"/v1/models/{name}@1").json()
    assert job_server.score(name, "transform", VALUES[:1])["version"] == 1

    assert run_job(job_server, f"{name}/partial-fit", source=directory / "*.csv", promote=True)["result"]["parent"] == 1
    assert job_server.score(name, "transform", VALUES[:1])["version"] == 2
    assert_same_model(job_server, name, fit_new_model(Table(VALUES), FitOptions(n_components=2)).model)
    assert job_server.http.delete(response.headers["Location"]).json()["code"] == "job_finished"


@pytest.mark.parametrize(
    ("operation", "destination", "media_type", "read_file"),
    [
        ("anomaly-score", "out.csv", "text/csv", lambda file: pd.read_csv(file, dtype={"key": str})),
        ("reconstruct", "new/directory/out.parquet", "application/vnd.apache.parquet", pd.read_parquet),
        ("transform", "out.npy", "application/x-npy", lambda file: pd.DataFrame(np.load(file))),
    ],
)
def test_destination_equals_response_for_same_rows(
    job_server, model, directory, operation, destination, media_type, read_file
):
    frame = FRAME.assign(key=["007", "=1+1", *map("r{}".format, range(2, 3_000))])
    frame.loc[2_990:, "c1"] += 1
    for index in range(12):
        frame[250 * index : 250 * (index + 1)].to_csv(directory / f"in-{index}.csv", index=False)
    options = {"id_column": "key", "dtype": "float32"}
    job = run_job(
        job_server, f"{model}/{operation}", source=directory / "in-*", destination=directory / destination, **options
    )
    headers = {"Content-Type": "text/csv", "Accept": media_type}
    body = frame.to_csv(index=False)
    response = job_server.http.post(f"/v1/models/{model}/{operation}", content=body, headers=headers, params=options)
    expected = read_file(io.BytesIO(response.content))
    pd.testing.assert_frame_equal(read_file(directory / destination), expected, rtol=1e-6)
    flagged_count = int(expected["is_anomaly"].sum()) if operation == "anomaly-score" else None
    expected_result = {
        "destination": str(directory / destination),
        "files": 12,
        "rows": 3_000,
        "flagged_rows": flagged_count,
    }
    version_id = job_server.http.get(f"/v1/models/{model}").json()["version_id"]
    assert job["result"] == {"model": model, "version": 1, "version_id": version_id, **expected_result}
    assert not [name for name in list_files(directory) if "partial" in name]


def test_invalid_cell_in_last_file_creates_no_version_or_output(job_server, model, directory, name):
    frame = FRAME.astype(object)
    frame.loc[2_700, "c3"] = "#DIV/0!"
    for index in range(3):
        frame[1_000 * index : 1_000 * (index + 1)].to_csv(directory / f"{index}.csv", index=False)
    fit_location = submit_job(job_server, f"{name}/fit", source=directory)
    scoring_location = submit_job(
        job_server, f"{model}/transform", source=directory / "*.csv", destination=directory / "new/out.parquet"
    )
    for location in (fit_location, scoring_location):
        job = wait_for_state(job_server, location, "failed")
        error_location = {key: job["error"][key] for key in ("status", "file", "row", "line", "column")}
        assert error_location == {
            "status": 422,
            "file": str(directory / "2.csv"),
            "row": 700,
            "line": 702,
            "column": "c3",
        }
        assert (job["result"], job["attempts"]) == (None, 1)
    assert job_server.http.get(f"/v1/models/{name}").status_code == 404
    assert list_files(directory) == ["0.csv", "1.csv", "2.csv"]


def test_queued_job_pins_version_and_revalidates_paths(job_server, directory, tmp_path):
    name = job_server.fit(VALUES, n_components=2)["model"]
    for path in (directory / "in.npy", directory / "swapped.npy", tmp_path / "outside.npy"):
        np.save(path, VALUES)
    (directory / "out.npy").write_text("old")
    options = {"destination": directory / "out.npy", "overwrite": True}
    symlink_job = submit_job(job_server, f"{name}/transform", source=directory / "swapped.npy", **options)
    (directory / "swapped.npy").unlink()
    (directory / "swapped.npy").symlink_to(tmp_path / "outside.npy")
    pinned_job = submit_job(job_server, f"{name}/transform", source=directory / "in.npy", **options)
    cancelled_job = submit_job(job_server, f"{name}/fit", source=directory / "in.npy")
    assert job_server.http.delete(cancelled_job).json()["state"] == "cancelled"
    job_server.fit(VALUES, name, n_components=3, promote=True)

    assert wait_for_state(job_server, symlink_job, "failed")["error"]["code"] == "outside_data_roots"
    assert wait_for_state(job_server, pinned_job)["version"] == 1
    np.testing.assert_allclose(
        np.load(directory / "out.npy"), job_server.score(f"{name}@1", "transform", VALUES)["rows"]
    )
    assert job_server.http.delete(cancelled_job).json()["attempts"] == 0

    first_page = job_server.http.get("/v1/jobs", params={"limit": 2}).json()
    second_page = job_server.http.get("/v1/jobs", params={"limit": 1, "cursor": first_page["next"]}).json()
    assert [f"/v1/jobs/{job['id']}" for job in first_page["items"] + second_page["items"]] == [
        cancelled_job,
        pinned_job,
        symlink_job,
    ]
    assert {job["state"] for job in job_server.http.get("/v1/jobs?state=failed").json()["items"]} == {"failed"}


@pytest.mark.parametrize(
    ("source", "destination"),
    [("in.csv", "in.csv"), ("", "out.csv"), ("", "new/out.parquet"), ("*.csv", "out.csv"), ("**/*.csv", "a/b/c.csv")],
)
def test_destination_matched_by_source_is_rejected(job_server, model, directory, source, destination):
    FRAME[:5].to_csv(directory / "in.csv", index=False)
    options = {"source": directory / source, "destination": directory / destination, "overwrite": True}
    response = job_server.http.post(f"/v1/models/{model}/transform", params=options)
    assert (response.status_code, response.json()["code"]) == (422, "destination_in_source")


def test_destination_reached_through_symlink_in_source_fails_job(job_server, model, directory):
    for name in ("source", "linked"):
        write_parquet(directory / name / "in.parquet", VALUES[:5])
    (directory / "source/link").symlink_to(directory / "linked")
    options = {"source": directory / "source", "destination": directory / "linked/out.parquet"}
    assert run_job(job_server, f"{model}/transform", "failed", **options)["error"]["code"] == "destination_in_source"


def test_source_without_rows_writes_header_only(job_server, model, directory):
    FRAME[:0].to_parquet(directory / "in.parquet")
    options = {"source": directory / "*.parquet"}
    assert (
        run_job(job_server, f"{model}/transform", destination=directory / "out.csv", **options)["result"]["rows"] == 0
    )
    assert (directory / "out.csv").read_text() == "PC1,PC2\n"


@pytest.mark.parametrize(
    ("endpoint", "options", "status", "code"),
    [
        ("fit", {"source": "../x.csv"}, 403, "outside_data_roots"),
        ("fit", {"source": "s3://bucket/x.csv"}, 403, "outside_data_roots"),
        ("fit", {"source": "absent.csv"}, 422, "source_not_found"),
        ("fit", {"gamma": 1}, 422, "invalid_option"),
        ("transform", {}, 422, "invalid_option"),
        ("transform", {"destination": "../out.csv"}, 403, "outside_data_roots"),
        ("transform", {"destination": "out.xlsx"}, 415, "unsupported_media_type"),
        ("transform", {"destination": "taken.npy"}, 409, "destination_exists"),
        ("reconstruct", {"destination": "out.csv", "input": "scores"}, 422, "version_required"),
    ],
)
def test_invalid_request_is_rejected_before_queueing(job_server, model, root, endpoint, options, status, code):
    (root / "taken.csv").touch()
    (root / "taken.npy").touch()
    response = job_server.http.post(f"/v1/models/{model}/{endpoint}", params={"source": "taken.csv"} | options)
    assert (response.status_code, response.json()["code"]) == (status, code)


def test_unknown_job_and_missing_data_roots_are_reported(job_server, server):
    for job in ("0" * 24, "%00"):
        assert job_server.http.get(f"/v1/jobs/{job}").status_code == 404
        assert job_server.http.delete(f"/v1/jobs/{job}").status_code == 404
    assert server.http.post("/v1/models/m/fit?source=x.csv").json()["code"] == "no_data_roots"


def test_client_key_cannot_access_jobs_or_files(job_server, model):
    requests = [("GET", "/v1/jobs"), ("GET", "/v1/jobs/1"), ("DELETE", "/v1/jobs/1")]
    for operation in ("fit", "partial-fit", "transform", "reconstruct", "anomaly-score"):
        requests.append(("POST", f"/v1/models/{model}/{operation}?source=absent.csv"))
    for method, path in requests:
        response = job_server.http.request(method, path, headers={"Authorization": "Bearer client-key"})
        assert (response.status_code, response.json()["code"]) == (403, "admin_required"), path


def test_retry_returns_first_job(job_server, model, directory, name):
    np.save(directory / "in.npy", VALUES)
    source, key = directory / "in.npy", {"Idempotency-Key": make_unique_name()}
    with ThreadPoolExecutor(6) as pool:
        (location,) = set(pool.map(lambda _: submit_job(job_server, f"{name}/fit", key, source=source), range(6)))
    conflict_response = job_server.http.post(
        f"/v1/models/{name}/fit", params={"source": source, "scale": False}, headers=key
    )
    assert conflict_response.json()["code"] == "idempotency_key_reused"
    job_server.http.delete(location)

    key, options = {"Idempotency-Key": make_unique_name()}, {"source": source, "destination": directory / "out.npy"}
    location = submit_job(job_server, f"{model}/transform", key, **options)
    wait_for_state(job_server, location)
    assert submit_job(job_server, f"{model}/transform", key, **options) == location


def test_server_does_not_import_job_only_libraries():
    script = "import sys, pcaserve.api.app; print({'fsspec', 'pyarrow', 'polars', 'dask', 's3fs'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_delta_table_is_scored_without_deleted_rows(job_server, model, directory):
    write_deltalake(directory / "table", FRAME.assign(key=np.arange(len(FRAME))))
    DeltaTable(directory / "table").delete("key >= 100")
    options = {"source": directory / "table", "destination": directory / "out.arrow", "id_column": "key"}
    run_job(job_server, f"{model}/transform", **options)
    output = pd.read_feather(directory / "out.arrow").set_index("key")
    assert list(output.index) == list(range(100))
    np.testing.assert_allclose(output, job_server.score(model, "transform", VALUES[:100])["rows"])


def test_parquet_destination_keeps_integer_ids(job_server, model, directory):
    keys = 2**40 + np.arange(20)
    FRAME[:10].assign(key=keys[:10]).to_parquet(directory / "in-1.parquet")
    FRAME[:10].assign(key=keys[10:].astype("uint64")).to_parquet(directory / "in-2.parquet")
    options = {
        "source": directory / "in-*",
        "destination": directory / "out.parquet",
        "id_column": "key",
        "overwrite": True,
    }
    run_job(job_server, f"{model}/transform", **options)
    pd.testing.assert_series_equal(pd.read_parquet(directory / "out.parquet")["key"], pd.Series(keys, name="key"))

    FRAME[:1].assign(key="007").to_parquet(directory / "in-3.parquet")
    error = run_job(job_server, f"{model}/transform", "failed", **options)["error"]
    assert (error["code"], error["column"]) == ("mixed_columns", "key")
