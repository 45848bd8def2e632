"""Behavior that spans features: findings and keys, the inference protocol and alerts, the preview and fit options."""

import numpy as np

from tests.harness import make_csv_body, make_unique_name, wait_until

ROWS = np.random.default_rng(0).normal(size=(200, 3))


def test_stored_finding_does_not_contain_training_cells(server, name):
    lines = (f"{a},{b},{'1.5' if index % 5 == 0 else 'confidential'}" for index, (a, b, _) in enumerate(ROWS))
    table = make_csv_body("\n".join(["a,b,remark", *lines]))
    assert "confidential" in str(server.http.post("/v1/tables/preview", **table).json()["findings"])
    server.http.post(f"/v1/models/{name}/fit", **table).raise_for_status()
    metadata = server.http.get(f"/v1/models/{name}").text
    assert "partly_numeric_column" in metadata
    assert "confidential" not in metadata


def test_infer_opens_extreme_score_and_preserves_output_order(server):
    model = server.fit(ROWS)["model"]
    names = ["reconstruction", "anomaly_score", "scores"]
    tensor = {"name": "rows", "datatype": "FP64", "shape": [1, 3], "data": [1e6, 0, 0]}
    body = {"inputs": [tensor], "outputs": [{"name": name} for name in names]}
    outputs = server.http.post(f"/v2/models/{model}/infer", json=body).json()["outputs"]
    assert [output["name"] for output in outputs] == names
    wait_until(lambda: server.http.get("/v1/alerts", params={"model": model, "rule": "extreme_score"}).json()["items"])


def test_preview_reports_incompatible_options(server):
    table = make_csv_body("host,a,b\nx,1,2\ny,3,5\nx,4,4")
    (problem,) = server.http.post("/v1/tables/preview?series_column=host", **table).json()["problems"]
    assert "time_column" in problem["detail"]


def test_idempotency_key_is_not_shared_between_api_keys(authenticated_server):
    for model in (make_unique_name(), make_unique_name()):
        key = authenticated_server.http.post("/v1/keys", json={"name": model, "role": "trainer", "models": [model]})
        headers = {"Authorization": f"Bearer {key.json()['key']}", "Idempotency-Key": "nightly"}
        for _ in range(2):
            response = authenticated_server.http.post(f"/v1/models/{model}/fit", json=ROWS.tolist(), headers=headers)
            assert (response.status_code, response.json()["version"]) == (201, 1)
