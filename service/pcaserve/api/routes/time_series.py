"""Routes for observations, series, backtests, refits and the Prometheus source."""

from typing import Annotated

from fastapi import APIRouter, Body, Query, Response

from pcaserve.api.concurrency import ThreadPool
from pcaserve.api.context import CurrentContext, CurrentService, RequestContext
from pcaserve.api.idempotency import IDEMPOTENCY_KEY_PARAMETER, get_idempotency_key
from pcaserve.api.job_submission import JOB_ACCEPTED_RESPONSE, start_backtest_job
from pcaserve.api.openapi_extras import (
    EXAMPLE_ROWS,
    VERSION_HEADER,
    ModelName,
    ModelReference,
    describe_table_request,
    describe_table_response,
)
from pcaserve.api.request_parsing import merge_body_options, open_body, parse_query
from pcaserve.api.responses import BufferResponse, build_scoring_headers, build_version_header
from pcaserve.api.schemas import Explanation, ScoringResponse
from pcaserve.api.security import CLIENT_ROLE, OPERATOR_ROLE, TRAINER_ROLE, require_role
from pcaserve.database.pagination import Page
from pcaserve.errors import Invalid
from pcaserve.operations import time_series as operations
from pcaserve.operations.time_series import BacktestRequest, ObservationRequest, RefitRequest, get_series_columns
from pcaserve.registry import LoadedModel, parse_name, parse_reference
from pcaserve.registry.commands import StoreOptions
from pcaserve.registry.schemas import VersionDocument
from pcaserve.reports.plot_data import IMAGE_MEDIA_TYPES
from pcaserve.reports.render_worker import render_timeline
from pcaserve.tables import JSON, negotiate_response_type, write_json, write_table
from pcaserve.timeseries import queries, schemas
from pcaserve.timeseries.timeline import build_timeline

router = APIRouter(prefix="/v1/models/{model}", tags=["Time series"])

# Observations wait for the database, so they must not occupy the threads of stateless scoring.
_OBSERVATION_THREADS = ThreadPool("storing observations", thread_count=4, max_queued=1_020)


class ObservationScores(ScoringResponse):
    """The scores of observations, with one entry per row sent, in order. A duplicate repeats its stored result."""

    score: list[float | None]
    """Null for a late row, and for a row without values."""
    is_anomaly: list[bool]
    """Whether `score` is above 1."""
    alerting: list[bool]
    """Whether a `series_anomaly` alert is open for the row's series."""
    explanations: list[Explanation]
    alert_threshold: float
    duplicate_count: int
    """The rows whose series and timestamp had already been accepted."""
    late_count: int
    """The other rows that are older than the newest of their series."""


class Backtest(schemas.BacktestSummary):
    """The result of a backtest. Each array has one entry per row of the table, in order."""

    score: list[float | None]
    is_anomaly: list[bool]
    alerting: list[bool]
    timestamps: list[float] | None
    """In epoch seconds. Null for a model without `time_column`."""
    series: list[str] | None
    labels: list[int] | None


@router.post(
    "/observations",
    operation_id="observe",
    summary="Score and store new rows of a time series, and evaluate the alert rules",
    responses=describe_table_response(ObservationScores),
    openapi_extra=describe_table_request(ObservationRequest, EXAMPLE_ROWS[:2]) | OPERATOR_ROLE,
)
async def create_observations(model: ModelReference, context: CurrentContext) -> Response:
    """Score each row against the earlier rows of its series. A retry changes nothing."""
    query = parse_query(ObservationRequest, context.scope["query_string"])
    response_type = negotiate_response_type(context.get_header(b"accept"))
    loaded_model = await context.load_model(parse_reference(model))
    return await _OBSERVATION_THREADS.run_function(
        _store_observations, context, loaded_model, query, await context.read_body(), response_type
    )


@router.get(
    "/observations",
    operation_id="listObservations",
    summary="List stored observations, by series and time",
    openapi_extra=OPERATOR_ROLE,
)
def list_observations(
    model: ModelReference, service: CurrentService, query: Annotated[schemas.ObservationFilter, Query()]
) -> Page[schemas.Observation]:
    return queries.list_observations(service.database, service.cache.get_model(parse_reference(model)).name, query)


@router.get("/series", operation_id="listSeries", summary="List the series and their states", openapi_extra=CLIENT_ROLE)
def list_series(
    model: ModelReference, service: CurrentService, query: Annotated[schemas.SeriesFilter, Query()]
) -> Page[schemas.Series]:
    return queries.list_series(service.database, service.cache.get_model(parse_reference(model)).name, query)


@router.post(
    "/series/reset",
    operation_id="resetSeries",
    summary="Accept the current level of one series, or of all, as normal",
    openapi_extra=OPERATOR_ROLE,
)
def reset_series(
    model: ModelReference,
    service: CurrentService,
    selection: Annotated[schemas.SeriesSelection | None, Body(examples=[{"series": "web-1"}])] = None,
) -> schemas.SeriesReset:
    """Resolve the alerts on the values of the selected series. Their scale, and so their sensitivity, is unchanged."""
    loaded_model, name = service.cache.get_model(parse_reference(model)), selection.series if selection else None
    return schemas.SeriesReset(reset_count=service.time_series.reset_series(loaded_model, name))


