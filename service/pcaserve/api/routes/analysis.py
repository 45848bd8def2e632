"""Routes for component analysis, version comparison, plots and the report."""

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Response
from pydantic import ConfigDict

from pcaserve.api.concurrency import ThreadPool
from pcaserve.api.context import CurrentContext, RequestContext
from pcaserve.api.openapi_extras import BINARY_CONTENT, VERSION_HEADER, ModelReference
from pcaserve.api.responses import BufferResponse, build_version_header
from pcaserve.api.security import CLIENT_ROLE, require_role
from pcaserve.registry import LoadedModel, parse_reference
from pcaserve.reports import schemas
from pcaserve.reports.analysis import AnalysisOptions, PlaneOptions, analyze_model, compute_feature_weights
from pcaserve.reports.comparison import compare_models
from pcaserve.reports.csp import REPORT_POLICY
from pcaserve.reports.plot_data import IMAGE_MEDIA_TYPES, ROW_PLOTS, ImageFormat, Plot
from pcaserve.reports.renderer import Renderer
from pcaserve.schemas import Options
from pcaserve.tables import JSON, write_json

router = APIRouter(prefix="/v1/models/{model}", tags=["Understand"])

# One thread collects the next plot's data while the other waits for the render process.
RENDER_THREADS = ThreadPool("rendering", thread_count=2, max_queued=62)
_ANALYSIS_THREADS = ThreadPool("analysis", thread_count=2, max_queued=62)

_TEXT = {"schema": {"type": "string"}}
_JSON_ROUTE_OPTIONS: dict[str, Any] = {"responses": {200: {"headers": VERSION_HEADER}}, "openapi_extra": CLIENT_ROLE}


class ComponentWeights(Options):
    """A linear model on the scores, such as a regression or one class of a logistic one."""

    model_config = ConfigDict(strict=True, json_schema_extra={"examples": [{"weights": [0.5], "intercept": 1}]})

    weights: list[float]
    """One weight per component."""
    intercept: float = 0.0


@router.get(
    "/analysis",
    operation_id="getAnalysis",
    summary="Get the loadings, contributions and collinearity of the components",
    response_model=schemas.Analysis,
    **_JSON_ROUTE_OPTIONS,
)
async def get_analysis(
    model: ModelReference, context: CurrentContext, options: Annotated[AnalysisOptions, Query()]
) -> Response:
    """Returns 422 for a kernel model, which has no loadings."""
    loaded_model = await context.load_model(parse_reference(model))
    return await _compute_response(loaded_model, lambda: analyze_model(loaded_model.model, options))


@router.get(
    "/compare/{other}",
    operation_id="compare",
    summary="Compare two versions, and map this one's scores to the other's",
    response_model=schemas.Comparison,
    **_JSON_ROUTE_OPTIONS,
)
async def get_comparison(model: ModelReference, other: ModelReference, context: CurrentContext) -> Response:
    """Returns the affine map from the scores of `model` to those of `other`, for consumers of the older scores."""
    loaded_model = await context.load_model(parse_reference(model))
    other_model = await context.load_model(parse_reference(other))
    return await _compute_response(
        loaded_model, lambda: {"other": other_model.identity} | compare_models(loaded_model.model, other_model.model)
    )


@router.post(
    "/feature-weights",
    operation_id="featureWeights",
    summary="Convert weights on the scores into weights on the raw features",
    response_model=schemas.FeatureWeights,
    **_JSON_ROUTE_OPTIONS,
)
async def convert_weights(model: ModelReference, body: ComponentWeights, context: CurrentContext) -> Response:
    loaded_model = await context.load_model(parse_reference(model))
    return await _compute_response(
        loaded_model, lambda: compute_feature_weights(loaded_model.model, body.weights, body.intercept)
    )


@router.get(
    "/plots/{plot}.{format}",
    operation_id="getPlot",
    summary="Render a plot",
    response_class=Response,
    responses={
        200: {
            "description": "The image, or its Vega-Lite specification with the data inside.",
            "content": {"image/svg+xml": _TEXT, "image/png": BINARY_CONTENT, JSON: {"schema": {"type": "object"}}},
            "headers": VERSION_HEADER,
        }
    },
    openapi_extra=CLIENT_ROLE,
)
async def get_plot(
    model: ModelReference,
    plot: Annotated[Plot, Path(examples=["scree"])],
    format: Annotated[ImageFormat, Path(examples=["svg"])],
    context: CurrentContext,
    options: Annotated[PlaneOptions, Query()],
) -> Response:
    """Requires an admin key for `scores`, `biplot` and `distances`, which show training rows."""
    if plot in ROW_PLOTS:
        require_role(context, "admin", "A plot of training rows")
    loaded_model = await context.load_model(parse_reference(model))
    image = await RENDER_THREADS.run_function(
        _create_renderer(context).render_plot, loaded_model, plot, format, options
    )
    return build_rendered_response(loaded_model, image, IMAGE_MEDIA_TYPES[format])


@router.get(
    "/report",
    operation_id="getReport",
    summary="Get the findings, plots and tables as one HTML file",
    response_class=Response,
    responses={
        200: {"description": "A self-contained HTML file.", "content": {"text/html": _TEXT}, "headers": VERSION_HEADER}
    },
)
async def get_report(
    model: ModelReference, context: CurrentContext, options: Annotated[PlaneOptions, Query()]
) -> Response:
    loaded_model = await context.load_model(parse_reference(model))
    html = await RENDER_THREADS.run_function(_create_renderer(context).render_report, loaded_model, options)
    return build_rendered_response(loaded_model, html, "text/html; charset=utf-8")


async def _compute_response(loaded_model: LoadedModel, compute_fields: Callable[[], dict[str, Any]]) -> BufferResponse:
    chunks = await _ANALYSIS_THREADS.run_function(lambda: write_json(loaded_model.identity | compute_fields()))
    return BufferResponse(chunks, JSON, build_version_header(loaded_model.version))


def _create_renderer(context: RequestContext) -> Renderer:
    return Renderer(context.service.registry_reader, context.service.render_pool)


def build_rendered_response(loaded_model: LoadedModel, content: bytes, media_type: str) -> BufferResponse:
    policy = (b"content-security-policy", REPORT_POLICY.encode())
    return BufferResponse([content], media_type, [*build_version_header(loaded_model.version), policy])
