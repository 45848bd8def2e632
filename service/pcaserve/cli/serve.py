"""The `serve` command."""

import os
from typing import Annotated

from typer import Option

lazy from pcaserve.api.server import runner

_BLAS_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


def start_server(
    host: Annotated[
        str, Option(description="The address to listen on. Any address other than loopback requires keys.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(ge=0, le=65_535)] = 8000,
    workers: Annotated[int, Option(ge=1, description="The number of worker processes. Use one per core.")] = 1,
) -> None:
    """Run the server. Settings are PCASERVE_* variables."""
    # Set before NumPy is imported: oversubscribing the cores with BLAS threads makes workers many times slower.
    if not any(name in os.environ for name in _BLAS_THREAD_VARIABLES):
        os.environ.update(dict.fromkeys(_BLAS_THREAD_VARIABLES, "1"))
    runner.run_server(host, port, workers)