@router.delete(
    "/series",
    operation_id="deleteSeries",
    summary="Delete a series with its stored observations, and resolve its alerts",
    status_code=204,
    openapi_extra=OPERATOR_ROLE,
)
def delete_series(model: ModelName, service: CurrentService, query: Annotated[schemas.SeriesDeletion, Query()]) -> None:
    service.time_series.delete_series(parse_name(model), query.series)


@router.post(
    "/backtest",
    operation_id="backtest",
    summary="Replay a table through the alert rules, without storing or notifying",
    responses=describe_table_response(Backtest) | JOB_ACCEPTED_RESPONSE,
    openapi_extra=describe_table_request(BacktestRequest, EXAMPLE_ROWS, IDEMPOTENCY_KEY_PARAMETER) | OPERATOR_ROLE,
)
async def create_backtest(model: ModelReference, context: CurrentContext) -> Response:
    """Replay each series from the end of its training rows, or the share rules if the model has no `time_column`."""
    query, reference = parse_query(BacktestRequest, context.scope["query_string"]), parse_reference(model)
    response_type = negotiate_response_type(context.get_header(b"accept"))
    loaded_model, body = await context.load_model(reference), await context.read_body()
    result: Response | BacktestRequest = query
    if body or not query.source:
        result = await context.resources.fitting.run_function(
            _replay_table, context, loaded_model, query, body, response_type
        )
    if isinstance(result, Response):
        return result
    return await start_backtest_job(context, reference, loaded_model, result)


@router.post(
    "/refit",
    operation_id="refit",
    summary="Fit a new version on the stored observations that had no alert",
    openapi_extra={"parameters": [IDEMPOTENCY_KEY_PARAMETER]} | TRAINER_ROLE,
    status_code=201,
    responses={201: {"description": "The new version.", "headers": VERSION_HEADER}},
)
async def create_refit(
    model: ModelReference, context: CurrentContext, request: Annotated[RefitRequest, Query()], response: Response
) -> VersionDocument:
    """Fit a version with the features and options of the version that `model` names."""
    loaded_model = await context.load_model(parse_reference(model))
    idempotency_key = get_idempotency_key(context, model, request, b"")
    store_options = StoreOptions(request.promote, idempotency_key, actor=context.caller.name, force=request.force)
    document = await context.resources.fitting.run_function(
        operations.refit_model, context.service, loaded_model, request, store_options
    )
    response.headers["Location"] = f"/v1/models/{document.model}@{document.version}"
    response.raw_headers += build_version_header(document.version)
    return document


@router.get("/source", operation_id="getSource", summary="Get the Prometheus source", openapi_extra=OPERATOR_ROLE)
def get_source(model: ModelName, service: CurrentService) -> schemas.Source:
    return service.time_series.sources.get_source(parse_name(model))


@router.put("/source", operation_id="setSource", summary="Start or stop polling Prometheus into observations")
def set_source(
    model: ModelName,
    service: CurrentService,
    update: Annotated[schemas.SourceUpdate, Body(examples=[{"enabled": True}])],
) -> schemas.Source:
    """Enable or disable polling of the queries that the `default` version was fitted from."""
    service.time_series.sources.set_source_enabled(parse_name(model), update.enabled)
    return get_source(model, service)


@router.delete("/source", operation_id="deleteSource", summary="Stop polling Prometheus", status_code=204)
def delete_source(model: ModelName, service: CurrentService) -> None:
    service.time_series.sources.set_source_enabled(parse_name(model), False)


def _store_observations(
    context: RequestContext, loaded_model: LoadedModel, query: ObservationRequest, body: bytes, response_type: str
) -> Response:
    service = context.service.time_series
    service.load_model(loaded_model)  # rejects a model without time_column before the body is parsed
    document = open_body(context, body)
    request = merge_body_options(query, document.options, document.has_rows)
    if request.source:
        raise Invalid("invalid_option", "The option source does not apply to observations.", option="source")
    result = service.observe_table(loaded_model, document.read(request, get_series_columns(loaded_model.model)))
    if response_type == JSON:
        chunks = write_json(loaded_model.scoring_identity | result.to_fields(request.explain))
    else:
        chunks = write_table(result.to_output(), response_type)
    return BufferResponse(chunks, response_type, build_scoring_headers(loaded_model))


def _replay_table(
    context: RequestContext, loaded_model: LoadedModel, query: BacktestRequest, body: bytes, response_type: str
) -> Response | BacktestRequest:
    """Run a backtest. If the body names a `source`, return the merged request instead, for a job."""
    document, service = open_body(context, body), context.service
    request = merge_body_options(query, document.options, document.has_rows)
    if request.source:
        return request
    if request.destination:
        raise Invalid("invalid_option", "destination requires source.", option="destination")
    if request.prometheus:
        require_role(context, "admin", "The option prometheus")
        table = operations.read_prometheus_table(service, loaded_model, request.prometheus)
    else:
        table = document.read(request, get_series_columns(loaded_model.model, request.label_column))
    result = operations.run_backtest(service, loaded_model, table, request)
    headers = build_scoring_headers(loaded_model)
    if request.plot:
        image = service.render_pool.run_function(render_timeline, build_timeline(result, request.series), request.plot)
        return BufferResponse([image], IMAGE_MEDIA_TYPES[request.plot], headers)
    chunks = write_json(result.to_fields()) if response_type == JSON else write_table(result.to_output(), response_type)
    return BufferResponse(chunks, response_type, headers)
