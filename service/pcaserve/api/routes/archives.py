"""Routes that export, download and import versions as files."""

from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from pydantic import Field

from pcaserve.api.context import CurrentContext, RequestContext
from pcaserve.api.idempotency import IDEMPOTENCY_KEY_PARAMETER, get_idempotency_key
from pcaserve.api.openapi_extras import BINARY_CONTENT, VERSION_HEADER, ModelName, ModelReference
from pcaserve.api.responses import BufferResponse, build_scoring_headers
from pcaserve.api.routes.fitting import build_created_response
from pcaserve.api.security import CLIENT_ROLE, TRAINER_ROLE, require_role
from pcaserve.errors import Damaged, Invalid, NotFound, Remedy
from pcaserve.export.sql import Dialect, export_sql
from pcaserve.memory_budget import reserve_memory
from pcaserve.model import FitResult
from pcaserve.model.options import ColumnName
from pcaserve.model.serialization.archive import Archive, read_archive, write_archive
from pcaserve.model.serialization.parameter_file import read_parameter_file
from pcaserve.model.training.parameter_import import import_parameters
from pcaserve.registry import LoadedModel, parse_name, parse_reference
from pcaserve.registry.commands import StoreOptions
from pcaserve.registry.schemas import VersionDocument
from pcaserve.schemas import Options
lazy from pcaserve.export.onnx import export_onnx

router = APIRouter(prefix="/v1/models/{model}", tags=["Registry"])

_BINARY_TYPE, _SQL_TYPE = "application/octet-stream", "application/sql"


def _describe_file_response(description: str, content: dict[str, Any]) -> dict[str, Any]:
    return {
        "response_class": Response,
        "responses": {200: {"description": description, "content": content, "headers": VERSION_HEADER}},
    }


def _describe_import(body_description: str, role: dict[str, Any] | None = None) -> dict[str, Any]:
    body = {"description": body_description, "required": True, "content": {_BINARY_TYPE: BINARY_CONTENT}}
    return {
        "status_code": 201,
        "response_model": VersionDocument,
        "responses": {201: {"description": "The new version.", "headers": VERSION_HEADER}},
        "openapi_extra": {"parameters": [IDEMPOTENCY_KEY_PARAMETER], "requestBody": body} | (role or {}),
    }


class ExportOptions(Options):
    format: Annotated[Literal["npz", "onnx", "sql"], Field(examples=["onnx"])] = "npz"
    """`npz` is the whole version, for `import`. `onnx` and `sql` score without a server."""
    dialect: Dialect | None = None
    """For `sql`: the database. By default `postgresql`."""
    table: Annotated[str, Field(pattern=r"^[^.\x00]+(\.[^.\x00]+){0,2}$", max_length=1_024)] | None = None
    """For `sql`: the table or view to select from, such as `sales.orders`. By default the model's name."""
    passthrough: Annotated[list[ColumnName], Field(max_length=1_000)] | None = None
    """For `sql`: columns to select unchanged, such as the row's key."""


class ImportOptions(Options):
    promote: bool = False
    """Move the alias `default` to the new version."""
    force: bool = False
    """With `promote`: also if the new version needs features that the current `default` does not."""


class ImportParametersOptions(ImportOptions):
    whiten: bool = False
    """Divide each score by the square root of its `explained_variance`."""
    alpha: float = 0.01
    """The false-alarm rate for which the limits are calibrated."""
    description: str | None = None
    """Free text, stored with the version."""
    tags: list[str] | None = None
    """Tags, stored with the version."""


@router.get(
    "/export",
    operation_id="exportVersion",
    summary="Export a version as an archive, an ONNX model or a SQL query",
    openapi_extra=CLIENT_ROLE,
    **_describe_file_response("The file.", {_BINARY_TYPE: BINARY_CONTENT, _SQL_TYPE: {"schema": {"type": "string"}}}),
)
def export_version(
    model: ModelReference, options: Annotated[ExportOptions, Query()], context: CurrentContext
) -> Response:
    """Export a version. An `npz` archive, or a kernel model in any format, has training rows and needs an admin key."""
    if options.format == "npz":
        require_role(context, "admin", "Exporting an npz archive, which contains training rows,")
    for option in ("dialect", "table", "passthrough"):
        if getattr(options, option) is not None and options.format != "sql":
            message = f"{option} applies only to SQL."
            raise Invalid("invalid_option", message, remedies=[Remedy("format", "sql")], option=option)
    loaded_model = _load_authorized_model(context, model)
    if options.format == "sql":
        dialect, table = options.dialect or "postgresql", options.table or loaded_model.name
        header = f"-- pcaserve {loaded_model.name}@{loaded_model.version}, version_id {loaded_model.version_id}\n"
        query = header + export_sql(loaded_model.model, dialect, table, options.passthrough or ())
        return _build_file_response(loaded_model, query.encode(), ".sql", f"{_SQL_TYPE}; charset=utf-8")
    if options.format == "onnx":
        properties = {key: str(value) for key, value in loaded_model.scoring_identity.items()}
        return _build_file_response(loaded_model, export_onnx(loaded_model.model, properties), ".onnx")
    training_state = context.service.registry_reader.load_training_state(loaded_model.name, loaded_model.version)
    archive = Archive(loaded_model.name, loaded_model.version, loaded_model.model, training_state)
    return _build_file_response(loaded_model, write_archive(archive), ".npz")


