"""The Open Inference Protocol (KServe v2) over REST. The middleware dispatches `infer` through `FAST_PATH_ROUTES`."""

from collections.abc import Callable
from importlib.metadata import version as get_package_version
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Path, Response

from pcaserve.api.context import CurrentContext, CurrentService
from pcaserve.api.inference.handler import JSON_LENGTH_HEADER, OCTET_STREAM, handle_inference_request
from pcaserve.api.inference.schemas import (
    OUTPUT_NAMES,
    InferenceRequest,
    InferenceResponse,
    Live,
    ModelConfiguration,
    ModelMetadata,
    ModelReady,
    Ready,
    ServerMetadata,
    TensorConfiguration,
    TensorMetadata,
)
from pcaserve.api.middleware import FastPathRoute
from pcaserve.api.openapi_extras import (
    BINARY_CONTENT,
    EXAMPLE_ROWS,
    SCORING_HEADERS,
    VERSION_HEADER,
    ModelName,
    ModelReference,
)
from pcaserve.api.responses import build_version_header
from pcaserve.api.routes.health import get_readiness
from pcaserve.api.security import CLIENT_ROLE
from pcaserve.model import Model
from pcaserve.registry import LoadedModel, parse_name, parse_reference
from pcaserve.registry.references import NAME_PATTERN, NUMBER_PATTERN
from pcaserve.schemas import Record
from pcaserve.tables import JSON

router = APIRouter(prefix="/v2", tags=["Open Inference Protocol"])

FAST_PATH_ROUTES = [
    FastPathRoute("infer", "/v2/models/([^/]+)/infer", handle_inference_request),
    FastPathRoute("inferByVersion", "/v2/models/([^/]+)/versions/([^/]+)/infer", handle_inference_request),
]

_DATATYPE_BY_KIND: dict[str, Literal["BYTES", "BOOL"]] = {"categorical": "BYTES", "boolean": "BOOL"}

Version = Annotated[
    str,
    Path(
        description="A version's number, an alias or `latest`.",
        examples=["1"],
        json_schema_extra={"pattern": f"^({NAME_PATTERN}|{NUMBER_PATTERN})$"},
    ),
]


