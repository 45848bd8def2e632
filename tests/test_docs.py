"""The manual's commands run as written, and its links resolve."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import Server, make_csv_body

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# A block marked `not-run` needs an external resource, or has a dedicated test.
CODE_BLOCK_PATTERN = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# An HTTP error status must fail the script.
STRICT_SHELL_PREFIX = 'set -euo pipefail; curl() { command curl --fail-with-body --noproxy "*" "$@"; }\n'


def get_page_name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if CODE_BLOCK_PATTERN.search(page.read_text())], ids=get_page_name
)
def test_page_commands_succeed(page, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    with Server(tmp_path) as server:
        # Every other page assumes the model that the README fits.
        if page.name != "README.md":
            table = make_csv_body((ROOT / "examples/wine.csv").read_bytes())
            server.http.post("/v1/models/wine/fit?label_column=cultivar&n_components=3", **table).raise_for_status()
        text = page.read_text().replace("http://127.0.0.1:8000", server.url)
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = server.environment | {"PATH": path, "PCASERVE_URL": server.url}
        output = ""
        for language, command in (("sh", ["bash", "-c"]), ("python", [sys.executable, "-c"])):
            if script := "".join(
                code for block_language, code in CODE_BLOCK_PATTERN.findall(text) if block_language == language
            ):
                script = STRICT_SHELL_PREFIX + script if language == "sh" else script
                result = subprocess.run(
                    [*command, script], cwd=tmp_path, env=environment, capture_output=True, text=True
                )
                assert result.returncode == 0, result.stdout[-1_000:] + result.stderr[-3_000:]
                output += result.stdout
    for expected_output in re.findall(r"^```csv\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        assert re.search(re.escape(expected_output).replace("…", r"\d*"), output.replace("\r", "")), output[-1_000:]


@pytest.mark.parametrize("page", PAGES, ids=get_page_name)
def test_links_resolve(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
