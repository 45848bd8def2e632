"""The overhead of the client and the command line over REST, for features that have no peer."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.harness import data
from benchmarks.harness.data import NPY, Matrix
from benchmarks.harness.report import format_quantity
from benchmarks.harness.servers import Request, pin_to_load_core, start_pcaserve
from benchmarks.results import Result, run_interleaved_trials, selection, time_call
from benchmarks.suites.client import PROGRAM, build_command_runner
from benchmarks.suites.interfaces import ESTIMATORS
from pcaserve import Client
from pcaserve_client.sklearn_import import serialize_estimator

SHAPES = ((211, 11), (20_011, 83))
COMPONENT_COUNT = 6
MODEL_PATH = "/v1/models/m"
# A feature's name, its REST request, its client call, and its command if it has one.
Feature = tuple[str, Request, Callable[[], object], str | None]


def run_suite(quick: bool) -> list[Result]:
    results = []
    for shape in SHAPES:
        with (
            start_pcaserve() as server,
            Client(server.url, server.key) as client,
            tempfile.TemporaryDirectory() as directory,
        ):
            run_command = build_command_runner(server, Path(directory))
            rows = data.generate_sensor_rows(*shape)
            for name, request, call_client, command in list_features(client, rows, Path(directory)):
                if selection.includes_case(case := f"{name}, {data.format_shape(*shape)}"):
                    interfaces = {"REST": partial(server.send_request, request), "Python": call_client}
                    if command:
                        interfaces["command line"] = partial(run_command, [PROGRAM, *command.split()])
                    results.append(time_interfaces(case, interfaces, 1 if quick else 3))
    return results


def list_features(client: Client, rows: Matrix, directory: Path) -> Iterator[Feature]:
    body, weights = data.encode_table(rows, NPY), np.ones(COMPONENT_COUNT)
    for _ in range(2):
        client.fit("m", rows, n_components=COMPONENT_COUNT)
    (directory / "rows.npy").write_bytes(body)
    archive = client.export_version("m", directory / "m.npz")
    for method in ESTIMATORS:
        request = Request(f"/v1/models/{method}/fit?method={method}&n_components={COMPONENT_COUNT}", body, NPY)
        call_fit = partial(client.fit, method, rows, method=method, n_components=COMPONENT_COUNT)
        yield f"{method} fit", request, call_fit, f"fit {method} rows.npy --method {method} -n {COMPONENT_COUNT}"
    partial_fit_request = Request(f"{MODEL_PATH}/partial-fit", body, NPY)
    yield "partial-fit", partial_fit_request, partial(client.partial_fit, "m", rows), "partial-fit m rows.npy"
    yield "analysis", Request(f"{MODEL_PATH}/analysis"), partial(client.analysis, "m"), "analysis m"
    yield "compare", Request(f"{MODEL_PATH}/compare/m@2"), partial(client.compare, "m", "m@2"), "compare m m@2"
    weights_request = Request(f"{MODEL_PATH}/feature-weights", data.dump_json({"weights": weights}))
    yield "feature-weights", weights_request, partial(client.feature_weights, "m", weights), None
    render_plot = partial(client.plot, "m", "biplot", format="png")
    yield "biplot as PNG", Request(f"{MODEL_PATH}/plots/biplot.png"), render_plot, "plot m biplot -o m.png"
    yield "report", Request(f"{MODEL_PATH}/report"), partial(client.report, "m"), "report m -o m.html"
    yield "export", Request(f"{MODEL_PATH}/export"), partial(client.export_version, "m"), "export m -o copy.npz"
    import_request = Request("/v1/models/copy/import", archive, "application/octet-stream")
    yield "import", import_request, partial(client.import_version, "copy", archive), "import copy m.npz"
    for export_format in ("onnx", "sql"):
        call_export = partial(client.export_version, "m", format=export_format)
        request = Request(f"{MODEL_PATH}/export?format={export_format}")
        yield f"export {export_format}", request, call_export, f"export m -o m.{export_format}"
    pipeline = make_pipeline(StandardScaler(), PCA(COMPONENT_COUNT)).fit(rows)
    parameter_file = serialize_estimator(pipeline, rows)[0]
    request = Request("/v1/models/imported/import-parameters", parameter_file, "application/octet-stream")
    yield "import_sklearn", request, partial(client.import_sklearn, "imported", pipeline, rows), None
    yield "preview", Request("/v1/tables/preview", body, NPY), partial(client.preview, rows), "preview rows.npy"
    backtest_request = Request(f"{MODEL_PATH}/backtest", body, NPY)
    yield "backtest", backtest_request, partial(client.backtest, "m", rows), "backtest m rows.npy"
    yield "list versions", Request(f"{MODEL_PATH}/versions"), partial(client.versions, "m"), "models m"


def time_interfaces(case: str, interfaces: dict[str, Callable[[], object]], rounds: int) -> Result:
    with pin_to_load_core():
        interfaces["REST"]()
        seconds = run_interleaved_trials(
            {name: partial(time_call, interface) for name, interface in interfaces.items()}, rounds
        )
    note = f"command line {format_quantity(seconds['command line'], 's')}" if "command line" in seconds else ""
    return Result(case, "Python", "our REST", seconds["Python"], seconds["REST"], target=None, note=note)
