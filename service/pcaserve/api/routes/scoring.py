"""The routes `transform`, `reconstruct` and `anomaly-score`.

The middleware calls `handle_scoring` through `FAST_PATH_ROUTES`. The FastAPI routes document the same handler.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from fastapi import APIRouter, Response
from pydantic import BaseModel

from pcaserve.api.context import CurrentContext, RequestContext
from pcaserve.api.dispatch import (
    ALWAYS_INLINE_BYTES,
    REJECTION_ERRORS,
    can_parse_inline,
    dispatch_task,
    estimate_cost,
    is_small_linear_model,
)
from pcaserve.api.idempotency import IDEMPOTENCY_KEY_PARAMETER
from pcaserve.api.job_submission import JOB_ACCEPTED_RESPONSE, start_scoring_job
from pcaserve.api.middleware import FastPathRoute
from pcaserve.api.openapi_extras import EXAMPLE_ROWS, ModelReference, describe_table_request, describe_table_response
from pcaserve.api.request_parsing import merge_body_options, open_body, parse_query
from pcaserve.api.responses import BufferResponse, build_scoring_headers
from pcaserve.api.schemas import AnomalyScores, Reconstruction, Scores
from pcaserve.api.security import CLIENT_ROLE
from pcaserve.errors import Invalid
from pcaserve.operations.options import ScoreRequest
from pcaserve.operations.scoring import (
    ANOMALY_SCORE,
    RECONSTRUCT,
    TRANSFORM,
    ScoringOperation,
    get_expected_columns,
    has_score_input,
    score_table,
    validate_score_origin,
)
from pcaserve.registry import LoadedModel, Reference, parse_reference
from pcaserve.tables import (
    ARROW,
    ARROW_FILE,
    CSV,
    JSON,
    NPY,
    TSV,
    Table,
    negotiate_response_type,
    write_json,
    write_table,
)

router = APIRouter(tags=["Score"])

# These formats need no slow import, and the size of a body bounds the size of its table.
_INLINE_TYPES = (JSON, NPY)
_INLINE_CONTENT_TYPES = tuple(media_type.encode() for media_type in _INLINE_TYPES)
# With other formats, only a few rows run inline, and only after a thread has imported the libraries for them.
_FEW_ROWS_BYTES = frozendict({JSON: 2**13, NPY: 2**13, CSV: 2**13, TSV: 2**13, ARROW: 2**14, ARROW_FILE: 2**14})
_FEW_ROWS_MEMORY_BYTES = 2**20
_imported_format_pairs: set[tuple[str, str]] = set()  # the request type and the response type
_TRANSFORM_RESPONSE_FIELDS = ("model", "version", "imputed")


async def handle_scoring(operation: ScoringOperation, context: RequestContext, model: str) -> BufferResponse:
    reference = parse_reference(model)
    request = parse_query(operation.request_class, context.scope["query_string"])
    response_type = negotiate_response_type(context.headers.get(b"accept", b"").decode("latin-1"))
    loaded_model = context.service.cache.get_cached_model(reference) or await context.load_model(reference)
    task = _TableScoringTask(context, reference, loaded_model, operation, request, response_type, request.monitor)
    try:
        task.body = await context.read_body()
        if not task.body and request.source:
            return await start_scoring_job(context, reference, loaded_model, operation, request)
        response = await dispatch_task(context, task, task.get_max_inline_memory())
        if task.format_pair and response:
            _imported_format_pairs.add(task.format_pair)
        return response or await start_scoring_job(context, reference, loaded_model, operation, task.request)
    except REJECTION_ERRORS as error:
        if task.is_monitored and not task.request.source:
            context.service.monitor.record_rejection(loaded_model, error.code, reference.selector)
        raise


@dataclass(slots=True)
class _TableScoringTask:
    context: RequestContext
    reference: Reference
    loaded_model: LoadedModel
    operation: ScoringOperation
    request: ScoreRequest
    response_type: str
    is_monitored: bool
    body: bytes = b""
    can_respond_inline: bool = False
    format_pair: tuple[str, str] | None = None  # set for a few rows if either format is not in `_INLINE_TYPES`
    table: Table = field(init=False)

    def get_max_inline_memory(self) -> float:
        """Return the bytes that parsing may reserve on the event loop, or 0 if it must run in a thread."""
        context, model = self.context, self.loaded_model.model
        content_type = context.headers.get(b"content-type", b"")
        has_inline_type = content_type.startswith(_INLINE_CONTENT_TYPES)
        self.can_respond_inline = self.response_type in _INLINE_TYPES
        if not (has_inline_type and self.can_respond_inline) and self.response_type in _FEW_ROWS_BYTES:
            request_type = content_type.partition(b";")[0].decode("latin-1")
            if len(self.body) <= _FEW_ROWS_BYTES.get(request_type, -1) and b"content-encoding" not in context.headers:
                self.format_pair = request_type, self.response_type
                if self.format_pair in _imported_format_pairs:
                    self.can_respond_inline = True
                    return _FEW_ROWS_MEMORY_BYTES
        if not has_inline_type or b"content-encoding" in context.headers:
            return 0
        if context.received_bytes <= ALWAYS_INLINE_BYTES:
            return math.inf
        column_count = len(model.score_columns if self.operation is RECONSTRUCT else model.features)
        is_linear_transform = self.operation is TRANSFORM and is_small_linear_model(model)
        return math.inf if can_parse_inline(context, column_count, is_linear_transform) else 0

    def parse_body(self) -> float:
        document = open_body(self.context, self.body)
        options = document.options
        # Read before validation, which can reject the request because of another option.
        if options.get("monitor") is False:
            self.is_monitored = False
        if self.operation is RECONSTRUCT and (has_score_input(self.request) or options.get("input") == "scores"):
            options = self._check_score_origin(options, document.has_rows)
        if options or self.request.source:
            self.request = merge_body_options(self.request, options, document.has_rows)
        request = self.request
        self.is_monitored = request.monitor
        if request.source:
            return 0
        if request.destination:
            raise Invalid("invalid_option", "destination requires source.", option="destination")
        self.table = document.read(request, get_expected_columns(self.loaded_model.model, request))
        cost = estimate_cost(self.loaded_model, self.operation, request, len(self.table.values))
        # `passthrough` may have to import Polars.
        return cost if self.can_respond_inline and not request.passthrough else cost + 1

    def build_response(self) -> BufferResponse | None:
        """Return the response, or None if the request has a `source` and so is a job."""
        loaded_model, request = self.loaded_model, self.request
        if request.source:
            return None
        if self.response_type == NPY and self.operation is ANOMALY_SCORE:  # .npy cannot hold feature names
            request = request.model_copy(update={"explain": 0})
        result = score_table(
            self.context.service, loaded_model, self.operation, self.table, request, self.reference.selector
        )
        if self.response_type == JSON:
            chunks = write_json(loaded_model.scoring_identity | result.to_json_fields())
        else:
            chunks = write_table(result.to_output(), self.response_type, request.dtype)
        return BufferResponse(chunks, self.response_type, build_scoring_headers(loaded_model))

    def _check_score_origin(self, options: Mapping[str, Any], has_rows: bool) -> Mapping[str, Any]:
        """Validate the version in a `transform` response, and return `options` without that response's fields."""
        if not has_rows:
            return options
        validate_score_origin(self.reference, self.loaded_model, options.get("model"), options.get("version"))
        # The response's `passthrough` and `input` are JSON objects, unlike the options of the same names.
        return {
            name: value
            for name, value in options.items()
            if name not in _TRANSFORM_RESPONSE_FIELDS and not isinstance(value, dict)
        }


