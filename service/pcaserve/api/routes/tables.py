"""The preview of a table."""

from functools import partial

from fastapi import APIRouter, Response

from pcaserve.api.context import CurrentContext, RequestContext
from pcaserve.api.dispatch import run_small_request
from pcaserve.api.openapi_extras import EXAMPLE_ROWS, describe_table_request
from pcaserve.api.request_parsing import merge_body_options, open_body, parse_query
from pcaserve.api.responses import BufferResponse
from pcaserve.api.security import TRAINER_ROLE
from pcaserve.operations.options import FitRequest
from pcaserve.operations.preview import TablePreview, preview_table
from pcaserve.tables import JSON

router = APIRouter(prefix="/v1/tables", tags=["Fit"])


@router.post(
    "/preview",
    operation_id="previewTable",
    summary="Show how a fit would read a table",
    response_model=TablePreview,
    openapi_extra=describe_table_request(FitRequest, EXAMPLE_ROWS) | TRAINER_ROLE,
)
async def preview_request_table(context: CurrentContext) -> Response:
    """Read the table with the options of a fit, and store nothing. Errors in the table are returned as `problems`."""
    query = parse_query(FitRequest, context.scope["query_string"])
    run_preview = partial(_preview_body, context, query, await context.read_body())
    pools = context.resources
    response = await run_small_request(context, pools.small_fitting, run_preview)
    return response or await pools.fitting.run_function(run_preview)


def _preview_body(context: RequestContext, query: FitRequest, body: bytes) -> Response:
    document = open_body(context, body)
    result = preview_table(document, merge_body_options(query, document.options, document.has_rows))
    return BufferResponse([result.model_dump_json().encode()], JSON, [])
