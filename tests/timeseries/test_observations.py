"""Observations over HTTP: their scores, duplicates, late rows, and what is stored."""

import io
from datetime import datetime
from itertools import pairwise

import numpy as np
import polars as pl
import pytest

from tests.harness import make_csv_body
from tests.timeseries.support import (
    FEATURES,
    START_SECONDS,
    ModelClient,
    add_fault,
    generate_fleet,
    make_arrow_body,
    select_steps,
    to_float_array,
)


def generate_irregular_rows():
    """Return rows with two faults, a new host, missing cells, empty rows, dropped rows and an outage."""
    frame = generate_fleet(1_000, 300, hosts=[0, 1, 2, 7])
    frame = add_fault(add_fault(frame, "h1", "disk", 12, 1_100, 1_130), "h7", "cpu", 25, 1_250)
    generator = np.random.default_rng(0)
    is_empty = generator.random(len(frame)) < 0.02
    is_missing = [pl.Series(is_empty | (generator.random(len(frame)) < 0.05)) for _ in FEATURES]
    frame = frame.with_columns(pl.when(~mask).then(name) for name, mask in zip(FEATURES, is_missing, strict=True))
    return frame.filter(generator.random(len(frame)) < 0.9).filter(~select_steps("h2", 1_050, 1_200))


def test_observations_match_backtest_for_any_batch_boundaries(fleet):
    frame = generate_irregular_rows()
    expected = fleet.run_backtest(frame)
    boundaries = [0, 1, 2, 3, *np.sort(np.random.default_rng(1).integers(4, len(frame), 12)), len(frame)]
    responses = [fleet.observe_rows(frame[start:stop]) for start, stop in pairwise(boundaries)]

    scores = to_float_array([*response["score"] for response in responses])
    np.testing.assert_allclose(scores, to_float_array(expected["score"]), rtol=1e-9)
    assert (
        np.isnan(scores).tolist() == frame.select(pl.all_horizontal(pl.col(FEATURES).is_null())).to_series().to_list()
    )
    assert [*response["alerting"] for response in responses] == expected["alerting"]
    alerts, fields = fleet.list_alerts(), ("rule", "series", "started_at", "resolved_at", "reason")
    assert [alert["series"] for alert in alerts] == ["h1", "h7"]
    for alert, expected_alert in zip(alerts, expected["alerts"], strict=True):
        assert [alert[field] for field in fields] == [expected_alert[field] for field in fields]
        assert alert["peak_score"] == pytest.approx(expected_alert["peak_score"])


def test_new_series_scores_do_not_depend_on_internal_batches(sqlite_fleet):
    frame = add_fault(generate_fleet(1_000, 600, hosts=range(30)), "h20", "disk", 60, 1_300, 1_310)
    result = sqlite_fleet.run_backtest(frame)
    for host in ("h1", "h20"):
        expected = sqlite_fleet.run_backtest(frame.filter(host=host))
        for field in ("score", "alerting"):
            assert pl.Series(result[field]).filter(frame["host"] == host).to_list() == pytest.approx(expected[field])


def test_results_preserve_input_row_order(sqlite_fleet):
    frame = add_fault(generate_fleet(1_000, 50), "h1", "disk", 12, 1_040)
    expected, order = sqlite_fleet.run_backtest(frame), np.random.default_rng(0).permutation(len(frame))
    response = sqlite_fleet.observe_rows(frame[order])
    assert response["score"] == pytest.approx(to_float_array(expected["score"])[order])
    assert [entry["row"] for entry in response["explanations"]] == np.flatnonzero(response["is_anomaly"]).tolist()
    peak = max(response["explanations"], key=lambda entry: response["score"][entry["row"]])
    assert peak["features"][0]["name"] == "disk"
    assert peak["features"][0]["observed"] == frame["disk"][int(order[peak["row"]])]
    assert peak["features"][0]["expected"] == pytest.approx(10, abs=0.5)


