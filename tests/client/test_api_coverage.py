"""The clients and the CLI cover every operation and option of the OpenAPI document."""

import inspect
import re
from annotationlib import Format
from pathlib import Path
from typing import get_type_hints

import pytest
import typer.main
from sklearn.decomposition import PCA

from pcaserve import AsyncClient, Client, RemotePCA, Upload, cli
from pcaserve_client import options, schemas
from tests.client.samples import make_rows

METHOD_NAMES = [name for name, _ in inspect.getmembers(AsyncClient, inspect.iscoroutinefunction) if name[0] != "_"]
# Any other required parameter is given the string "m".
ARGUMENTS = {"table": make_rows(3), "file": Upload(b"", "text/csv"), "weights": [1], "rules": [], "names": {}}
ARGUMENTS_BY_METHOD = {
    "import_version": {"file": b""},
    "import_parameters": {"file": b""},
    "score_file": {"verb": "transform"},
    "import_sklearn": {"estimator": PCA(1).fit(make_rows(3))},
}
OPERATIONS_WITHOUT_COMMAND = {
    "featureWeights",
    "getAlertRules",
    "getMetrics",
    "getMonitor",
    "getParameters",
    "health",
    "readiness",
    "setAlertRules",
}
JOB_OPTIONS = {"source", "destination", "overwrite"}
TYPED_OPTIONS = {
    "fit": options.FitOptions,
    "partialFit": options.PartialFitOptions,
    "transform": options.TransformOptions,
    "reconstruct": options.ReconstructOptions,
    "anomalyScore": options.AnomalyOptions,
    "getAnalysis": options.AnalysisOptions,
    "getPlot": options.PlotOptions,
}


class RequestIntercepted(Exception):
    pass


@pytest.fixture(scope="module")
def openapi(server):
    return server.http.get("/openapi.json").json()


@pytest.fixture(scope="module")
def operations(openapi):
    """Map operation ids to operations, without those of the inference protocol, which has its own clients."""
    return {
        operation["operationId"]: operation | {"pattern": re.sub(r"\{\w+\}", "[^/]+", f"{method.upper()} {path}")}
        for path, methods in openapi["paths"].items()
        for method, operation in methods.items()
        if not path.startswith("/v2")
    }


@pytest.fixture(scope="module")
def operation_ids_by_method(operations):
    """Map each client method to the id of the first operation that it requests."""

    async def intercept_request(method, path, *_, **__):
        raise RequestIntercepted(f"{method} {path}")

    client, operation_ids = Client(), {}
    client._calls._send_with_retries = intercept_request
    for name in set(METHOD_NAMES) - {"close"}:
        parameters = inspect.signature(getattr(client, name), annotation_format=Format.STRING).parameters
        required_names = [key for key, item in parameters.items() if item.default is item.empty and key != "options"]
        arguments = {key: ARGUMENTS.get(key, "m") for key in required_names} | ARGUMENTS_BY_METHOD.get(name, {})
        with pytest.raises(RequestIntercepted) as interception:
            getattr(client, name)(**arguments)
        request_line = interception.value.args[0]
        (operation_ids[name],) = [
            key for key, item in operations.items() if re.fullmatch(item["pattern"], request_line)
        ]
    return operation_ids


def get_query_options(operation):
    return {parameter["name"] for parameter in operation.get("parameters", ()) if parameter["in"] == "query"}


def test_both_clients_cover_every_operation(operations, operation_ids_by_method):
    assert set(operation_ids_by_method.values()) == operations.keys()


def test_cli_covers_every_operation(operations, operation_ids_by_method):
    source = "".join(path.read_text() for path in Path(cli.__file__).parent.glob("*.py"))
    covered_operations = {operation_ids_by_method.get(name) for name in re.findall(r"client\.(\w+)", source)}
    assert operations.keys() - covered_operations <= OPERATIONS_WITHOUT_COMMAND


@pytest.mark.parametrize("operation_id", TYPED_OPTIONS)
def test_typed_options_match_query_parameters(operations, operation_id):
    # The client checks `version_id` itself, on every scoring call.
    typed_names = get_type_hints(TYPED_OPTIONS[operation_id]).keys() - {"version_id"}
    assert typed_names == get_query_options(operations[operation_id]) - JOB_OPTIONS - {"version_id"}


@pytest.mark.parametrize(
    "command_name",
    ["fit", "partial-fit", "transform", "reconstruct", "anomaly-score", "export", "import", "import-parameters"],
)
def test_cli_has_flag_for_every_query_parameter(operations, operation_ids_by_method, command_name):
    method_name = command_name.replace("-", "_")
    operation = operations[
        operation_ids_by_method.get(method_name) or operation_ids_by_method[f"{method_name}_version"]
    ]
    flags = {*parameter.opts for parameter in typer.main.get_command(cli.app).commands[command_name].params}
    assert {f"--{name.replace('_', '-')}" for name in get_query_options(operation)} - flags == set()


def test_estimator_parameters_are_fit_options(operations):
    other_parameters = RemotePCA().get_params().keys() - get_query_options(operations["fit"])
    assert other_parameters == {"url", "name", "monitor", "version"}


def test_generated_schemas_match_openapi_document(openapi):
    """Run `make openapi` if this fails."""
    documents = {name: schema for name, schema in openapi["components"]["schemas"].items() if "properties" in schema}
    for name, schema in documents.items():
        assert get_type_hints(getattr(schemas, name.replace("_", ""))).keys() == schema["properties"].keys(), name
