"""Sparse and very large dense fits, limits included, against scikit-learn's ARPACK solver and a memory limit."""

import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy import sparse
from sklearn.decomposition import PCA
from threadpoolctl import threadpool_limits

from benchmarks.harness import data
from benchmarks.results import Result, measure_peak_megabytes, selection
from benchmarks.suites.fitting import check_variance_ratios
from pcaserve.model import FitOptions, fit_new_model
from pcaserve.tables import Table

IN_PROCESS = "in process"
COMPONENT_COUNT = 50
FIT_OPTIONS = FitOptions(n_components=COMPONENT_COUNT, scale=False)


def run_suite(quick: bool) -> list[Result]:
    divisor = 10 if quick else 1
    cases: dict[str, Callable[[str], Iterator[Result]]] = {
        f"sparse fit {data.format_shape(100_000 // divisor, 50_000 // divisor)}": partial(measure_sparse_fit, divisor)
    }
    if not quick:
        cases["randomized fit 10,000x20,000"] = measure_randomized_fit
    with threadpool_limits(1):
        return [*run_case(case) for case, run_case in cases.items() if selection.includes_case(case)]


def time_single_call[T](function: Callable[[], T]) -> tuple[T, float]:
    start_time = time.perf_counter()
    return function(), time.perf_counter() - start_time


def measure_sparse_fit(divisor: int, case: str) -> Iterator[Result]:
    """Time the fit of a random sparse matrix, whose nearly equal eigenvalues slow both solvers' convergence."""
    matrix = sparse.random_array((100_000 // divisor, 50_000 // divisor), density=0.001, format="csr", rng=0)
    table = Table(np.empty((matrix.shape[0], 0)), is_positional=True, sparse=matrix)
    fit_pcaserve = partial(fit_new_model, table, FIT_OPTIONS)
    result, seconds = time_single_call(fit_pcaserve)
    peer, peer_seconds = time_single_call(
        partial(PCA(COMPONENT_COUNT, svd_solver="arpack", random_state=0).fit, matrix)
    )
    check_variance_ratios(case, result.model.metadata.explained_variance_ratio, peer.explained_variance_ratio_, 1e-4)
    yield Result(case, IN_PROCESS, "PCA with ARPACK", seconds, peer_seconds, target=1 if divisor == 1 else None)
    peak_megabytes = measure_peak_megabytes(fit_pcaserve) + (matrix.data.nbytes + matrix.indices.nbytes) / 1e6
    note = "allocations, the table included"
    yield Result(f"{case}, peak memory", IN_PROCESS, "limit", peak_megabytes, 2_000, "MB", note=note)


def measure_randomized_fit(case: str) -> Iterator[Result]:
    rows = data.generate_embeddings(10_000, 20_000)
    result, seconds = time_single_call(partial(fit_new_model, Table(rows), FIT_OPTIONS))
    peer, peer_seconds = time_single_call(partial(PCA(COMPONENT_COUNT, random_state=0, copy=False).fit, rows))
    check_variance_ratios(case, result.model.metadata.explained_variance_ratio, peer.explained_variance_ratio_, 0.01)
    yield Result(case, IN_PROCESS, "randomized PCA", seconds, peer_seconds, target=None, note="the peer is approximate")
