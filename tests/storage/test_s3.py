"""Jobs on a real S3-compatible server: SeaweedFS, whose `weed` must be on the PATH."""

import gzip
import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from pcaserve.errors import Conflict, Invalid
from pcaserve.model import FitOptions, ReconstructOptions, fit_new_model
from pcaserve.storage import DataRoots
from pcaserve.storage.s3 import S3Store
from pcaserve.storage.source_listing import list_source
from pcaserve.tables import Table
from tests.harness import Server, wait_until
from tests.jobs import support
from tests.jobs.support import (
    assert_same_model,
    get_job_process,
    make_arrow_table,
    make_column_names,
    make_correlated_rows,
    open_source,
    read_source_values,
    run_job,
    submit_job,
    wait_for_job,
    wait_for_state,
)

VALUES = make_correlated_rows(6_000, 12)
FIT_OPTIONS = {"n_components": 3}


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with support.start_seaweedfs(tmp_path_factory.mktemp("seaweed")) as client:
        for index, rows in enumerate(np.split(VALUES, 12)):
            with client.open(f"data/lake/set/day={index}/part.parquet", "wb") as file:
                pq.write_table(make_arrow_table(rows), file)
        client.pipe({"data/lake/set/_SUCCESS": b"", "data/lake/set-old/part.parquet": b"not for reading"})
        yield client


@pytest.fixture(scope="module")
def large_values(s3):
    """Upload a source that takes long enough to be interrupted, and whose output needs several upload parts."""
    values = make_correlated_rows(600_000, 12)
    for index, rows in enumerate(np.split(values, 60)):
        with s3.open(f"data/lake/large/day={index}/part.parquet", "wb") as file:
            pq.write_table(make_arrow_table(rows), file)
    return values


@pytest.fixture(scope="module")
def expected_model():
    return fit_new_model(Table(VALUES), FitOptions(**FIT_OPTIONS)).model


@pytest.fixture(scope="module")
def s3_server(s3, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), data_roots="s3://data/lake") as server:
        run_job(server, "m/fit", source="s3://data/lake/set", **FIT_OPTIONS)
        yield server


def test_each_format_is_read_from_s3(s3, s3_server, expected_model):
    assert_same_model(s3_server, "m", expected_model)
    with s3.open("data/lake/fortran.npy", "wb") as file:
        np.save(file, np.asfortranarray(VALUES))
    text = pl.DataFrame(VALUES, make_column_names(12)).write_csv().encode()
    s3.pipe({"data/lake/text.csv": text, "data/lake/text.csv.gz": gzip.compress(text, 1)})
    for source in ("fortran.npy", "text.csv", "text.csv.gz", "set/day=*/*.parquet"):
        np.testing.assert_array_equal(read_source_values(open_source(source, root="s3://data/lake")), VALUES)
    with pytest.raises(Invalid, match="matches no file"):
        open_source("se", root="s3://data/lake")


@pytest.mark.endurance
def test_killed_upload_is_retried_and_its_parts_are_removed(s3, s3_server, expected_model, large_values):
    location = submit_job(s3_server, "m/reconstruct", source="large", destination="out/rows.parquet")
    wait_for_job(s3_server, location, lambda job: job["progress"] > 0.3)
    get_job_process(s3_server).kill()
    assert s3.list_multipart_uploads("data")
    assert not s3.exists("data/lake/out/rows.parquet")
    assert wait_for_state(s3_server, location)["attempts"] == 2
    assert not s3.list_multipart_uploads("data")
    rows = pd.read_parquet(io.BytesIO(s3.cat("data/lake/out/rows.parquet"))).drop(columns="reconstruction_error")
    np.testing.assert_allclose(
        rows, expected_model.reconstruct(Table(large_values), ReconstructOptions()).rows, rtol=1e-9
    )


