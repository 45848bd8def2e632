"""The how-tos that need other libraries run as written, with the light client in their own environment."""

import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.interop
@pytest.mark.parametrize("page", ["mlflow.md", "vector-index.md"])
def test_page_runs_in_its_own_environment(server, tmp_path, page):
    text = (ROOT / "docs/how-to" / page).read_text().replace("http://127.0.0.1:8000", server.url)
    for name in ("examples", "packages", "service"):
        (tmp_path / name).symlink_to(ROOT / name)
    (tmp_path / "page.py").write_text("".join(re.findall(r"^```python not-run\n(.*?)^```", text, re.M | re.S)))
    (install_command,) = re.findall(r"^pip install .*", text, re.M)
    # ONNX Runtime has no build for Python 3.15.
    script = f"uv venv --python 3.14 env && UV_PYTHON=env uv {install_command} && env/bin/python -I page.py"
    subprocess.run(script, shell=True, cwd=tmp_path, check=True)
