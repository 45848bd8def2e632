"""Each database backend on a small disk that runs out of space."""

import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.harness import Postgres, Server, make_npy_body
from tests.model.samples import make_low_rank_rows
from tests.system.production.support import assert_problem, read_all_tables

pytestmark = pytest.mark.endurance

PROBE_ROWS = make_low_rank_rows(3, 50, 3)


@pytest.fixture
def disk():
    with tempfile.TemporaryDirectory(prefix="pcaserve-disk-") as directory:
        if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128m", "tmpfs", directory]).returncode:
            pytest.skip("mounting a tmpfs requires root on Linux")
        try:
            yield Path(directory)
        finally:
            subprocess.run(["umount", directory], check=True)


def fill_disk(disk, free_bytes):
    with (disk / "filler").open("wb", buffering=0) as padding_file:
        with pytest.raises(OSError, match="No space"):  # noqa: PT012
            while True:
                padding_file.write(bytes(2**20))
        padding_file.truncate(padding_file.tell() - free_bytes)


@pytest.mark.parametrize("backend", ["sqlite", "postgres"])
def test_full_disk_is_reported_and_loses_no_data(backend, disk, tmp_path):
    with ExitStack() as stack:
        url = f"sqlite:///{disk}/registry.db"
        if backend == "postgres":
            postgres = Postgres()
            postgres.directory.rmdir()
            postgres.directory = Path(tempfile.mkdtemp(dir=disk))
            url = stack.enter_context(postgres).create_database()
        server = stack.enter_context(Server(tmp_path, url))
        fill_disk(disk, free_bytes=5 * 2**20)
        scores_by_version = {}
        for version in range(1, 100):
            response = server.http.post(
                "/v1/models/m/fit?promote=true", **make_npy_body(make_low_rank_rows(1_000, 50, 3, seed=version))
            )
            if not response.is_success:
                break
            scores_by_version[version] = server.score("m", "transform", PROBE_ROWS)
        assert len(scores_by_version) > 1
        assert_problem(response, 507, "storage_full")
        assert server.score("m", "transform", PROBE_ROWS) == scores_by_version[max(scores_by_version)]

        # Even a server that starts on the full disk has every version.
        server.kill()
        server.start()
        assert {
            version: server.score(f"m@{version}", "transform", PROBE_ROWS) for version in scores_by_version
        } == scores_by_version

        (disk / "filler").unlink()
        response = server.http.post("/v1/models/m/fit", **make_npy_body(make_low_rank_rows(1_000, 50, 3)))
        assert response.json()["version"] == len(scores_by_version) + 1
        stored_tables = read_all_tables(url)
        assert {row.version for row in stored_tables["blobs"]} == {row.version for row in stored_tables["versions"]}
        assert all(server.http.get(f"/v1/models/m@{version}/export").is_success for version in scores_by_version)
