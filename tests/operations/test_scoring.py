"""The scoring calls over HTTP."""

import gzip
import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.harness import make_csv_body, make_npy_body
from tests.model.samples import SMALL_ROWS, make_low_rank_rows


@pytest.fixture(scope="module")
def model_url(server):
    return "/v1/models/" + server.fit(SMALL_ROWS, columns="ab", scale=False, n_components=2)["model"]


@pytest.mark.parametrize(
    "body",
    [
        {"json": {"rows": [{"b": 1, "a": 2}]}},
        {"json": {"columns": ["B ", "note", "a"], "rows": [[1, "x", 2]]}},
        {"json": [[2, 1]]},
        make_csv_body("b,a\n1,2\n"),
        make_npy_body(np.array([[2, 1]])),
        {
            "content": gzip.compress(b"[[2,1]]"),
            "headers": {"Content-Type": "application/json", "Content-Encoding": "gzip"},
        },
    ],
)
def test_columns_are_matched_by_name_or_position(server, model_url, body):
    response = server.http.post(f"{model_url}/transform", **body)
    assert response.headers["Model-Version"] == "1"
    assert response.json()["columns"] == ["PC1", "PC2"]
    assert_allclose(response.json()["rows"][0][0], 2.221898, atol=1e-6)


@pytest.mark.parametrize("operation", ["fit", "anomaly-score"])
@pytest.mark.parametrize("cell", ["NaN", "1e999", "true", '"x"', "null", "1e200"])
@pytest.mark.parametrize("names", ['"columns": ["a", "b"],', ""])
def test_invalid_cell_error_has_row_and_column(server, model_url, operation, cell, names):
    body = f'{{{names} "rows": [[1, 2], [3, 5], [4, {cell}]]}}'
    response = server.http.post(f"{model_url}/{operation}", content=body, headers={"Content-Type": "application/json"})
    assert (response.status_code, response.headers["Content-Type"]) == (422, "application/problem+json")
    assert (response.json()["row"], response.json()["column"]) == (2, "x1" if operation == "fit" and not names else "b")


@pytest.mark.parametrize(
    ("query", "body", "status", "code"),
    [
        ("", {"json": [[1, 2, 3], [4]]}, 422, "ragged_rows"),
        ("", {"json": [[1, 2, 3]]}, 422, "wrong_width"),
        ("", {"json": [{"a": 1}]}, 422, "missing_feature"),
        ("", {"content": "[[1,", "headers": {"Content-Type": "application/json"}}, 400, "bad_json"),
        ("", {"data": {"a": 1}}, 415, "unsupported_media_type"),
        ("", {"json": [[1, 2]], "headers": {"Accept": "image/png"}}, 406, "not_acceptable"),
        ("?alhpa=0.1", {"json": [[1, 2]]}, 422, "unknown_option"),
        ("", {"json": {"rows": [[1, 2]], "scale": True}}, 422, "unknown_option"),
        ("?alpha=2", {"json": [[1, 2]]}, 422, "invalid_option"),
        ("?alpha=0.1&alpha=0.2", {"json": [[1, 2]]}, 422, "invalid_option"),
        ("?alpha=0.1", {"json": {"rows": [[1, 2]], "alpha": 0.2}}, 422, "invalid_option"),
        ("?id_column=key", {"json": [{"a": 1, "b": 2}]}, 422, "unknown_column"),
    ],
)
def test_invalid_request_has_status_and_error_code(server, model_url, query, body, status, code):
    response = server.http.post(f"{model_url}/anomaly-score{query}", **body)
    assert (response.status_code, response.json()["status"], response.json()["code"]) == (status, status, code)


def test_options_are_accepted_in_json_body(server, model_url):
    response = server.http.post(
        f"{model_url}/anomaly-score?alpha=0.05", json={"rows": [[99, -99]], "statistic": "t2", "explain": 1}
    )
    result = response.json()
    assert (result["alpha"], result["statistic"], len(result["explanations"][0]["features"])) == (0.05, "t2", 1)
    assert result["limits"]["t2"] < server.http.get(model_url).json()["limits"]["t2"]


def test_explanations_do_not_depend_on_batch_size(server):
    rows = make_low_rank_rows(3_200, 5, 2)
    model = server.fit(rows[:200], columns=["a", 'b"', "é", "d\n", "e"])["model"]
    rows = rows[200:] + np.array([0, 40, -40, 40, 0])
    large_batch_explanations, small_batch_explanations = (
        server.score(model, "anomaly-score", batch)["explanations"] for batch in (rows, rows[:5])
    )
    assert [explanation["row"] for explanation in large_batch_explanations] == list(range(len(rows)))
    for actual, expected in zip(large_batch_explanations, small_batch_explanations, strict=False):
        assert actual["features"] == [pytest.approx(feature) for feature in expected["features"]]


