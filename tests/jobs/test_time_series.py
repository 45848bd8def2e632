"""Time-series fits and backtests as jobs, compared with the same rows in a request."""

import numpy as np
import pandas as pd
import pytest

from tests.harness import make_csv_body, make_unique_name
from tests.jobs.support import make_column_names, make_correlated_rows, run_job

ROW_COUNT, TRAINING_ROW_COUNT = 3_000, 2_400
FRAME = pd.DataFrame(make_correlated_rows(ROW_COUNT, 4), columns=make_column_names(4)).assign(
    time=pd.date_range("2026-01-01", periods=ROW_COUNT // 2, freq="min", tz="UTC").repeat(2),
    host=["a", "b"] * (ROW_COUNT // 2),
)
TRAINING_FRAME = FRAME[:TRAINING_ROW_COUNT]
BACKTEST_FRAME = FRAME[TRAINING_ROW_COUNT:].assign(
    incident=lambda frame: frame.index.isin(range(2_700, 2_740, 2)).astype(int)
)
BACKTEST_FRAME["c1"] += 50 * BACKTEST_FRAME["incident"]
FIT_OPTIONS = {"time_column": "time", "series_column": "host"}


@pytest.fixture(scope="module")
def fit_job(job_server, root):
    (directory := root / make_unique_name()).mkdir()
    for host, rows in TRAINING_FRAME.groupby("host"):
        rows.to_parquet(directory / f"{host}.parquet", index=False)
    return run_job(job_server, f"{make_unique_name()}/fit", source=directory, **FIT_OPTIONS)


def test_fit_job_equals_fit_of_same_rows_in_body(job_server, fit_job, name):
    body = make_csv_body(TRAINING_FRAME.to_csv(index=False))
    expected = job_server.http.post(f"/v1/models/{name}/fit", params=FIT_OPTIONS, **body).json()["time_series"]
    assert fit_job["result"]["time_series"] == expected | {
        "alert_threshold": pytest.approx(expected["alert_threshold"])
    }


@pytest.mark.parametrize("has_destination", [False, True])
def test_backtest_job_equals_backtest_of_same_rows_in_body(job_server, fit_job, directory, has_destination):
    BACKTEST_FRAME[:333].to_csv(directory / "1.csv", index=False)
    BACKTEST_FRAME[333:].to_csv(directory / "2.csv", index=False)
    path, body = f"{fit_job['model']}/backtest", make_csv_body(BACKTEST_FRAME.to_csv(index=False))
    expected = job_server.http.post(f"/v1/models/{path}?label_column=incident", **body).json()
    options = {"destination": directory / "scores.feather"} if has_destination else {}
    result = run_job(job_server, path, source=directory / "*.csv", label_column="incident", **options)["result"]
    assert result == {key: expected[key] for key in result}
    assert result["metrics"]["detected_count"] == 1
    if has_destination:
        np.testing.assert_allclose(pd.read_feather(directory / "scores.feather")["score"], expected["score"])


@pytest.mark.parametrize("option", ["plot=png", "transpose=true", "charset=unknown"])
def test_unusable_option_is_rejected_before_queueing(job_server, fit_job, option):
    response = job_server.http.post(f"/v1/models/{fit_job['model']}/backtest?source=.&{option}")
    assert response.status_code in (415, 422)
    assert option.partition("=")[0] in response.json()["detail"]