def _add_route(
    operation: ScoringOperation, operation_id: str, response_model: type[BaseModel], summary: str, description: str
) -> FastPathRoute:
    async def handle_request(model: ModelReference, context: CurrentContext) -> Response:
        return await handle_scoring(operation, context, model)

    router.post(
        f"/v1/models/{{model}}/{operation.name}",
        operation_id=operation_id,
        summary=summary,
        description=description,
        responses=describe_table_response(response_model) | JOB_ACCEPTED_RESPONSE,
        openapi_extra=describe_table_request(
            operation.request_class, [EXAMPLE_ROWS[4], [2.4, 20, 8.3]], IDEMPOTENCY_KEY_PARAMETER
        )
        | CLIENT_ROLE,
    )(handle_request)
    return FastPathRoute(operation_id, f"/v1/models/([^/]+)/{operation.name}", partial(handle_scoring, operation))


FAST_PATH_ROUTES = [
    _add_route(
        TRANSFORM,
        "transform",
        Scores,
        "Project rows onto the components",
        "Named columns are matched by name, in any order. Unnamed columns are matched by position.",
    ),
    _add_route(
        RECONSTRUCT,
        "reconstruct",
        Reconstruction,
        "Reconstruct rows from the components",
        "With `input=scores` the body is an unchanged `transform` response, or scores for a version named by number.",
    ),
    _add_route(
        ANOMALY_SCORE,
        "anomalyScore",
        AnomalyScores,
        "Score rows for anomalies, and explain the flagged ones",
        "As a table, the response has the per-row arrays as columns, then `top_feature`.",
    ),
]
