"""Options in the query and in a JSON body are merged once, before the rows are read."""

import pytest

from tests.harness import wait_until
from tests.system.production.support import ROWS, assert_problem


@pytest.fixture
def model_url(server):
    return "/v1/models/" + server.fit(ROWS)["model"]


@pytest.mark.parametrize("operation", ["fit", "transform"])
def test_conflicting_na_values_are_rejected(server, model_url, operation):
    body = {"rows": ROWS.tolist(), "na_values": ["-1"]}
    response = server.http.post(f"{model_url}/{operation}?na_values=-999", json=body)
    assert_problem(response, 422, "invalid_option")
    assert server.http.post(f"{model_url}/{operation}?na_values=-1", json=body).is_success


def test_na_values_in_body_mark_missing_cells(server, model_url):
    body = {"rows": [[1, 2, 3, -999], [1, 2, 3, 4]], "na_values": [-999], "missing": "impute"}
    assert server.http.post(f"{model_url}/transform", json=body).json()["imputed"] == [True, False]


def test_monitor_false_in_body_applies_to_rejected_requests(server, model_url):
    for body in ({"rows": [[1]]}, {"rows": [[1], [1, 2]]}, {"rows": ROWS.tolist(), "unknown": 1}):
        assert server.http.post(f"{model_url}/transform", json=body | {"monitor": False}).status_code == 422
    server.http.post(f"{model_url}/transform", json=ROWS.tolist()).raise_for_status()
    traffic = wait_until(lambda: (traffic := server.http.get(f"{model_url}/monitor").json())["rows"] and traffic)
    assert traffic["rejected_requests"] == 0


def test_body_without_rows_is_reported_as_not_a_table(server, model_url):
    assert_problem(server.http.post(f"{model_url}/transform", json={"values": [[1, 2, 3, 4]]}), 422, "not_a_table")


def test_scoring_responses_include_version_id(server, name):
    version_id = server.fit(ROWS, name)["version_id"]
    response = server.http.post(f"/v1/models/{name}/transform", json=ROWS.tolist())
    assert response.json()["version_id"] == response.headers["Model-Version-Id"] == version_id
    assert server.http.post(f"/v1/models/{name}/reconstruct?input=scores", json=response.json()).is_success
