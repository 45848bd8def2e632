"""Four gigabytes of Parquet, fitted and scored in bounded memory: from disk, on a cluster and from S3."""

import math
from contextlib import contextmanager

import numpy as np
import pyarrow.parquet as pq
import pytest

from pcaserve.model import FitOptions, ScoreOptions, fit_new_model
from pcaserve.tables import Table
from tests.harness import Server
from tests.jobs import support
from tests.jobs.support import (
    assert_same_model,
    make_correlated_rows,
    run_job,
    submit_job,
    wait_for_job,
    wait_for_state,
    write_parquet,
)
from tests.system.endurance.support import MemoryCap

pytestmark = pytest.mark.endurance

ROW_COUNT, COLUMN_COUNT = 5_100_000, 100
MAX_RESIDENT_BYTES = 600e6
LONG_TIMEOUT = {"timeout": 900}
# PyArrow's default, and one row group for the whole file.
GROUP_ROWS = {"groups.parquet": None, "one-group.parquet": ROW_COUNT}


@pytest.fixture(scope="module")
def large_dataset(tmp_path_factory):
    """Yield the files' directory, the model fitted in memory on the same rows, and its scores."""
    directory, values = tmp_path_factory.mktemp("large"), np.empty((ROW_COUNT, COLUMN_COUNT), order="F")
    for seed, rows in enumerate(np.split(values, 100)):
        rows[:] = make_correlated_rows(len(rows), COLUMN_COUNT, seed)
    for name, rows in GROUP_ROWS.items():
        write_parquet(directory / name, values, row_group_size=rows)
        assert (directory / name).stat().st_size > 4e9
    model = fit_new_model(Table(values), FitOptions(n_components=3)).model
    scores = np.vstack([model.transform(Table(rows), ScoreOptions()).rows for rows in np.split(values, 100)])
    del values, rows
    yield directory, model, scores
    for path in directory.iterdir():
        path.unlink()


@contextmanager
def assert_bounded_memory(server):
    """Check the peak total resident memory of the server and its children."""
    with MemoryCap(server, math.inf) as memory_cap:
        yield
    print(f"at most {memory_cap.peak_bytes / 1e6:.0f} MB")
    assert memory_cap.peak_bytes < MAX_RESIDENT_BYTES


def run_fit_and_transform_jobs(server, source, expected_model):
    with assert_bounded_memory(server):
        run_job(server, "m/fit", source=source, n_components=3, **LONG_TIMEOUT)
    assert_same_model(server, "m", expected_model)
    with assert_bounded_memory(server):
        run_job(server, "m/transform", source=source, destination="scores.parquet", overwrite=True, **LONG_TIMEOUT)


def assert_scores(file, expected):
    np.testing.assert_allclose(np.column_stack(pq.read_table(file).columns), expected, rtol=0, atol=1e-8)


@pytest.mark.parametrize("source", GROUP_ROWS)
def test_local_files_are_processed_in_bounded_memory(large_dataset, source, tmp_path):
    directory, model, scores = large_dataset
    with Server(tmp_path, data_roots=directory) as server:
        run_fit_and_transform_jobs(server, source, model)
    assert_scores(directory / "scores.parquet", scores)


def test_fit_completes_after_sigkill_and_restart(large_dataset, tmp_path):
    directory, model, _ = large_dataset
    with Server(tmp_path, data_roots=directory) as server:
        location = submit_job(server, "m/fit", source="groups.parquet", n_components=3)
        wait_for_job(server, location, lambda job: job["progress"] > 0.4, **LONG_TIMEOUT)
        server.kill()
        server.start()
        assert wait_for_state(server, location, **LONG_TIMEOUT)["attempts"] == 2
        assert server.http.get("/v1/models/m@latest").json()["version"] == 1
        assert_same_model(server, "m", model)


def test_cluster_fit_completes_after_worker_is_killed(large_dataset, tmp_path):
    directory, model, scores = large_dataset
    with (
        support.start_dask_cluster(tmp_path) as (address, workers),
        Server(tmp_path, data_roots=directory, dask_scheduler=address) as server,
    ):
        run_fit_and_transform_jobs(server, "groups.parquet", model)
        assert_scores(directory / "scores.parquet", scores)
        location = submit_job(server, "m/fit", source="groups.parquet", n_components=3)
        wait_for_job(server, location, lambda job: 0.2 < job["progress"] < 1, **LONG_TIMEOUT)
        workers[0].kill()
        assert wait_for_state(server, location, **LONG_TIMEOUT)["attempts"] == 1
        assert_same_model(server, "m@2", model)


def test_s3_files_are_processed_in_bounded_memory(large_dataset, tmp_path):
    directory, model, scores = large_dataset
    with support.start_seaweedfs(tmp_path) as s3, Server(tmp_path, data_roots="s3://data") as server:
        s3.put(str(directory / "groups.parquet"), "data/groups.parquet")
        run_fit_and_transform_jobs(server, "groups.parquet", model)
        s3.get("data/scores.parquet", str(directory / "scores.parquet"))
        s3.rm("data/groups.parquet")
    assert_scores(directory / "scores.parquet", scores)
