"""Refits and alias moves must keep accepting the observations that a time-series model accepts."""

import polars as pl
import pytest

from tests.timeseries.support import TRAINING_STEPS, generate_fleet


@pytest.mark.parametrize(
    ("dropped_columns", "options"),
    [(["host"], {"series_column": None}), (["host", "time"], {"series_column": None, "time_column": None})],
)
def test_alias_move_to_other_series_columns_requires_force(sqlite_fleet, dropped_columns, options):
    sqlite_fleet.fit_rows(generate_fleet(0, TRAINING_STEPS, hosts=[0]).drop(dropped_columns), **options)
    problem = sqlite_fleet.send_request("PUT", "/aliases/default", 409, json={"version": 2})
    assert problem["code"] == "incompatible_features"
    assert "series_column" in problem["detail"]
    sqlite_fleet.send_request("PUT", "/aliases/default", json={"version": 2, "force": True})
    assert sqlite_fleet.send_request("GET", "")["version"] == 2


def test_refit_imputes_observations_of_a_version_with_missing_error(sqlite_fleet):
    sqlite_fleet.fit_rows(generate_fleet(0, TRAINING_STEPS), missing="error", promote=True)
    rows = generate_fleet(TRAINING_STEPS, 300)
    sqlite_fleet.observe_rows(rows.with_columns(cpu=pl.when(pl.int_range(pl.len()) != 5).then("cpu")))
    assert sqlite_fleet.send_request("POST", "/refit", 201)["options"]["missing"] == "impute"
