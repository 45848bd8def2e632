"""The fit, limits included, against `StandardScaler` + `PCA`: in process, and as an upload."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import orjson
import polars as pl
from numpy.typing import ArrayLike
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from benchmarks.harness import data
from benchmarks.harness.data import JSON, NPY, Matrix
from benchmarks.harness.peers import SKLEARN
from benchmarks.harness.servers import build_fit_request, pin_to_load_core, start_pcaserve
from benchmarks.results import InvalidMeasurement, Result, selection, time_pair
from pcaserve.model import FitOptions, fit_new_model
from pcaserve.tables import CSV, Table


@dataclass(frozen=True, slots=True)
class FitCase:
    generate_table: Callable[[int, int], Matrix]
    row_count: int
    column_count: int
    n_components: int | float
    target: float = 1
    dtype: str = "float64"

    @property
    def name(self) -> str:
        shape = data.format_shape(self.row_count, self.column_count)
        return f"fit {shape} {self.dtype}, {self.n_components} components"

    @property
    def is_slow(self) -> bool:
        return self.row_count * self.column_count * min(self.row_count, self.column_count) >= 1e10

    def generate_values(self) -> Matrix:
        return self.generate_table(self.row_count, self.column_count).astype(self.dtype, copy=False)


IN_PROCESS_CASES = (
    FitCase(data.generate_sensor_rows, 1_000_000, 100, 10, target=2),
    FitCase(data.generate_embeddings, 50_000, 2_048, 128, target=1.3),
    FitCase(data.generate_sensor_rows, 500, 52, 10),
    FitCase(data.generate_embeddings, 40_000, 384, 32, target=1.5, dtype="float32"),
    FitCase(data.generate_sensor_rows, 300, 9_000, 10, target=1.5),
    FitCase(data.generate_sensor_rows, 200, 10_000, 10, target=1.5),
    FitCase(data.generate_sensor_rows, 3_000, 2_000, 0.95),
)
UPLOAD_CASES = (
    (FitCase(data.generate_sensor_rows, 1_000_000, 100, 10, target=1.5), NPY, ".npy"),
    (FitCase(data.generate_sensor_rows, 100_000, 100, 10, target=1.5), JSON, "JSON"),
    (FitCase(data.generate_sensor_rows, 100_000, 52, 10, target=2), CSV, "CSV"),
)


def run_suite(quick: bool) -> list[Result]:
    round_count = 1 if quick else 5
    # One BLAS thread for both, as in a server.
    with threadpool_limits(1):
        results = [
            result
            for fit_case in IN_PROCESS_CASES
            if selection.includes_case(fit_case.name) and not (quick and fit_case.is_slow)
            for result in measure_in_process(fit_case, round_count)
        ]
    return [*results, *measure_uploads(round_count, quick)]


def measure_in_process(fit_case: FitCase, round_count: int) -> Iterator[Result]:
    values = fit_case.generate_values()
    pca = PCA(fit_case.n_components, random_state=0)
    pipeline = make_pipeline(StandardScaler(), pca)
    fit_peer = partial(pipeline.fit, values)
    fit_pcaserve = partial(fit_new_model, Table(values), FitOptions(n_components=fit_case.n_components))
    fit_peer()
    solver = pca._fit_svd_solver
    note = f"its solver is {solver}" + (", which is approximate" if solver == "randomized" else "")
    tolerance = 0.05 if solver == "randomized" else 1e-3 if fit_case.dtype == "float32" else 1e-9
    ratios = fit_pcaserve().model.metadata.explained_variance_ratio
    check_variance_ratios(fit_case.name, ratios, pca.explained_variance_ratio_, tolerance)
    seconds = time_pair(fit_pcaserve, fit_peer, round_count)
    yield Result(fit_case.name, "in process", "StandardScaler + PCA", *seconds, target=fit_case.target, note=note)


def measure_uploads(round_count: int, quick: bool) -> Iterator[Result]:
    for fit_case, media_type, format_name in UPLOAD_CASES:
        case = f"{fit_case.name}, upload of {format_name}"
        is_selected = selection.includes_case(case) and selection.includes_peer(SKLEARN.name)
        if not is_selected or (quick and fit_case.is_slow):
            continue
        values = fit_case.generate_values()
        body = pl.DataFrame(values).write_csv().encode() if media_type == CSV else data.encode_table(values, media_type)
        request = build_fit_request("upload", int(fit_case.n_components), body, media_type)
        with (
            tempfile.TemporaryDirectory() as models_directory,
            SKLEARN.start_server(Path(models_directory)) as peer,
            start_pcaserve() as server,
            pin_to_load_core(),
        ):
            uploads = partial(server.send_request, request), partial(peer.server.send_request, request)
            ratios, peer_ratios = (orjson.loads(upload())["explained_variance_ratio"] for upload in uploads)
            check_variance_ratios(case, ratios, peer_ratios, 1e-9)
            seconds = time_pair(*uploads, round_count)
        yield Result(case, "REST", SKLEARN.name, *seconds, target=fit_case.target)


def check_variance_ratios(case: str, ratios: ArrayLike, peer_ratios: ArrayLike, tolerance: float) -> None:
    """Compare explained variance ratios, which depend neither on signs nor on dividing by n or n − 1."""
    relative_error = np.abs(np.divide(ratios, peer_ratios) - 1).max()
    if not relative_error <= tolerance:
        raise InvalidMeasurement(f"{case}: the variance ratios differ from scikit-learn's by {relative_error:.1e}")
