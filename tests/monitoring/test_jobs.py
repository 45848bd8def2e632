import numpy as np
import polars as pl

from tests.harness import wait_until
from tests.jobs.conftest import directory, job_server, root  # noqa: F401
from tests.jobs.support import run_job
from tests.monitoring.support import FEATURES, generate_normal_rows, list_alerts


def test_scoring_job_is_monitored_only_with_monitor_option(job_server, directory, name):  # noqa: F811
    job_server.fit(generate_normal_rows(1_000, seed=0), name, FEATURES, n_components=2)
    rows = generate_normal_rows(5_000)
    rows[:, 3] = np.median(rows[:, 3])
    pl.DataFrame(rows, FEATURES, orient="row").write_parquet(source := directory / "rows.parquet")
    for index, options in enumerate(({}, {"monitor": True})):
        paths = {"source": str(source), "destination": str(directory / f"scores-{index}.parquet")}
        run_job(job_server, f"{name}/anomaly-score", **paths, **options)
    (alert,) = wait_until(lambda: list_alerts(job_server, name, rule="stuck_feature"))
    assert alert["top_features"][0]["name"] == "d"
    assert job_server.http.get(f"/v1/models/{name}/monitor").json()["rows"] == 5_000
