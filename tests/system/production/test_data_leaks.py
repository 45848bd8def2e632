"""Data leaks through any route of the application, including those outside the OpenAPI document."""

import io
import itertools
import re
import zipfile
from typing import get_args

import numpy as np
import pytest
from fastapi.routing import iter_route_contexts

from pcaserve.api.app import create_app
from pcaserve.api.routes.analysis import Plot
from pcaserve.settings import Settings
from tests.harness import Server, wait_until
from tests.model.samples import make_low_rank_rows
from tests.system.production.support import read_all_tables

# Independent of `api.security`, so that making a route public requires a change to this test.
PUBLIC_PATH = re.compile(r"/(healthz|readyz|v2/health/(live|ready)|docs|openapi\.json|static(-offline-docs)?/.*|)")
CLIENT_HEADERS = {"Authorization": "Bearer client-key"}
FEATURES = [f"secret_feature_{number}" for number in range(4)]
TRAINING_ROWS = 7_000 + 100 * make_low_rank_rows(64, 4, 2)
TEST_ROWS = np.array([[7_000.0, 7_100, 6_900, 7_050], [0, 0, 0, 9_000]])
MODELS = {"secret-linear": "standard", "secret-kernel": "kernel"}
# Scoring updates these tables for every role.
MONITORING_TABLES = ("model_watches", "version_watches", "periods", "alerts", "alert_points", "alert_groups")


@pytest.fixture(scope="module")
def populated_server(tmp_path_factory):
    """Start a server with versions, aliases, a job and a file, so that every route has a resource."""
    data_directory = tmp_path_factory.mktemp("files")
    lines = [
        ",".join([f"patient-{index}", f"illness-{index % 3}", *map(str, row)])
        for index, row in enumerate(TRAINING_ROWS)
    ]
    (data_directory / "rows.csv").write_text("\n".join([",".join(["patient", "diagnosis", *FEATURES]), *lines]))
    keys = {"admin_keys": "admin-key", "client_keys": "client-key"}
    with Server(tmp_path_factory.mktemp("server"), data_roots=data_directory, **keys) as server:
        server.files, secret_arrays = data_directory, [TRAINING_ROWS]
        for name, method in [*MODELS.items()] * 2:
            options = {"method": method, "id_column": "patient", "label_column": "diagnosis", "n_components": 2}
            table = {"content": (data_directory / "rows.csv").read_bytes(), "headers": {"Content-Type": "text/csv"}}
            server.http.post(f"/v1/models/{name}/fit", params=options, **table).raise_for_status()
            server.http.put(f"/v1/models/{name}/aliases/live", json={"version": 1}).raise_for_status()
            secret_arrays.append(server.score(name, "transform", TRAINING_ROWS, monitor=False)["rows"])
        server.secret_numbers = format_rounded_numbers(np.concatenate(secret_arrays, axis=None))
        server.archive = server.http.get("/v1/models/secret-linear/export").content
        server.job = server.http.post(
            "/v1/models/other/fit", params={"source": str(data_directory / "rows.csv")}
        ).json()["id"]
        wait_until(lambda: server.http.get(f"/v1/jobs/{server.job}").json()["state"] == "succeeded", 60)
        yield server


def format_rounded_numbers(numbers):
    return {f"{number:.9g}" for number in numbers}


def contains_training_data(server, response):
    """Return whether the response has a training row's id, label, cell or score, as text or in an archive."""
    content, numbers = response.content, []
    if content.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            content = b"".join(map(archive.read, archive.namelist()))
        with np.load(io.BytesIO(response.content)) as arrays:
            numbers = [number for array in arrays.values() if array.dtype == float for number in array.flat]
    numbers += map(float, re.findall(rb"-?\d+\.\d{4,}", content))
    return bool(
        re.search(rb"patient-\d|illness-\d", content) or format_rounded_numbers(numbers) & server.secret_numbers
    )