def test_ids_are_returned_unchanged(server, name):
    training_csv = "key,a,b\n" + "".join(f"{row},{a},{b}\n" for row, (a, b) in enumerate(SMALL_ROWS))
    assert server.http.post(f"/v1/models/{name}/fit?id_column=key", **make_csv_body(training_csv)).json()[
        "features"
    ] == ["a", "b"]
    url = f"/v1/models/{name}/transform"
    assert server.http.post(url, **make_csv_body("a,key,b\n1,007,2\n3,9007199254740993,4\n")).json()["ids"] == [
        "007",
        "9007199254740993",
    ]
    assert server.http.post(url, json=[{"key": 9007199254740993, "a": 1, "b": 2}]).json()["ids"] == ["9007199254740993"]
    assert "ids" not in server.http.post(url, json=[[1, 2]]).json()


def test_tabular_anomaly_response_matches_json(server, model_url):
    body = {"columns": ["a", "b"], "rows": [[1, 1], [40, 1], [None, 1]], "ids": ["p", "q", "r"], "missing": "impute"}
    expected = server.http.post(f"{model_url}/anomaly-score", json=body).json()
    frame = pd.read_csv(
        io.StringIO(server.http.post(f"{model_url}/anomaly-score", json=body, headers={"Accept": "text/csv"}).text)
    )
    numeric_columns = ["score", "is_anomaly", "distance", "reconstruction_error", "t2"]
    assert list(frame) == ["id", *numeric_columns, "top_feature", "imputed"]
    assert frame["imputed"].tolist() == expected["imputed"] == [False, False, True]
    assert frame["top_feature"].fillna("").tolist() == ["", expected["explanations"][0]["features"][0]["name"], ""]
    response = server.http.post(
        f"{model_url}/anomaly-score?dtype=float32", json=body, headers={"Accept": "application/x-npy"}
    )
    array = np.load(io.BytesIO(response.content))
    assert array.dtype == np.float32
    assert_allclose(array, np.transpose([expected[column] for column in numeric_columns]), rtol=1e-6)


def test_scores_are_reconstructed_only_by_their_version(server, name):
    for _ in range(2):
        server.fit(SMALL_ROWS, name, n_components=2, whiten=True, missing="impute")
    scores = server.score(name, "transform", SMALL_ROWS)

    def reconstruct_scores(selector, body):
        return server.http.post(f"/v1/models/{name}{selector}/reconstruct?input=scores", json=body)

    assert_allclose(reconstruct_scores("", scores).json()["rows"], SMALL_ROWS)
    assert_allclose(reconstruct_scores("@1", scores["rows"]).json()["rows"], SMALL_ROWS)
    assert reconstruct_scores("@2", scores).json()["code"] == "version_mismatch"
    assert reconstruct_scores("", scores | {"model": "another"}).status_code == 409
    assert reconstruct_scores("", scores["rows"]).json()["code"] == "version_required"


@pytest.mark.parametrize("row_count", [3_000, 150_000])
@pytest.mark.parametrize("chunk_size", [None, 1_000, 300_001])
def test_large_body_is_reassembled_for_any_chunk_size(server, row_count, chunk_size):
    rows = make_low_rank_rows(row_count, 10, 2)
    model = server.fit(rows[:200], n_components=10)["model"]
    npy_bytes = make_npy_body(rows)["content"]
    content = (
        (npy_bytes[start : start + chunk_size] for start in range(0, len(npy_bytes), chunk_size))
        if chunk_size
        else npy_bytes
    )
    headers = dict.fromkeys(("Content-Type", "Accept"), "application/x-npy")
    response = server.http.post(f"/v1/models/{model}/reconstruct", content=content, headers=headers)
    assert_allclose(np.load(io.BytesIO(response.content)), rows, atol=1e-9)


def test_parameters_reproduce_scores(server):
    rows = make_low_rank_rows(50, 5, 2)
    model = server.fit(rows, n_components=2)["model"]
    parameters = server.http.get(f"/v1/models/{model}/parameters").json()
    expected = (rows - parameters["mean"]) / parameters["scale"] @ np.transpose(parameters["components"])
    assert_allclose(server.score(model, "transform", rows)["rows"], expected)
