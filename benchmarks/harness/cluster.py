"""A Dask scheduler with two worker processes, on loopback, that can run our tasks and Dask-ML's."""

import os
import subprocess
import sysconfig
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from distributed import Client

import pcaserve
from benchmarks.harness.peers import ROWS_PROTOCOL, Peer
from benchmarks.harness.servers import HOST, START_TIMEOUT_SECONDS, find_free_port

DASK_ML = Peer("Dask-ML", "daskml", ROWS_PROTOCOL)
WORKERS = 2


def build_environment() -> dict[str, str]:
    """Put the project's packages before the peer's, so that both sides use the same Dask and NumPy."""
    paths = [sysconfig.get_path("purelib"), str(Path(pcaserve.__file__).parents[1])]
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths), "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


@contextmanager
def start_dask_cluster() -> Iterator[str]:
    """Start the cluster and yield the scheduler's address."""
    DASK_ML.install_requirements()
    port = find_free_port()
    address = f"tcp://{HOST}:{port}"
    commands = [["scheduler", "--port", str(port)]] + WORKERS * [["worker", address, "--nthreads", "1"]]
    loopback_arguments = ["--host", HOST, "--no-dashboard", "--dashboard-address", f"{HOST}:0"]
    with tempfile.TemporaryDirectory(prefix="benchmark-") as directory, ExitStack() as stack:
        log = stack.enter_context(Path(directory, "log").open("wb"))
        for command in commands:
            arguments = [str(DASK_ML.python), "-m", "dask", *command, *loopback_arguments]
            process = subprocess.Popen(arguments, cwd=directory, env=build_environment(), stdout=log, stderr=log)
            stack.enter_context(process)
            stack.callback(process.terminate)
        with Client(address, timeout=START_TIMEOUT_SECONDS, set_as_default=False) as client:
            client.wait_for_workers(WORKERS, timeout=START_TIMEOUT_SECONDS)
        yield address