def _inline_references(schema: Any, definitions: dict[str, Any]) -> Any:
    """Resolve every `$ref`, because FastAPI adds to `components` only the schemas of bodies that it parses."""
    if isinstance(schema, list):
        return [_inline_references(item, definitions) for item in schema]
    if not isinstance(schema, dict):
        return schema
    definition = definitions[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else {}
    return {
        key: _inline_references(value, definitions) for key, value in (definition | schema).items() if key[0] != "$"
    }


_REQUEST_SCHEMA = InferenceRequest.model_json_schema()
_JSON_LENGTH_SPEC = {
    "description": "With binary tensors: the length in bytes of the JSON that precedes them.",
    "schema": {"type": "integer"},
}
_EXAMPLE_REQUEST = {"inputs": [{"name": "rows", "shape": [1, 3], "datatype": "FP64", "data": EXAMPLE_ROWS[4]}]}
_INFER_ROUTE_ARGUMENTS: dict[str, Any] = {
    "response_model": InferenceResponse,
    "responses": {
        200: {
            "content": {OCTET_STREAM: BINARY_CONTENT},
            "headers": SCORING_HEADERS | {JSON_LENGTH_HEADER: _JSON_LENGTH_SPEC},
        }
    },
    "openapi_extra": {
        "parameters": [{"name": JSON_LENGTH_HEADER, "in": "header", **_JSON_LENGTH_SPEC}],
        "requestBody": {
            "required": True,
            "content": {
                JSON: {
                    "schema": _inline_references(_REQUEST_SCHEMA, _REQUEST_SCHEMA["$defs"]),
                    "example": _EXAMPLE_REQUEST,
                },
                OCTET_STREAM: BINARY_CONTENT,
            },
        },
        **CLIENT_ROLE,
    },
}


@router.get("", operation_id="serverMetadata", summary="Describe the server", openapi_extra=CLIENT_ROLE)
def get_server_metadata() -> ServerMetadata:
    return ServerMetadata(version=get_package_version("pcaserve"))


@router.get("/health/live", operation_id="serverLive", summary="Check that the process is up")
async def get_server_liveness() -> Live:
    return Live()


@router.get("/health/ready", operation_id="serverReady", summary="Check that the process can serve")
async def get_server_readiness(service: CurrentService) -> Ready:
    await get_readiness(service)
    return Ready()


def _describe_inputs(model: Model) -> list[TensorMetadata]:
    """Return one matrix, or one column per feature if any feature is not numeric."""
    if not model.preprocessor or not model.reader.text_features:
        return [TensorMetadata(name="rows", shape=[-1, len(model.features)])]
    return [
        TensorMetadata(name=name, datatype=_DATATYPE_BY_KIND.get(column.feature_type, "FP64"), shape=[-1])
        for name, column in zip(model.features, model.preprocessor.columns, strict=True)
    ]


def _build_metadata(loaded_model: LoadedModel) -> ModelMetadata:
    features = loaded_model.model.features
    column_counts = {"scores": [len(loaded_model.model.score_columns)], "reconstruction": [len(features)]}
    return ModelMetadata(
        name=loaded_model.name,
        versions=[str(loaded_model.version)],
        inputs=_describe_inputs(loaded_model.model),
        outputs=[TensorMetadata(name=name, shape=[-1, *column_counts.get(name, ())]) for name in OUTPUT_NAMES],
        parameters={"features": features},
    )


def _build_configuration(loaded_model: LoadedModel) -> ModelConfiguration:
    metadata = _build_metadata(loaded_model)
    inputs, outputs = _convert_tensors(metadata.inputs), _convert_tensors(metadata.outputs)
    return ModelConfiguration(name=loaded_model.name, input=inputs, output=outputs)


def _convert_tensors(tensors: list[TensorMetadata]) -> list[TensorConfiguration]:
    return [
        TensorConfiguration(
            name=tensor.name, data_type=f"TYPE_{tensor.datatype.replace('BYTES', 'STRING')}", dims=tensor.shape
        )
        for tensor in tensors
    ]


async def _load_model(context: CurrentContext, response: Response, model: ModelReference) -> LoadedModel:
    loaded_model = await context.load_model(parse_reference(model))
    response.raw_headers += build_version_header(loaded_model.version)
    return loaded_model


async def _load_version(context: CurrentContext, response: Response, model: ModelName, version: Version) -> LoadedModel:
    return await _load_model(context, response, f"{parse_name(model)}@{version}")


def _add_model_routes(
    suffix: str, operation_id: str, summary: str, schema: type[Record], build_body: Callable[[LoadedModel], Record]
) -> None:
    """Add a GET route for a model reference and one for a version. `summary` has `{}` for "model" or "version"."""
    for path, id_suffix, noun, dependency in (
        ("/models/{model}", "", "model", Depends(_load_model)),
        ("/models/{model}/versions/{version}", "ByVersion", "version", Depends(_load_version)),
    ):

        @router.get(
            path + suffix,
            operation_id=operation_id + id_suffix,
            summary=summary.format(noun),
            response_model=schema,
            responses={200: {"headers": VERSION_HEADER}},
            openapi_extra=CLIENT_ROLE,
        )
        async def describe_model(loaded_model: LoadedModel = dependency) -> Record:
            return build_body(loaded_model)


_add_model_routes("", "modelMetadata", "Describe a {}'s tensors", ModelMetadata, _build_metadata)
_add_model_routes("/ready", "modelReady", "Load a {}", ModelReady, lambda model: ModelReady(name=model.name))
_add_model_routes("/config", "modelConfig", "Get a {}'s Triton configuration", ModelConfiguration, _build_configuration)


@router.post(
    "/models/{model}/infer", operation_id="infer", summary="Score tensors with a model", **_INFER_ROUTE_ARGUMENTS
)
async def run_inference(model: ModelReference, context: CurrentContext) -> Response:
    """A row is an anomaly where `anomaly_score` is above 1. No `Content-Type` is needed."""
    return await handle_inference_request(context, model)


@router.post(
    "/models/{model}/versions/{version}/infer",
    operation_id="inferByVersion",
    summary="Score tensors with a version",
    **_INFER_ROUTE_ARGUMENTS,
)
async def run_version_inference(model: ModelName, version: Version, context: CurrentContext) -> Response:
    return await handle_inference_request(context, model, version)