def test_retried_request_is_idempotent(fleet):
    frame = add_fault(generate_fleet(1_000, 40), "h1", "disk", 12, 1_010, 1_012)
    response = fleet.observe_rows(frame)
    snapshot = fleet.list_items("/series"), fleet.list_items("/observations"), fleet.list_alerts()
    assert response["explanations"]
    assert fleet.observe_rows(frame) == response | {"duplicate_count": 120}
    assert (fleet.list_items("/series"), fleet.list_items("/observations"), fleet.list_alerts()) == snapshot


def test_late_and_duplicate_rows_do_not_affect_new_rows(fleet):
    frame = generate_fleet(1_000, 20, hosts=[0])
    accepted_rows = frame[[*range(5), *range(6, 20)]]
    expected = fleet.run_backtest(accepted_rows)["score"]
    fleet.observe_rows(accepted_rows[:9])
    late_row, changed_duplicate = add_fault(frame[[5, 3]], "h0", "cpu", 1_000, 0).iter_slices(1)
    response = fleet.observe_rows(pl.concat([late_row, changed_duplicate, accepted_rows[9:], accepted_rows[-1]]))
    assert (response["late_count"], response["duplicate_count"]) == (1, 2)
    assert response["score"][0] is None
    assert response["score"][1:] == pytest.approx([expected[3], *expected[9:], expected[-1]])
    assert not any(response["is_anomaly"][:2])
    assert fleet.list_items("/series")[0]["row_count"] == 19


def test_stored_rows_are_paged_and_filtered(fleet):
    frame = generate_fleet(1_000, 12).with_columns(pl.when(~select_steps("h0", 1_003, 1_004)).then("cpu"))
    scores = fleet.observe_rows(frame[:15])["score"] + fleet.observe_rows(frame[15:])["score"]
    expected = frame.with_columns(score=pl.Series(scores)).sort("host", "time")

    items = fleet.list_items("/observations", limit=7)
    assert [(item["series"], item["score"]) for item in items] == expected.select("host", "score").rows()
    assert [item["values"] for item in items] == expected.select(FEATURES).to_dicts()
    assert items[-1]["expected"] == pytest.approx(dict.fromkeys(FEATURES, 20), abs=0.5)
    assert fleet.list_items("/observations", limit=5, order="desc") == items[::-1]
    bounds = {"start": items[14]["timestamp"], "end": START_SECONDS + 60 * 1_006}
    assert fleet.list_items("/observations", series="h1", limit=2, **bounds) == items[14:19]
    assert fleet.send_request("GET", "/observations?cursor=x", 422)["code"] == "invalid_cursor"


def test_series_are_listed_by_name_or_by_score(fleet):
    fleet.observe_rows(add_fault(generate_fleet(1_000, 3, hosts=[0, 1, 2, 7]), "h1", "disk", 20, 1_002))
    items = fleet.list_items("/series", limit=1)
    assert [item["state"] for item in items] == ["normal", "alerting", "normal", "learning"]
    assert datetime.fromisoformat(items[0]["last_timestamp"]).timestamp() == START_SECONDS + 60 * 1_002
    assert fleet.list_items("/series", limit=1, sort="score") == sorted(items, key=lambda item: -item["score"])
    assert [item["top_feature"] for item in fleet.list_items("/series", state="alerting")] == ["disk"]


def test_model_without_series_column_has_one_unnamed_series(server, name):
    model = ModelClient(server, name)
    model.fit_rows(generate_fleet(0, 500, hosts=[0]).drop("host"), series_column=None)
    model.observe_rows(add_fault(generate_fleet(500, 20, hosts=[0]), "h0", "cpu", 15, 510).drop("host"))
    assert model.get_states() == {None: "alerting"}
    assert model.send_request("POST", "/series/reset") == {"reset_count": 1}
    assert model.summarize_alerts() == [("series_anomaly", None, "reset")]


def test_csv_response_has_one_row_per_observation(sqlite_fleet):
    body = make_csv_body(add_fault(generate_fleet(1_000, 2), "h2", "memory", 20, 1_001).write_csv())
    body["headers"]["Accept"] = "text/csv"
    table = pl.read_csv(
        io.BytesIO(sqlite_fleet.server.http.post(f"/v1/models/{sqlite_fleet.name}/observations", **body).content)
    )
    assert table.columns == ["score", "is_anomaly", "alerting", "top_feature"]
    assert table["alerting"].to_list() == [False] * 5 + [True]
    assert table["top_feature"][5] == "memory"


