"""A server whose database connections go through PgBouncer in transaction mode."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import Server, find_free_port, wait_until
from tests.jobs.support import is_listening
from tests.model.samples import SMALL_ROWS

CONFIGURATION = """
[databases]
* = host=127.0.0.1 port={postgres_port} user=test
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
"""


@pytest.fixture
def pooled_url(postgres):
    if not (program := shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")):
        pytest.skip("PgBouncer is not installed")
    port, configuration = find_free_port(), postgres.directory / "pgbouncer.ini"
    configuration.write_text(CONFIGURATION.format(postgres_port=postgres.port, port=port))
    with subprocess.Popen([program, "--quiet", configuration], user=postgres.user) as process:
        try:
            wait_until(lambda: is_listening(port))
            yield postgres.create_database().replace(f":{postgres.port}/", f":{port}/")
        finally:
            process.kill()


def test_migration_and_concurrent_changes_succeed(pooled_url, tmp_path):
    def fit_score_and_delete(_):
        name = server.fit(SMALL_ROWS)["model"]
        assert server.score(name, "transform", SMALL_ROWS)["version"] == 1
        return server.http.delete(f"/v1/models/{name}").status_code

    with Server(tmp_path, pooled_url) as server, ThreadPoolExecutor(4) as pool:
        assert set(pool.map(fit_score_and_delete, range(16))) == {204}
    assert '"level":"error"' not in server.log.read_text()
