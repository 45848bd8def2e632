"""Every operation in the OpenAPI document, with every role, inside and outside the key's models."""

import re
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from pcaserve.api.app import create_app
from pcaserve.settings import Settings
from tests.harness import Server, wait_until
from tests.system.production.support import ROWS

ROLES = ("client", "operator", "trainer", "admin")
OPERATIONS = {
    operation["operationId"]: (method, path, operation)
    for path, operations in create_app(Settings()).api.openapi()["paths"].items()
    for method, operation in operations.items()
}
# The operations that a role below admin may call with a method other than GET. A new one must be added here.
WRITE_OPERATIONS = {
    "client": {"transform", "reconstruct", "anomalyScore", "featureWeights", "infer", "inferByVersion"},
    "operator": {
        "backtest",
        "acknowledgeAlert",
        "createSilence",
        "deleteSilence",
        "observe",
        "resetSeries",
        "deleteSeries",
    },
    "trainer": {
        "fit",
        "partialFit",
        "setAlias",
        "deleteAlias",
        "setComponentNames",
        "previewTable",
        "refit",
        "importParameters",
    },
}
# "team_" must match literally, although `_` is a wildcard in SQL.
GLOBS, OWN_MODEL, FOREIGN_MODEL = ["team_*"], "team_absent", "teams-secret"
FOREIGN_SILENCE = {
    "model": FOREIGN_MODEL,
    "ends_at": (datetime.now(UTC) + timedelta(hours=1)).isoformat(),
    "comment": "test",
}


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    """Start a server with a key per role, and a job, an alert and a silence of a model outside their globs."""
    directory = tmp_path_factory.mktemp("server")
    (data_root := directory / "data").mkdir()
    np.save(data_root / "rows.npy", ROWS)
    with Server(directory, admin_keys="admin-key", data_roots=data_root) as server:
        http, model_url = server.http, f"/v1/models/{FOREIGN_MODEL}"
        server.fit(ROWS, FOREIGN_MODEL)
        job = http.post(f"{model_url}/fit", params={"source": "rows.npy"}).json()
        http.delete(f"/v1/jobs/{job['id']}")
        server.score(FOREIGN_MODEL, "anomaly-score", np.tile(ROWS + 1e3, (10, 1)))
        alert, *_ = wait_until(lambda: http.get("/v1/alerts").json()["items"])
        silence = http.post("/v1/silences", json=FOREIGN_SILENCE).json()
        server.foreign_ids = {"jobs": job["id"], "alerts": alert["id"], "silences": silence["id"]}
        server.headers_by_role = {}
        for role in ROLES:
            key = http.post("/v1/keys", json={"name": role, "role": role, "models": GLOBS}).json()["key"]
            server.headers_by_role[role] = {"Authorization": f"Bearer {key}"}
        yield server


def build_url(server, path, operation, **values):
    examples = {parameter["name"]: parameter.get("example") for parameter in operation.get("parameters", ())}
    if "{id}" in path:
        examples["id"] = server.foreign_ids[path.split("/")[2]]
    if path.endswith("/export"):  # the default format has training rows, and needs the admin role
        path += "?format=onnx"
    return path.format_map(examples | {"model": OWN_MODEL, "other": OWN_MODEL} | values)


@pytest.mark.parametrize("operation_id", OPERATIONS)
def test_operation_enforces_role_and_model_globs(shared_server, operation_id):
    method, path, operation = OPERATIONS[operation_id]
    required_role, url = operation["x-access"], build_url(shared_server, path, operation)
    anonymous_status = shared_server.http.request(method, url, headers={"Authorization": ""}).status_code
    if required_role == "public":
        assert re.fullmatch("/healthz|/readyz|/v2/health/.*", path)
        assert anonymous_status == 200
        return
    assert anonymous_status == 401
    assert method == "get" or required_role == "admin" or operation_id in WRITE_OPERATIONS[required_role]
    for role, headers in shared_server.headers_by_role.items():
        is_allowed = ROLES.index(role) >= ROLES.index(required_role) and not path.startswith("/v1/keys")
        response = shared_server.http.request(method, url, headers=headers)
        assert (response.status_code not in (401, 403)) == is_allowed, (role, response.text)
        assert response.status_code < 500
        assert FOREIGN_MODEL not in response.text, role
        if is_allowed and "{id}" in path:
            assert response.status_code == 404, role
        for parameter in {"model", "other"}.intersection(re.findall(r"{(\w+)}", path)):
            foreign_url = build_url(shared_server, path, operation, **{parameter: FOREIGN_MODEL})
            assert shared_server.http.request(method, foreign_url, headers=headers).status_code == 403, role


@pytest.mark.parametrize("path", ["/v1/models", "/v1/jobs", "/v1/alerts", "/v1/silences", "/metrics"])
def test_lists_include_foreign_model_for_unrestricted_key(shared_server, path):
    assert FOREIGN_MODEL in shared_server.http.get(path).text


@pytest.mark.parametrize(
    "path", [f"/v1/alerts?model={FOREIGN_MODEL}", f"/v1/silences?model={FOREIGN_MODEL}", "/v1/models?prefix=teams"]
)
def test_filter_does_not_bypass_model_globs(shared_server, path):
    assert shared_server.http.get(path).json()["items"]
    assert not shared_server.http.get(path, headers=shared_server.headers_by_role["admin"]).json().get("items")


def test_silence_of_foreign_model_is_forbidden(shared_server):
    response = shared_server.http.post(
        "/v1/silences", json=FOREIGN_SILENCE, headers=shared_server.headers_by_role["admin"]
    )
    assert (response.status_code, response.json()["code"]) == (403, "model_forbidden")