def iter_requests(server):
    """Yield a request for each route, method and combination of path values."""
    values = {
        "model": [*MODELS, "secret-linear@2", "other"],
        "other": ["secret-linear@2"],
        "alias": ["live"],
        "name": ["client"],
        "version": ["1"],
        "id": [server.job],
        "plot": get_args(Plot),
        "format": ["json"],
        "path": ["index.html", "%2e%2e/%2e%2e/settings.py"],
    }
    for route in iter_route_contexts(create_app(Settings()).api.routes):
        template = route.path_format
        names = re.findall(r"{(\w+)}", template)
        for method, *path_values in itertools.product(route.methods or ["GET"], *(values[name] for name in names)):
            path = template.format(**dict(zip(names, path_values, strict=True)))
            for arguments in build_request_arguments(server, method, path):
                yield method, path, arguments


def build_request_arguments(server, method, path):
    last_segment = path.rpartition("/")[2]
    tensor = {"name": "rows", "datatype": "FP64", "shape": TEST_ROWS.shape, "data": TEST_ROWS.tolist()}
    documents = {
        "live": {"version": 2},
        "alert-rules": {"items": [{"name": "anomaly_rate", "enabled": False}]},
        "feature-weights": {"weights": [1.0, 2.0]},
        "infer": {"inputs": [tensor]},
    }
    if method not in ("POST", "PUT"):
        return [{}]
    if last_segment in documents:
        return [{"json": documents[last_segment]}]
    if last_segment == "import":
        return [{"content": server.archive}]
    job = {"source": str(server.files / "rows.csv")}
    job |= {} if "fit" in last_segment else {"destination": str(server.files / "out.csv")}
    return [{"json": {"columns": FEATURES, "rows": TEST_ROWS.tolist()}}, {"params": job}, {"json": job}]


@pytest.mark.parametrize("authorization", ["", "Bearer wrong-key"])
def test_no_route_returns_data_without_valid_key(populated_server, authorization):
    for method, path, arguments in iter_requests(populated_server):
        response = populated_server.http.request(method, path, headers={"Authorization": authorization}, **arguments)
        assert response.status_code == 401 or (PUBLIC_PATH.fullmatch(path) and method in ("GET", "HEAD")), (
            method,
            path,
        )
        assert not re.search(rb"secret[-_](feature|linear|kernel)|class Settings", response.content), path
        assert response.status_code == 404 or ".py" not in path


def test_client_key_cannot_write_or_read_training_data(populated_server):
    def read_state():
        stored_tables = read_all_tables(populated_server.database_url)
        rules = [row.rules for row in stored_tables["model_watches"] if row.rules]
        return (
            rules,
            {name: stored_tables[name] for name in stored_tables.keys() - MONITORING_TABLES},
            list(populated_server.files.iterdir()),
        )

    initial_state, successful_operations = read_state(), set()
    for method, path, arguments in iter_requests(populated_server):
        response = populated_server.http.request(method, path, headers=CLIENT_HEADERS, **arguments)
        assert response.status_code < 500, (method, path, response.text)
        assert not contains_training_data(populated_server, response), (method, path)
        if response.is_success:
            successful_operations.add(path.rpartition("/")[2])
    assert read_state() == initial_state
    assert successful_operations >= {
        "transform",
        "anomaly-score",
        "infer",
        "feature-weights",
        "download",
        "scree.json",
        "metrics",
    }


@pytest.mark.parametrize("path", ["secret-linear/export", "secret-linear/plots/scores.json", "secret-kernel/export"])
def test_leak_detector_finds_training_data_in_admin_responses(populated_server, path):
    assert contains_training_data(populated_server, populated_server.http.get(f"/v1/models/{path}"))


def test_client_key_cannot_download_kernel_model(populated_server):
    """Check the status code, because `contains_training_data` does not detect a kernel model's scaled rows."""
    assert populated_server.http.get("/v1/models/secret-kernel/download", headers=CLIENT_HEADERS).status_code == 403
