"""The distributions work when installed outside the checkout."""

import ast
import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from tests.harness import Server
from tests.model.samples import SMALL_ROWS

ROOT = Path(__file__).parents[1]
UV = shutil.which("uv") or ROOT / ".uv/bin/uv"
ROUND_TRIP_SCRIPT = """
import os, sys
import numpy as np
import pcaserve

assert pcaserve.__file__.startswith(os.getcwd()), pcaserve.__file__
client, rows = pcaserve.Client(sys.argv[1]), np.random.default_rng(0).normal(size=(50, 4))
client.fit("original", rows, n_components=2)
client.import_version("copy", client.export_version("original"))
np.testing.assert_allclose(client.download("copy").transform(rows), client.transform("original", rows), atol=1e-12)
"""
CLIENT_SCRIPT = """
import asyncio, sys, uuid
import numpy as np
from pcaserve_client import AsyncClient, Client

client, name, rows = Client(sys.argv[1]), f"m{uuid.uuid4().hex}", np.random.default_rng(0).normal(size=(50, 3))
client.fit(name, rows, n_components=2)
scores = client.transform(name, rows)
np.testing.assert_allclose(scores.var(axis=0, ddof=1), client.describe(name)["explained_variance"])
np.testing.assert_array_equal(asyncio.run(AsyncClient(sys.argv[1]).transform(name, rows)), scores)
assert client.anomaly_score(name, [[0, 0, 0], [0, 90, 0]])["top_feature"].tolist() == [None, "x1"]
"""
FRAMES_SCRIPT = """
import pandas as pd, polars as pl, pyarrow as pa

columns = {"x2": rows[:, 2], "x1": rows[:, 1], "x0": rows[:, 0], "key": np.arange(50)}
for make_frame in (pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table):
    result = client.transform(name, make_frame(columns), id_column="key")
    np.testing.assert_allclose(np.asarray(result["PC1"]), scores[:, 0])
    np.testing.assert_array_equal(np.asarray(result["key"]), columns["key"])
"""


def test_wheel_built_from_sdist_serves_and_transfers_models(tmp_path):
    subprocess.run([UV, "build", "--quiet", "--python", sys.executable, "--out-dir", tmp_path, ROOT], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    shutil.unpack_archive(wheel, tmp_path / "site", "zip")
    server = Server(tmp_path)
    # -S disables the editable link to the checkout, so only the wheel can supply the package.
    server.command.insert(1, "-S")
    server.environment["PYTHONPATH"] = os.pathsep.join([str(tmp_path / "site"), sysconfig.get_path("purelib")])
    assert_server_scores_and_transfers_models(server, [sys.executable, "-S"])


@pytest.mark.interop
def test_install_from_git_url_serves_and_transfers_models(tmp_path):
    subprocess.run([UV, "venv", "--quiet", "--python", sys.executable, tmp_path / "env"], check=True)
    subprocess.run([UV, "pip", "install", "--quiet", "--python", tmp_path / "env", f"git+{ROOT.as_uri()}"], check=True)
    server = Server(tmp_path)
    server.command[:3] = [tmp_path / "env/bin/pcaserve"]
    server.environment.pop("PYTHONPATH", None)
    assert_server_scores_and_transfers_models(server, [tmp_path / "env/bin/python"])


def assert_server_scores_and_transfers_models(server, python):
    with server:
        server.fit(SMALL_ROWS, "m")
        assert server.score("m", "anomaly-score", [[100, -100]])["is_anomaly"] == [True]
        script = [*python, "-c", ROUND_TRIP_SCRIPT, server.url]
        subprocess.run(script, cwd=server.directory, env=server.environment, check=True)
        for page in ("/", "/docs", "/v1/models/m/report"):
            assert server.http.get(page).status_code == 200


def install_client(directory, python, *requirements):
    """Create a virtual environment with `requirements`, and return the path of its interpreter."""
    subprocess.run([UV, "venv", "--quiet", "--python", python, directory], check=True)
    subprocess.run([UV, "pip", "install", "--quiet", "--python", directory, *requirements], check=True)
    return directory / "bin/python"


@pytest.fixture(scope="module")
def client_wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dist")
    command = [UV, "build", "--quiet", "--python", sys.executable, "--out-dir", directory, ROOT / "packages/client"]
    subprocess.run(command, check=True)
    (wheel,) = directory.glob("*.whl")
    return wheel


def test_client_wheel_contains_only_client_package_in_python_3_11_syntax(client_wheel):
    with zipfile.ZipFile(client_wheel) as wheel:
        names = {name for name in wheel.namelist() if ".dist-info/" not in name}
        sources = (ROOT / "service/pcaserve_client").rglob("*.py")
        assert names == {"pcaserve_client/py.typed", *(str(path.relative_to(ROOT / "service")) for path in sources)}
        for name in names:
            ast.parse(wheel.read(name), name, feature_version=(3, 11))


@pytest.mark.interop
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_client_installs_in_under_100_mb_and_scores(server, client_wheel, tmp_path, origin):
    requirement = client_wheel if origin == "wheel" else f"git+{ROOT.as_uri()}#subdirectory=packages/client"
    python = install_client(tmp_path / "env", sys.executable, requirement)
    assert sum(path.stat().st_size for path in (tmp_path / "env/lib").rglob("*")) < 100e6
    subprocess.run([python, "-I", "-c", CLIENT_SCRIPT, server.url], check=True)


@pytest.mark.interop
@pytest.mark.parametrize(
    ("python_version", "requirements"),
    [("3.11", ["--resolution", "lowest-direct"]), ("3.14", ["mlflow>=3.18", "polars"])],
    ids=["oldest-dependencies", "latest-mlflow"],
)
def test_client_scores_frames_with_other_libraries_installed(server, tmp_path, python_version, requirements):
    package = f"{ROOT / 'packages/client'}[pandas,polars,progress]"
    python = install_client(tmp_path / "env", python_version, package, *requirements)
    subprocess.run([python, "-I", "-c", CLIENT_SCRIPT + FRAMES_SCRIPT, server.url], check=True)
