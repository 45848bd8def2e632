"""Defaults that prevent wrong results and leaks in fitting and scoring, over HTTP."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.model.samples import make_low_rank_rows

ROWS = make_low_rank_rows(200, 4, 2)


@pytest.mark.parametrize("method", ["standard", "probabilistic", "kernel"])
def test_row_without_values_has_null_score(server, method):
    model = server.fit(ROWS[:60], method=method, n_components=2, missing="impute")["model"]
    url, rows = f"/v1/models/{model}/anomaly-score", [[None] * 4, [99, None, 0, 0]]
    result = server.http.post(url, json=rows).json()
    assert [result[field][0] for field in ("score", "distance", "reconstruction_error", "t2")] == [None] * 4
    assert result["is_anomaly"] == [False, True]
    array = np.load(io.BytesIO(server.http.post(url, json=rows, headers={"Accept": "application/x-npy"}).content))
    assert np.isnan(array[:, 0]).tolist() == [True, False]
    assert server.http.post(f"/v1/models/{model}/reconstruct", json=rows).json()["reconstruction_error"][0] is None


@pytest.mark.parametrize("has_unrelated_version", [False, True])
def test_refit_with_reordered_columns_keeps_feature_order(server, name, has_unrelated_version):
    server.fit(ROWS, name, "abcd")
    expected = server.score(name, "anomaly-score", ROWS[:3])["distance"]
    if has_unrelated_version:
        server.fit(ROWS[:, :2], name, "xy")
    document = server.fit(ROWS[:, ::-1], name, "dcba", promote=True)
    assert document["features"] == list("abcd")
    assert "feature_order_kept" in [finding["code"] for finding in document["findings"]]
    assert_allclose(server.score(name, "anomaly-score", ROWS[:3])["distance"], expected)


def test_tags_object_keeps_its_values(server, name):
    response = server.http.post(f"/v1/models/{name}/fit", json={"rows": ROWS.tolist(), "tags": {"team": "risk"}})
    assert response.json()["tags"] == ["team=risk"]


def test_reconstruction_table_includes_reconstruction_error(server):
    model = server.fit(ROWS, columns="abcd", n_components=2)["model"]
    url, rows = f"/v1/models/{model}/reconstruct", ROWS[:3].tolist()
    frame = pd.read_parquet(
        io.BytesIO(server.http.post(url, json=rows, headers={"Accept": "application/vnd.apache.parquet"}).content)
    )
    assert list(frame) == [*"abcd", "reconstruction_error"]
    assert_allclose(frame["reconstruction_error"], server.score(model, "reconstruct", rows)["reconstruction_error"])


def test_scores_with_another_version_id_are_rejected(server):
    document = server.fit(ROWS, n_components=2)
    url = f"/v1/models/{document['model']}@1/reconstruct?input=scores"
    assert server.http.post(url, json={"rows": [[1, 2]], "version_id": document["version_id"]}).status_code == 200
    assert server.http.post(url, json={"rows": [[1, 2]], "version_id": "0" * 32}).json()["code"] == "version_mismatch"


@pytest.mark.parametrize(
    "batch",
    [ROWS[:2].tolist(), [ROWS[0].tolist()] * 30, [ROWS[0].tolist(), *([index, None, 0, 0] for index in range(30))]],
    ids=["two rows", "one repeated row", "one complete row"],
)
def test_small_batch_is_rejected_when_client_keys_are_set(authenticated_server, batch):
    url = f"/v1/models/{authenticated_server.fit(ROWS[100:], missing='drop')['model']}/partial-fit"
    assert authenticated_server.http.post(url, json=batch).json()["code"] == "batch_too_small"
    assert authenticated_server.http.post(url, json=batch, params={"allow_small_batch": True}).json()["version"] == 2
    assert authenticated_server.http.post(url, json=ROWS[10:20].tolist()).json()["version"] == 3


def test_small_batch_is_accepted_without_client_keys(server):
    url = f"/v1/models/{server.fit(ROWS[1:])['model']}/partial-fit"
    assert server.http.post(url, json=ROWS[:1].tolist()).json()["n_samples"] == 200
