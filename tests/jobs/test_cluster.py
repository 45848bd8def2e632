"""Jobs on a real Dask scheduler with two worker processes."""

import numpy as np
import pandas as pd
from distributed import Client

from pcaserve.model import FitOptions, ScoreOptions, fit_new_model
from pcaserve.tables import Table
from tests.harness import Server
from tests.jobs.support import (
    assert_same_model,
    make_correlated_rows,
    run_job,
    start_dask_cluster,
    submit_job,
    wait_for_job,
    wait_for_state,
    write_parquet,
)

VALUES = make_correlated_rows(30_000, 6)


def test_cluster_results_match_local_fit_after_worker_is_killed(tmp_path):
    data_directory = tmp_path / "data"
    for index, rows in enumerate(np.split(VALUES, 150)):
        write_parquet(data_directory / f"set/{index}.parquet", rows)
    expected_model = fit_new_model(Table(VALUES), FitOptions(n_components=3)).model
    with (
        start_dask_cluster(tmp_path) as (address, workers),
        Server(tmp_path, data_roots=data_directory, dask_scheduler=address) as server,
    ):
        run_job(server, "m/fit", source="set", n_components=3)
        assert_same_model(server, "m", expected_model)
        with Client(address, set_as_default=False) as client:
            task_counts = client.run(lambda dask_worker: dask_worker.state.executed_count)
        assert sum(task_counts.values()) > 300
        assert min(task_counts.values()) > 0

        location = submit_job(server, "m/fit", source="set", n_components=3)
        wait_for_job(server, location, lambda job: 0.1 < job["progress"] < 1)
        workers[0].kill()
        assert wait_for_state(server, location)["attempts"] == 1
        assert_same_model(server, "m@2", expected_model)

        run_job(server, "m/transform", source="set/?.parquet", destination="out.parquet")
        scores = expected_model.transform(Table(VALUES[:2_000]), ScoreOptions()).rows
        np.testing.assert_allclose(pd.read_parquet(data_directory / "out.parquet"), scores, atol=1e-9)

        write_parquet(data_directory / "set/9.parquet", np.vstack([VALUES[:7], np.full(6, np.nan)]))
        error = run_job(server, "m/fit", "failed", source="set/?.parquet")["error"]
        assert (error["file"], error["row"], error["column"]) == (str(data_directory / "set/9.parquet"), 7, "c0")
