"""Shutdown timeouts that are too long for the default tests."""

import json
import select
import signal

import pytest

from pcaserve.limits import MIN_TRANSFER_RATE
from tests.harness import Server, wait_until
from tests.system.production.support import ROWS, RawClient, get_postgres_processes, suspend_processes

pytestmark = pytest.mark.endurance

BODY = json.dumps(ROWS.tolist()).encode()


def test_slow_upload_cannot_block_shutdown(tmp_path):
    with Server(tmp_path, workers=2) as server, RawClient(server) as slow_client, RawClient(server) as fast_client:
        slow_client.send_headers_and_await_continue("/v1/models/m/fit", 200 * MIN_TRANSFER_RATE)
        fast_client.send_headers_and_await_continue("/v1/models/m/fit", len(BODY))
        server.process.terminate()
        wait_until(lambda: "Shutting down" in server.log.read_text())
        fast_client.sendall(BODY)
        assert fast_client.read_response()[0] == 201
        for _ in range(60):
            if select.select([slow_client], [], [], 1)[0]:
                break
            slow_client.sendall(b" " * 2 * MIN_TRANSFER_RATE)
        assert slow_client.read_problem() == (503, "shutting_down")
        assert server.process.wait(10) in (0, -signal.SIGTERM)


def test_hung_database_cannot_block_shutdown(postgres, tmp_path):
    with Server(tmp_path, postgres.create_database()) as server:
        server.score(server.fit(ROWS)["model"], "transform", ROWS)
        with suspend_processes(get_postgres_processes(postgres)):
            server.process.terminate()
            assert server.process.wait(45) in (0, -signal.SIGTERM)
