"""Each method and scoring call on float32 rows, by REST, the inference protocol and the client. Reports the slowest."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from http.client import HTTPConnection
from itertools import product
from pathlib import Path

import joblib
import numpy as np
from numpy.typing import ArrayLike
from sklearn.decomposition import PCA, KernelPCA, SparsePCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.harness import data
from benchmarks.harness.data import NPY, Matrix
from benchmarks.harness.report import format_quantity
from benchmarks.harness.servers import Request, Server, pin_to_load_core, start_pcaserve
from benchmarks.results import InvalidMeasurement, Result, run_interleaved_trials, selection, time_call
from benchmarks.suites.calls import PEER
from benchmarks.suites.inference import build_binary_request
from pcaserve import Client

COLUMN_COUNT, COMPONENT_COUNT, TRAINING_ROW_COUNT = 29, 6, 701
ROW_COUNTS = (5, 12_007)
ESTIMATORS = {
    "standard": PCA(COMPONENT_COUNT),
    "probabilistic": PCA(COMPONENT_COUNT),
    "sparse": SparsePCA(COMPONENT_COUNT, max_iter=5),
    "kernel": KernelPCA(COMPONENT_COUNT, kernel="rbf", fit_inverse_transform=True),
}
# Each call's output in the inference protocol.
OUTPUTS = {"transform": "scores", "reconstruct": "reconstruction", "anomaly-score": "anomaly_score"}


def run_suite(quick: bool) -> list[Result]:
    training_rows, results = data.generate_sensor_rows(TRAINING_ROW_COUNT, COLUMN_COUNT), []
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = stack.enter_context(start_pcaserve())
        client = stack.enter_context(Client(server.url, server.key))
        for method, estimator in ESTIMATORS.items():
            client.fit(method, training_rows, method=method, n_components=COMPONENT_COUNT)
            pipeline = make_pipeline(StandardScaler(), estimator)
            estimator.explained_variance_ = pipeline.fit_transform(training_rows).var(axis=0, ddof=1)
            joblib.dump(pipeline, directory / f"{method}.joblib")
        peer = stack.enter_context(PEER.start_server(directory)).server
        stack.enter_context(pin_to_load_core())
        for method, operation, row_count in product(ESTIMATORS, OUTPUTS, ROW_COUNTS):
            if selection.includes_case(case := f"{method} {operation} {data.format_shape(row_count, COLUMN_COUNT)}"):
                rows = data.generate_sensor_rows(row_count, COLUMN_COUNT, seed=1).astype(np.float32)
                with server.open_connection() as connection, peer.open_connection() as peer_connection:
                    interfaces = dict(list_interfaces(server, connection, client, method, operation, rows))
                    call_peer = partial(call_rest, peer, peer_connection, method, operation, rows)
                    results.append(compare_interfaces(case, interfaces, call_peer, quick))
    return results


def call_rest(server: Server, connection: HTTPConnection, model: str, operation: str, rows: Matrix) -> Matrix:
    request = Request(f"/v1/models/{model}/{operation}", data.encode_table(rows, NPY), NPY, accept=NPY)
    table = data.decode_table(server.send_request(request, connection), NPY)
    return table[:, 0] if operation == "anomaly-score" else table


def list_interfaces(
    server: Server, connection: HTTPConnection, client: Client, model: str, operation: str, rows: Matrix
) -> Iterator[tuple[str, Callable[[], ArrayLike]]]:
    def call_infer() -> ArrayLike:
        binary_server, request = build_binary_request(server, model, rows, OUTPUTS[operation])
        response = binary_server.send_request(request, connection)
        return np.frombuffer(response, offset=response.index(b"}]}") + 3)

    def call_client() -> ArrayLike:
        result = getattr(client, operation.replace("-", "_"))(model, rows)
        return result["score"] if operation == "anomaly-score" else result

    yield "REST", partial(call_rest, server, connection, model, operation, rows)
    yield "infer", call_infer
    yield "Python", call_client


def compare_interfaces(
    case: str, interfaces: dict[str, Callable[[], ArrayLike]], call_peer: Callable[[], object], quick: bool
) -> Result:
    first_result, *other_results = (np.ravel(interface()) for interface in interfaces.values())
    if not all(np.allclose(first_result, result, rtol=1e-9) for result in other_results):
        raise InvalidMeasurement(f"{case}: the interfaces return different results")
    call_peer()
    trials = {name: partial(time_call, interface) for name, interface in {**interfaces, PEER.name: call_peer}.items()}
    seconds = run_interleaved_trials(trials, 1 if quick else 7)
    slowest_name, *other_names = sorted(interfaces, key=seconds.__getitem__, reverse=True)
    note = "; ".join(f"{name} {format_quantity(seconds[name], 's')}" for name in other_names)
    return Result(case, slowest_name, PEER.name, seconds[slowest_name], seconds[PEER.name], note=note)
