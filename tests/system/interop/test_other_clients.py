"""Unmodified third-party clients, each in its own environment, on Python 3.14 for KServe's binary dependencies.

They need `uv`, `npm` and a JDK.
"""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from tests.client.samples import FEATURES, ReferencePCA, make_rows

pytestmark = pytest.mark.interop

DIRECTORY = Path(__file__).parent
ROWS, REFERENCE = make_rows(5, seed=1), ReferencePCA(make_rows())


def run_command(*command, directory, inputs=None):
    process = subprocess.run(
        command, cwd=directory, input=json.dumps(inputs), text=True, capture_output=True, timeout=600
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.mark.parametrize(
    ("script", "requirement"), [("with_triton.py", "tritonclient[http]"), ("with_kserve.py", "kserve")]
)
def test_inference_client_outputs_match_reference(authenticated_server, name, tmp_path, script, requirement):
    for seed in (7, 8, 0):
        authenticated_server.fit(make_rows(seed=seed), name, FEATURES, n_components=2)
    run_command("uv", "venv", "-p", "3.14", "env", directory=tmp_path)
    run_command("uv", "pip", "install", "-p", "env", requirement, directory=tmp_path)
    inputs = {"url": authenticated_server.url, "key": "client-key", "name": name, "rows": ROWS.tolist()}
    results = json.loads(
        run_command(tmp_path / "env/bin/python", DIRECTORY / script, directory=tmp_path, inputs=inputs)
    )

    assert results["ready"] == {"live": True, "server": True, "model": True, "absent model": False}
    if script == "with_triton.py":
        assert results["configuration"]["input"] == [{"name": "rows", "data_type": "TYPE_FP64", "dims": [-1, 4]}]
        assert_allclose(results["compressed_scores"], [REFERENCE.transform(ROWS)] * 2)
    assert "has no version 9" in results["error"]
    assert [response["was_binary"] for response in results["responses"]] == [False, True] * 2
    anomaly_scores = authenticated_server.score(f"{name}@3", "anomaly-score", ROWS)["score"]
    for response in results["responses"]:
        assert_allclose(response["scores"], REFERENCE.transform(ROWS))
        assert_allclose(response["reconstruction"], REFERENCE.reconstruct(ROWS))
        assert_allclose(response["reconstruction_error"], REFERENCE.compute_reconstruction_error(ROWS))
        assert_allclose(response["anomaly_score"], anomaly_scores, rtol=1e-12)


def test_generated_typescript_client_fits_and_scores(authenticated_server, name, tmp_path):
    shutil.copytree(DIRECTORY / "typescript", tmp_path, dirs_exist_ok=True)
    (tmp_path / "openapi.json").write_bytes(authenticated_server.http.get("/openapi.json").content)
    run_command("npm", "install", "--no-audit", "--no-fund", directory=tmp_path)
    run_command("npm", "run", "build", directory=tmp_path)
    inputs = {"url": authenticated_server.url, "key": "admin-key", "name": name, "columns": FEATURES}
    inputs |= {"training": make_rows().tolist(), "rows": ROWS.tolist()}
    results = json.loads(run_command("node", "main.ts", directory=tmp_path, inputs=inputs))

    assert_allclose(results["variance"], REFERENCE.pca.explained_variance_)
    assert_allclose(results["scores"], REFERENCE.transform(ROWS))
    assert_allclose(results["errors"], REFERENCE.compute_reconstruction_error(ROWS))
    assert_allclose(results["tensor"], REFERENCE.transform(ROWS).ravel())
    assert results["code"] == "version_not_found"


def test_jdk_http_client_fits_and_scores(server, name, tmp_path):
    rows = make_rows(5_000)  # large enough to arrive in several reads
    (tmp_path / "rows.json").write_text(json.dumps(rows.tolist()))
    command = "java", DIRECTORY / "WithJdk.java", f"{server.url}/v1/models/{name}", "rows.json"
    version, scores = map(json.loads, run_command(*command, directory=tmp_path).splitlines())
    assert version["n_samples"] == len(rows)
    assert_allclose(scores["rows"], ReferencePCA(rows).transform(rows), atol=1e-9)