@router.get(
    "/download",
    operation_id="downloadVersion",
    summary="Download a version's scoring parameters",
    openapi_extra=CLIENT_ROLE,
    **_describe_file_response("A `.npz` file.", {_BINARY_TYPE: BINARY_CONTENT}),
)
def download_version(model: ModelReference, context: CurrentContext) -> Response:
    """Download a version for in-process scoring. A kernel model contains training rows, so it requires an admin key."""
    loaded_model = _load_authorized_model(context, model)
    archive = Archive(loaded_model.name, loaded_model.version, loaded_model.model, version_id=loaded_model.version_id)
    return _build_file_response(loaded_model, write_archive(archive), "-scoring.npz")


@router.post(
    "/import",
    operation_id="importVersion",
    summary="Store an exported file as a new version",
    **_describe_import("A file from `export`, unchanged."),
)
async def import_version(
    model: ModelName, options: Annotated[ImportOptions, Query()], context: CurrentContext
) -> Response:
    """Import an archive as the next version, which scores exactly as the original. Aliases are not imported."""
    return await _store_import(context, parse_name(model), options, _read_exported_archive)


@router.post(
    "/import-parameters",
    operation_id="importParameters",
    summary="Store a PCA that was fitted elsewhere as a new version",
    **_describe_import(
        "An uncompressed `.npz` file with `mean` and `scale` (features), `components` (components × features), "
        "`explained_variance` (components), `rows` (rows × features) and optionally `features` (the names).",
        TRAINER_ROLE,
    ),
)
async def import_fitted_parameters(
    model: ModelName, options: Annotated[ImportParametersOptions, Query()], context: CurrentContext
) -> Response:
    """Store a version whose scores are `((x − mean) / scale) componentsᵀ`, with limits calibrated on normal `rows`."""
    name = parse_name(model)

    def calibrate_parameters(body: bytes) -> FitResult:
        parameters, table = read_parameter_file(body, context.service.settings.limits)
        default_model = None
        with suppress(Damaged, NotFound):
            default_model = context.service.cache.get_model(parse_reference(name)).model
        fit_options = options.model_dump(exclude=set(ImportOptions.model_fields))
        return import_parameters(parameters, table, fit_options, default_model)

    return await _store_import(context, name, options, calibrate_parameters)


def _load_authorized_model(context: RequestContext, model: str) -> LoadedModel:
    loaded_model = context.service.cache.get_model(parse_reference(model))
    if loaded_model.model.projection.contains_training_rows:
        require_role(context, "admin", "Reading a model that contains training rows")
    return loaded_model


def _build_file_response(
    loaded_model: LoadedModel, content: bytes | memoryview, filename_suffix: str, media_type: str = _BINARY_TYPE
) -> BufferResponse:
    disposition = f'attachment; filename="{loaded_model.name}-{loaded_model.version}{filename_suffix}"'.encode()
    headers = [*build_scoring_headers(loaded_model), (b"content-disposition", disposition)]
    return BufferResponse([content], media_type, headers)


def _read_exported_archive(body: bytes) -> FitResult:
    reserve_memory(3 * len(body))  # the arrays, and the blobs that are serialized from them
    archive = read_archive(body)
    if archive.training_state is None:
        message = "The file is from download, and contains only the scoring parameters."
        raise Invalid("bad_archive", message, hint="Import a file from export.")
    return FitResult(archive.model, archive.training_state)


async def _store_import(
    context: RequestContext, name: str, options: ImportOptions, parse_body: Callable[[bytes], FitResult]
) -> BufferResponse:
    def store_version(body: bytes) -> VersionDocument:
        idempotency_key = get_idempotency_key(context, name, options, body)
        store_options = StoreOptions(options.promote, idempotency_key, actor=context.caller.name, force=options.force)
        return context.service.registry.add_version(name, parse_body(body), "import", store_options)

    document = await context.resources.fitting.run_function(store_version, await context.read_body())
    return build_created_response(document)
