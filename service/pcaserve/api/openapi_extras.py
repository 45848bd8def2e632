"""Shared parameters, examples and `openapi_extra` fragments for routes."""

from typing import Annotated, Any

from fastapi import Path
from pydantic import BaseModel

from pcaserve.registry.references import NAME_PATTERN, NUMBER_PATTERN
from pcaserve.tables import CSV, JSON, REQUEST_TYPES, RESPONSE_TYPES

EXAMPLE_MODEL = "example"
EXAMPLE_COLUMNS = ["pressure", "flow", "power"]
EXAMPLE_ROWS = [
    [2.1, 41, 7.2], [2.6, 52, 8.8], [1.9, 39, 6.7], [3.0, 58, 10.1], [2.4, 47, 8.3],
    [2.8, 57, 9.4], [2.2, 43, 7.7], [2.5, 51, 8.5], [2.0, 38, 6.8], [2.9, 56, 9.9],
]  # fmt: skip

# The patterns are documentation only: `registry.references` validates names, with clearer messages.
ModelName = Annotated[
    str,
    Path(description="The model's name.", examples=[EXAMPLE_MODEL], json_schema_extra={"pattern": f"^{NAME_PATTERN}$"}),
]
ModelReference = Annotated[
    str,
    Path(
        description="`name@3`, `name@alias`, `name@latest`, or `name`, which means `name@default`.",
        examples=[EXAMPLE_MODEL],
        json_schema_extra={"pattern": f"^{NAME_PATTERN}(@({NAME_PATTERN}|{NUMBER_PATTERN}))?$"},
    ),
]

VERSION_HEADER = {
    "Model-Version": {"description": "The version that served the request.", "schema": {"type": "integer"}}
}
SCORING_HEADERS = VERSION_HEADER | {
    "Model-Version-Id": {"description": "The version's never-reused identifier.", "schema": {"type": "string"}}
}
BINARY_CONTENT = {"schema": {"type": "string", "format": "binary"}}
_TEXT_CONTENT = {"schema": {"type": "string"}}


def describe_table_request(
    options_class: type[BaseModel], example_rows: list[list[float]], *extra_parameters: dict[str, Any]
) -> dict[str, Any]:
    """Return the `openapi_extra` of a route that parses its table and options without FastAPI."""
    parameters, body_description = [], "The table. Omitted with `source`."
    for name, schema in options_class.model_json_schema()["properties"].items():
        description = schema.pop("description")
        if "$ref" in str(schema):  # an object, which a query string cannot hold
            body_description += f" `{name}`: {description}"
        else:
            parameters.append({"name": name, "in": "query", "description": description, "schema": schema})
    content: dict[str, Any] = {
        media_type: _TEXT_CONTENT if media_type.startswith("text/") else BINARY_CONTENT for media_type in REQUEST_TYPES
    }
    content[JSON] = {
        "schema": {"$ref": "#/components/schemas/Table"},
        "example": {"columns": EXAMPLE_COLUMNS, "rows": example_rows},
    }
    lines: list[list[Any]] = [EXAMPLE_COLUMNS, *example_rows]
    content[CSV] = _TEXT_CONTENT | {"example": "".join(",".join(map(str, line)) + "\n" for line in lines)}
    body = {"description": body_description, "content": content}
    return {"parameters": [*parameters, *extra_parameters], "requestBody": body}


def describe_table_response(response_model: type[BaseModel]) -> dict[int | str, dict[str, Any]]:
    content = {
        media_type: _TEXT_CONTENT if media_type == CSV else BINARY_CONTENT
        for media_type in RESPONSE_TYPES
        if media_type != JSON
    }
    description = "In the format that `Accept` names, with the rows in request order."
    return {200: {"model": response_model, "description": description, "content": content, "headers": SCORING_HEADERS}}
