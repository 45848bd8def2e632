"""`fit` and `partial-fit`."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Response

from pcaserve.api.context import CurrentContext, RequestContext
from pcaserve.api.dispatch import run_small_request
from pcaserve.api.idempotency import IDEMPOTENCY_KEY_PARAMETER, get_idempotency_key
from pcaserve.api.job_submission import JOB_ACCEPTED_RESPONSE, start_fitting_job
from pcaserve.api.openapi_extras import EXAMPLE_ROWS, VERSION_HEADER, ModelName, describe_table_request
from pcaserve.api.request_parsing import merge_body_options, open_body, parse_query
from pcaserve.api.responses import BufferResponse, build_version_header
from pcaserve.api.security import TRAINER_ROLE, require_role
from pcaserve.operations.fitting import fit_and_store_version, get_expected_fit_columns
from pcaserve.operations.options import FitRequest, PartialFitRequest, TrainingRequest
from pcaserve.operations.time_series import read_prometheus_fit
from pcaserve.registry import parse_name
from pcaserve.registry.commands import StoreOptions
from pcaserve.registry.schemas import VersionDocument
from pcaserve.tables import JSON

router = APIRouter(prefix="/v1/models/{model}", tags=["Fit"])

_EXAMPLE_BATCH = [[pressure, flow + 0.5, power] for pressure, flow, power in EXAMPLE_ROWS]
_ADMIN_OPTIONS = ("source", "prometheus", "allow_small_batch")
_CREATED_ROUTE_ARGUMENTS: dict[str, Any] = {
    "status_code": 201,
    "response_model": VersionDocument,
    "responses": {201: {"description": "The new version.", "headers": VERSION_HEADER}} | JOB_ACCEPTED_RESPONSE,
}


@router.post(
    "/fit",
    operation_id="fit",
    summary="Fit a new version",
    openapi_extra=describe_table_request(FitRequest, EXAMPLE_ROWS, IDEMPOTENCY_KEY_PARAMETER) | TRAINER_ROLE,
    **_CREATED_ROUTE_ARGUMENTS,
)
async def fit_model(model: ModelName, context: CurrentContext) -> Response:
    """The first fit of a model sets its alias `default`. Later fits move it only with `promote=true`."""
    return await _handle_fit(context, parse_name(model), FitRequest)


@router.post(
    "/partial-fit",
    operation_id="partialFit",
    summary="Extend the newest version with more rows",
    openapi_extra=describe_table_request(PartialFitRequest, _EXAMPLE_BATCH, IDEMPOTENCY_KEY_PARAMETER) | TRAINER_ROLE,
    **_CREATED_ROUTE_ARGUMENTS,
)
async def partial_fit_model(model: ModelName, context: CurrentContext) -> Response:
    """The new version equals a single fit on all the rows, with its parent's options and component count."""
    return await _handle_fit(context, parse_name(model), PartialFitRequest)


def build_created_response(document: VersionDocument) -> BufferResponse:
    location = f"/v1/models/{document.model}@{document.version}".encode()
    headers = [*build_version_header(document.version), (b"location", location)]
    return BufferResponse([document.model_dump_json().encode()], JSON, headers, 201)


async def _handle_fit(context: RequestContext, name: str, request_class: type[TrainingRequest]) -> Response:
    request = parse_query(request_class, context.scope["query_string"])
    body = await context.read_body()
    result: VersionDocument | TrainingRequest | None = request
    if body or not request.source:
        run_fit = partial(_fit_body, context, name, request, body)
        pools = context.resources
        result = await run_small_request(context, pools.small_fitting, partial(run_fit, is_small_pool=True))
        result = result or await pools.fitting.run_function(run_fit)
    if isinstance(result, VersionDocument):
        return build_created_response(result)
    assert result is not None
    _authorize_options(context, result)
    return await start_fitting_job(context, name, result, get_idempotency_key(context, name, result, b""))


def _fit_body(
    context: RequestContext, name: str, query: TrainingRequest, body: bytes, is_small_pool: bool = False
) -> VersionDocument | TrainingRequest | None:
    """Fit and store a version. If the body names a `source`, return the merged request instead, for a job.

    With `is_small_pool`, return None for a Prometheus query, whose size is unrelated to that of the body.
    """
    document = open_body(context, body)
    request = merge_body_options(query, document.options, document.has_rows)
    if request.source:
        return request
    _authorize_options(context, request)
    service, idempotency_key = context.service, get_idempotency_key(context, name, query, body)
    if idempotency_key and (stored_response := service.registry.load_idempotent_response(idempotency_key)):
        return stored_response
    if isinstance(request, FitRequest) and request.prometheus:
        if is_small_pool:
            return None
        table, request = read_prometheus_fit(service, request)
    else:
        table = document.read(request, get_expected_fit_columns(service, name, request))
    store_options = StoreOptions(request.promote, idempotency_key, actor=context.caller.name, force=request.force)
    return fit_and_store_version(service, name, table, request, store_options)


def _authorize_options(context: RequestContext, request: TrainingRequest) -> None:
    for option in _ADMIN_OPTIONS:
        if getattr(request, option, None):
            require_role(context, "admin", f"The option {option}")
