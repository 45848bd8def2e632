"""Post-processing of the OpenAPI document that FastAPI generates."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from fastapi import FastAPI

from pcaserve.api.error_handlers import PROBLEM_JSON, Problem
from pcaserve.api.schemas import Table
from pcaserve.api.security import ACCESS_EXTENSION, is_public_path
from pcaserve.tables import JSON

_ERROR_DESCRIPTIONS = frozendict(
    {
        "400": "The body is malformed.",
        "401": "The key is missing, unknown or expired.",
        "403": "The key lacks the role, or access to the model.",
        "404": "The resource does not exist.",
        "406": "No media type in `Accept` is supported.",
        "409": "The request conflicts with the stored state.",
        "413": "A limit is exceeded.",
        "415": "The body's media type is not supported.",
        "422": "The request is well-formed but invalid.",
        "500": "Stored data is corrupt.",
        "503": "The server is overloaded, or the database is unavailable. See `Retry-After`.",
        "507": "The database's disk is full.",
    }
)
_INFERENCE_ERROR = {"type": "object", "properties": {"error": {"type": "string"}}, "required": ["error"]}


def install_openapi(api: FastAPI) -> None:
    api.openapi = cache(lambda: _complete_document(FastAPI.openapi(api)))  # type: ignore[method-assign]


def _complete_document(document: dict[str, Any]) -> dict[str, Any]:
    """Add the security requirements and error responses, which the middleware implements outside FastAPI."""
    components = document["components"]
    schemas = components["schemas"]
    for unused_name in ("HTTPValidationError", "ValidationError"):
        schemas.pop(unused_name, None)
    schemas |= {
        "Problem": Problem.model_json_schema(),
        "Table": Table.model_json_schema(),
        "InferenceError": _INFERENCE_ERROR,
    }
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            _complete_operation(path, method, operation)
            _rename_request_defaults(operation.get("requestBody"), schemas)
    for schema in _iter_objects(document):
        if schema.get("type") == "number":
            schema["format"] = "double"  # generated Go clients would otherwise use float32
    return document


def _complete_operation(path: str, method: str, operation: dict[str, Any]) -> None:
    statuses = {"503"}
    if is_public_path(path):
        operation[ACCESS_EXTENSION] = "public"
    else:
        operation.setdefault(ACCESS_EXTENSION, "admin")
        operation["security"] = [{"key": []}]
        statuses |= {"401", "403", "422"}
    statuses |= {"404", "500"} if "{" in path else set()
    statuses |= {"400", "413", "415"} if "requestBody" in operation else set()
    statuses |= {"409", "507"} if method != "get" else set()
    statuses |= {"406"} if len(operation["responses"].get("200", {}).get("content", ())) > 1 else set()
    media_type, schema_name = (JSON, "InferenceError") if path.startswith("/v2") else (PROBLEM_JSON, "Problem")
    content = {media_type: {"schema": {"$ref": f"#/components/schemas/{schema_name}"}}}
    operation["responses"].pop("422", None)
    for status in sorted(statuses):
        operation["responses"].setdefault(status, {"description": _ERROR_DESCRIPTIONS[status], "content": content})
    for parameter in operation.get("parameters", ()):
        parameter["schema"] = _remove_null_type(parameter["schema"])
        if examples := parameter["schema"].pop("examples", None):
            parameter["example"] = examples[0]


def _remove_null_type(schema: dict[str, Any]) -> dict[str, Any]:
    """Make a parameter's schema non-nullable, or generated clients would send the string "null"."""
    schema = {key: value for key, value in schema.items() if value is not None and key != "title"}
    choices = [choice for choice in schema.pop("anyOf", ()) if choice.get("type") != "null"]
    return schema | (choices[0] if len(choices) == 1 else {"anyOf": choices} if choices else {})


def _rename_request_defaults(node: Any, schemas: dict[str, Any]) -> None:
    """Rename `default` to `x-default` in the named schemas under `node`.

    openapi-typescript makes a property with a default required, which is right only for a response.
    """
    for reference in (child["$ref"] for child in _iter_objects(node) if "$ref" in child):
        schema = schemas[reference.rpartition("/")[2]]
        for property_schema in schema.get("properties", {}).values():
            if (default := property_schema.pop("default", None)) is not None:
                property_schema["x-default"] = default
        _rename_request_defaults(schema, schemas)


def _iter_objects(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict):
        yield node
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _iter_objects(child)