def test_existing_destination_is_replaced_only_with_overwrite(s3, s3_server):
    s3.pipe("data/lake/out/scores.parquet", b"existing")
    options = {"source": "set/day=0", "destination": "out/scores.parquet"}
    assert run_job(s3_server, "m/transform", "failed", **options)["error"]["code"] == "destination_exists"
    run_job(s3_server, "m/transform", overwrite=True, **options)
    assert pd.read_parquet(io.BytesIO(s3.cat("data/lake/out/scores.parquet"))).shape == (500, 3)


def test_failed_job_aborts_its_upload(s3, s3_server):
    s3.pipe(
        {f"data/lake/bad/{name}.csv": text for name, text in (("1", b"a,b\n1,2\n"), ("2", b"a,b\n1,2\n3,x\n4,5\n"))}
    )
    name = s3_server.fit([[1, 2], [2, 1], [3, 5]], columns="ab")["model"]
    error = run_job(s3_server, f"{name}/transform", "failed", source="bad", destination="none.csv")["error"]
    assert (error["file"], error["row"], error["column"]) == ("s3://data/lake/bad/2.csv", 1, "b")
    assert not s3.list_multipart_uploads("data")


@pytest.mark.endurance
def test_cancelled_job_aborts_its_upload(s3, s3_server, large_values):
    location = submit_job(s3_server, "m/transform", source="large", destination="none.csv")
    wait_for_job(s3_server, location, lambda job: job["progress"] > 0.1)
    assert s3_server.http.delete(location).status_code == 200
    wait_until(lambda: not s3.list_multipart_uploads("data"))
    assert not s3.exists("data/lake/none.csv")


def test_concurrently_created_or_modified_object_is_detected(s3):
    store, path = S3Store(), "s3://data/lake/concurrent.csv"
    with pytest.raises(Conflict, match="exists"), store.stage_output(path, 0, lambda handle: None) as output:  # noqa: PT012
        output.stream.write(b"job output")
        output.finalize_output()
        s3.pipe(path, b"existing")
        output.publish_output(overwrite=False)
    assert s3.cat(path) == b"existing"

    (file,) = list_source(DataRoots(["s3://data/lake"]), "concurrent.csv")
    with store.stage_output(path, 0, lambda handle: None) as output:
        output.stream.write(b"latest")
        fingerprint = output.finalize_output()
        output.publish_output(overwrite=True)
    assert store.get_fingerprint(path) == fingerprint
    with pytest.raises(Conflict, match="modified"):
        file.open().__enter__()


@pytest.mark.endurance
def test_invalid_credentials_are_reported(s3, tmp_path):
    server = Server(tmp_path, data_roots="s3://data")
    server.environment["AWS_SECRET_ACCESS_KEY"] = "mistyped"
    with server:
        assert run_job(server, "m/fit", "failed", source="lake/set")["error"]["code"] == "storage_denied"


@pytest.mark.endurance
def test_cluster_reads_from_s3_after_worker_is_killed(large_values, tmp_path):
    expected_model = fit_new_model(Table(large_values), FitOptions(**FIT_OPTIONS)).model
    with (
        support.start_dask_cluster(tmp_path) as (address, workers),
        Server(tmp_path, data_roots="s3://data/lake", dask_scheduler=address) as server,
    ):
        location = submit_job(server, "m/fit", source="large", **FIT_OPTIONS)
        wait_for_job(server, location, lambda job: 0.2 < job["progress"] < 1)
        workers[0].kill()
        assert wait_for_state(server, location)["attempts"] == 1
        assert_same_model(server, "m", expected_model)


def test_delta_table_on_s3_is_read_through_its_log(s3):
    path, options = "s3://data/lake/delta", {"AWS_ALLOW_HTTP": "true"}
    write_deltalake(path, make_arrow_table(VALUES), storage_options=options)
    write_deltalake(path, make_arrow_table(VALUES[:100]), mode="overwrite", storage_options=options)
    np.testing.assert_array_equal(read_source_values(open_source("delta", root="s3://data/lake")), VALUES[:100])