def test_invalid_cell_error_has_location_and_stores_no_rows(sqlite_fleet):
    frame = generate_fleet(1_000, 2)
    for column, value, code in (
        ("time", None, "bad_timestamp"),
        ("time", 9 * 10**9, "bad_timestamp"),
        ("host", None, "bad_series"),
        ("host", "h" * 256, "bad_series"),
        ("cpu", float("inf"), "not_finite"),
    ):
        problem = sqlite_fleet.observe_rows(frame.with_columns(frame[column].clone().scatter(4, value)), 422)
        assert (problem["code"], problem["row"], problem["column"]) == (code, 4, column)
    for column in ("time", "host", "cpu"):
        assert column in sqlite_fleet.observe_rows(frame.drop(column), 422)["detail"]
    assert sqlite_fleet.list_items("/series") == []


def test_observations_require_a_time_series_model(server):
    model = ModelClient(server, server.fit(generate_fleet(0, 50, hosts=[0]).select(FEATURES))["model"])
    assert model.observe_rows(generate_fleet(50, 1), 422)["code"] == "not_time_series"


def test_stateless_scoring_does_not_require_time_column(sqlite_fleet):
    body = make_arrow_body(generate_fleet(1_000, 2).select(FEATURES))
    assert len(sqlite_fleet.send_request("POST", "/anomaly-score", **body)["score"]) == 6
    assert sqlite_fleet.list_items("/series") == []


def test_deleted_series_restarts_from_training_state(fleet):
    frame = add_fault(generate_fleet(1_000, 5), "h1", "disk", 20, 1_003)
    first_response = fleet.observe_rows(frame)
    fleet.send_request("DELETE", "/series?series=h1", 204)
    assert fleet.summarize_alerts() == [("series_anomaly", "h1", "series_deleted")]
    assert {item["series"] for item in fleet.list_items("/observations")} == {"h0", "h2"}
    assert fleet.send_request("DELETE", "/series?series=h1", 404)["code"] == "series_not_found"
    second_response = fleet.observe_rows(frame)
    assert (second_response["score"], second_response["duplicate_count"]) == (
        pytest.approx(first_response["score"]),
        10,
    )


def test_deleting_the_model_deletes_its_observations(fleet):
    fleet.observe_rows(generate_fleet(1_000, 5))
    assert fleet.server.http.delete(f"/v1/models/{fleet.name}").is_success
    fleet.fit_rows(generate_fleet(0, 100))
    assert fleet.list_items("/observations") == fleet.list_items("/series") == []


def test_imported_version_has_same_scores_as_exported_version(sqlite_fleet, name):
    archive = sqlite_fleet.server.http.get(f"/v1/models/{sqlite_fleet.name}/export").content
    imported_model, frame = ModelClient(sqlite_fleet.server, name), generate_irregular_rows()
    imported_model.send_request("POST", "/import", 201, content=archive)
    assert imported_model.run_backtest(frame)["score"] == sqlite_fleet.run_backtest(frame)["score"]


def test_empty_request_creates_no_series(sqlite_fleet):
    assert sqlite_fleet.observe_rows(generate_fleet(1_000, 1).clear())["score"] == []
    assert sqlite_fleet.list_items("/series") == []


def test_preprocessing_applies_to_observations_and_refit(server, name):
    def generate_rows(first_step, step_count):
        frame = generate_fleet(first_step, step_count, hosts=[1])
        return frame.with_columns(pl.col("network").exp(), is_leader=pl.row_index() % 3 == 0)

    model, frame = ModelClient(server, name), generate_rows(600, 300)
    model.fit_rows(generate_rows(0, 600), log="network", include="is_leader")
    assert np.mean(model.observe_rows(frame)["is_anomaly"]) < 0.05
    (item,) = model.send_request("GET", "/observations?limit=1")["items"]
    assert item["values"]["network"] == frame["network"][0]
    assert np.log(item["expected"]["network"]) == pytest.approx(10, abs=0.3)
    assert (
        model.send_request("POST", "/refit", 201)["preprocessing"] == model.send_request("GET", "@1")["preprocessing"]
    )
