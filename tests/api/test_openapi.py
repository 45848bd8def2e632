import json
import re
from pathlib import Path

import jsonschema
import pytest

from tests.harness import Server

DOCUMENT = json.loads((Path(__file__).parents[2] / "openapi/openapi.json").read_text())
OPERATIONS = {
    operation["operationId"]: (method, path, operation)
    for path, methods in DOCUMENT["paths"].items()
    for method, operation in methods.items()
}


def iter_objects(node):
    if isinstance(node, dict):
        yield node
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from iter_objects(child)


def test_committed_document_is_current(server):
    assert server.http.get("/openapi.json").json() == DOCUMENT, "run `make openapi`"


def test_numbers_are_doubles_and_references_resolve():
    assert {node.get("format") for node in iter_objects(DOCUMENT) if node.get("type") == "number"} == {"double"}
    referenced_names = {node["$ref"].rpartition("/")[2] for node in iter_objects(DOCUMENT) if "$ref" in node}
    assert referenced_names <= DOCUMENT["components"]["schemas"].keys()


@pytest.mark.parametrize("name", OPERATIONS)
def test_operation_has_summary_and_response_schemas(name):
    _, path, operation = OPERATIONS[name]
    assert "_" not in name
    assert " " in operation["summary"]
    assert "/models/{" not in path.replace("/models/{model}", "")
    for status, response in operation["responses"].items():
        assert status == "204" or all(content["schema"] for content in response["content"].values())


def test_examples_succeed_and_responses_match_schema(tmp_path):
    # These need an uploaded archive, the id of an existing resource, or a notification receiver.
    names = [name for name, (_, path, _) in OPERATIONS.items() if not re.search("/import|{id}|/notifications/", path)]
    with Server(tmp_path, admin_keys="admin-key") as server:
        server.fit([[1, 2], [2, 1], [3, 5]], "wine")
        for name in sorted(
            names, key=lambda name: (name == "deleteModel", name.startswith("delete"), name != "fit", name)
        ):
            method, path, operation = OPERATIONS[name]
            response = server.http.request(method, build_example_url(path, operation), json=get_example_body(operation))
            if "Time series" in operation["tags"] and response.status_code in (404, 409, 422):
                continue  # the example model has no time column
            assert response.is_success, (name, response.text)
            if response.content and response.headers["Content-Type"] == "application/json":
                schema = operation["responses"][str(response.status_code)]["content"]["application/json"]["schema"]
                jsonschema.validate(response.json(), schema | {"components": DOCUMENT["components"]})


def test_every_operation_rejects_unknown_option(server, name):
    server.fit([[1, 2], [2, 1], [3, 5]], name)
    for method, path, operation in OPERATIONS.values():
        if path.startswith("/v1/"):
            url = build_example_url(path, operation, model=name, other=name, id="0" * 24 if "/jobs/" in path else 1)
            query = {"unknown_parameter": 1}
            response = server.http.request(method, url, params=query, json=get_example_body(operation))
            assert (response.status_code, response.json()["code"]) == (422, "unknown_option"), (method, path)


def get_example_body(operation):
    if not (content := operation.get("requestBody", {}).get("content", {}).get("application/json")):
        return None
    if "example" in content:
        return content["example"]
    schema = content["schema"]
    if "$ref" in schema:
        schema = DOCUMENT["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
    return schema.get("examples", [None])[0]


def build_example_url(path, operation, **values):
    examples = {parameter["name"]: parameter.get("example") for parameter in operation.get("parameters", ())}
    return path.format_map(examples | values)
