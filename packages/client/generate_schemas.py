"""Generate the client's `TypedDict`s from the server's OpenAPI document."""

import json
import subprocess
import sys
from pathlib import Path

from pcaserve.api.app import create_app

SCHEMAS_PATH = Path(__file__).parents[2] / "service/pcaserve_client/schemas.py"
_HEADER = '"""The API\'s JSON documents. Generated from the OpenAPI document by `make openapi`; do not edit."""'


def generate_schemas() -> str:
    """Return the source of `pcaserve_client.schemas`."""
    document = create_app().api.openapi()
    command = [sys.executable, "-m", "datamodel_code_generator", "--input-file-type", "openapi"]
    command += ["--output-model-type", "typing.TypedDict", "--target-python-version", "3.11"]
    command += ["--no-use-closed-typed-dict", "--disable-future-imports", "--custom-file-header", _HEADER]
    source = subprocess.check_output([*command, "--no-formatters"], input=json.dumps(document), text=True)
    for ruff_arguments in (["check", "--quiet", "--fix-only"], ["format"]):
        command = [sys.executable, "-m", "ruff", *ruff_arguments, "--stdin-filename", str(SCHEMAS_PATH)]
        source = subprocess.check_output(command, input=source, text=True)
    return source


if __name__ == "__main__":
    SCHEMAS_PATH.write_text(generate_schemas())
