"""Under RLIMIT_AS, a request that cannot be served gets an error that names the limit."""

import shutil

import numpy as np
import pytest

from tests.harness import Server, make_npy_body
from tests.system.production.support import ROWS, assert_problem

ADDRESS_SPACE_BYTES = 3 * 2**30

pytestmark = pytest.mark.skipif(not shutil.which("prlimit"), reason="prlimit is not installed")


@pytest.fixture(scope="module")
def limited_server(tmp_path_factory):
    wrapper = ["prlimit", f"--as={ADDRESS_SPACE_BYTES}"]
    with Server(tmp_path_factory.mktemp("server"), wrapper=wrapper, max_bytes_in_flight=2**40) as server:
        yield server


def test_plot_error_reports_address_space_limit(limited_server):
    limited_server.fit(ROWS, "m")
    response = limited_server.http.get("/v1/models/m/plots/scree.svg")
    assert_problem(response, 503, "worker_lost")
    assert f"address-space limit of {ADDRESS_SPACE_BYTES:,} bytes" in response.json()["detail"]


def test_memory_reservation_above_address_space_limit_is_rejected(limited_server):
    rows = np.random.default_rng(0).normal(size=(2, 2_000))
    limited_server.http.post("/v1/models/wide/fit?n_components=1", **make_npy_body(rows)).raise_for_status()
    # 130,000 scores would reconstruct to 2 GB.
    response = limited_server.http.post(
        "/v1/models/wide@1/reconstruct?input=scores", **make_npy_body(np.zeros((130_000, 1)))
    )
    assert_problem(response, 413, "too_much_memory")
    assert f"address-space limit of {ADDRESS_SPACE_BYTES:,} bytes" in response.json()["detail"]
