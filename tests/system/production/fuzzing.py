"""Schemathesis over the whole OpenAPI document of a running server."""

import os
import subprocess
import sys
from pathlib import Path

from pcaserve.api.openapi_extras import EXAMPLE_COLUMNS, EXAMPLE_MODEL, EXAMPLE_ROWS

_CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_headers_conformance,response_schema_conformance"  # noqa: E501

# Generated model names would only give 404. An alias prevents the deletion of each model.
_CONFIG = f"""
[dictionaries.models]
values = ["{EXAMPLE_MODEL}", "{EXAMPLE_MODEL}", "{EXAMPLE_MODEL}@1", "kernel"]

[parameters]
"path.model" = {{ dictionary = "models", probability = 0.8 }}
"path.other" = {{ dictionary = "models", probability = 0.8 }}
"""


def assert_conforms_to_openapi(server, *options):
    for name, method in ((EXAMPLE_MODEL, "standard"), ("kernel", "kernel")):
        server.fit(EXAMPLE_ROWS, name, EXAMPLE_COLUMNS, method=method, n_components=2)
        server.http.put(f"/v1/models/{name}/aliases/kept-from-deletion", json={"version": 1}).raise_for_status()
    (server.directory / "schemathesis.toml").write_text(_CONFIG)
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json", "--checks", _CHECKS]
    command += ["--seed", "9", "--generation-database", "none", "--suppress-health-check", "all", "--no-color"]
    environment = os.environ | {"NO_PROXY": "127.0.0.1"}
    process = subprocess.run(
        [*command, *options], cwd=server.directory, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout[-20_000:] + process.stderr
    operation_count = sum(map(len, server.http.get("/openapi.json").json()["paths"].values()))
    assert f"Tested: {operation_count}\n" in process.stdout, process.stdout[-3_000:]
    print(process.stdout[-1_500:])
