"""Routes for models, versions, aliases and history."""

from typing import Annotated

import numpy as np
from fastapi import APIRouter, Body, Path, Query, Response
from pydantic import ConfigDict, Field

from pcaserve.api.context import CurrentCaller, CurrentService
from pcaserve.api.openapi_extras import VERSION_HEADER, ModelName, ModelReference
from pcaserve.api.responses import BufferResponse, build_version_header
from pcaserve.api.schemas import VersionIdentity
from pcaserve.api.security import CLIENT_ROLE, TRAINER_ROLE
from pcaserve.database.pagination import Page, PageRequest
from pcaserve.errors import Invalid
from pcaserve.preprocessing.schemas import Preprocessing
from pcaserve.registry import parse_name, parse_reference
from pcaserve.registry.references import NAME_PATTERN
from pcaserve.registry.schemas import Alias, Event, ModelSummary, VersionDocument, VersionSummary
from pcaserve.schemas import Options
from pcaserve.tables import JSON, write_json

router = APIRouter(prefix="/v1/models", tags=["Registry"])

AliasName = Annotated[str, Path(examples=["production"], json_schema_extra={"pattern": f"^{NAME_PATTERN}$"})]


class ModelFilter(PageRequest):
    prefix: Annotated[str, Field(pattern="^[a-z0-9_-]{0,63}$")] = ""
    """Only models whose name starts with this."""


class AliasTarget(Options):
    model_config = ConfigDict(strict=True, json_schema_extra={"examples": [{"version": 1}]})

    version: Annotated[int, Field(ge=1, lt=10**9)]
    expected_version: Annotated[int, Field(ge=0, lt=10**9)] | None = None
    """Move the alias only if this is its current target; 0 means that it must not exist."""
    force: bool = False
    """Move the alias even if the version needs features that its current target does not."""


class AliasOptions(Options):
    force: bool = False
    """The same as `force` in the body."""


ComponentNames = Annotated[
    dict[str, Annotated[str, Field(min_length=1, max_length=100)]],
    Body(description="A label for each component to name.", examples=[{"PC1": "body"}]),
]


class Parameters(VersionIdentity):
    """Scores are (((row − mean) / scale) · componentsᵀ) / score_scale."""

    version_id: str
    features: list[str]
    preprocessing: Preprocessing | None
    """The transformation of `features` to `encoded_features`, if any."""
    encoded_features: list[str]
    """The columns that `mean`, `scale` and `components` refer to."""
    mean: list[float]
    scale: list[float]
    components: list[list[float]] | None
    """One unit-norm row per component. Null for a kernel model, whose components are not linear."""
    whiten: bool
    score_scale: list[float] | None
    """The divisor of each score: its standard deviation with `whiten`, and otherwise 1. Null for a kernel model."""


@router.get("", operation_id="listModels", summary="List the models", openapi_extra=CLIENT_ROLE)
def list_models(
    service: CurrentService, caller: CurrentCaller, query: Annotated[ModelFilter, Query()]
) -> Page[ModelSummary]:
    return service.registry_reader.list_models(query, query.prefix, caller.models)


@router.get(
    "/{model}",
    operation_id="getVersion",
    summary="Get a version's document",
    responses={200: {"headers": VERSION_HEADER}},
    openapi_extra=CLIENT_ROLE,
)
def get_version(model: ModelReference, service: CurrentService, response: Response) -> VersionDocument:
    document = service.registry_reader.get_document(parse_reference(model))
    response.raw_headers += build_version_header(document.version)
    return document


@router.get(
    "/{model}/parameters",
    operation_id="getParameters",
    summary="Get a version's scaler and components",
    response_model=Parameters,
    responses={200: {"headers": VERSION_HEADER}},
    openapi_extra=CLIENT_ROLE,
)
def get_parameters(model: ModelReference, service: CurrentService) -> Response:
    loaded_model = service.cache.get_model(parse_reference(model))
    projection = loaded_model.model.projection
    components, score_scale = None, None
    if projection.is_linear:
        components, encoder = projection.get_linear_map()
        # The encoder is the unit-norm components divided by both scales.
        norms = np.linalg.norm(encoder * projection.spectrum.scale[:, None], axis=0)
        score_scale = 1 / norms if projection.whiten else np.ones_like(norms)
    preprocessing = loaded_model.model.metadata.preprocessing
    fields = loaded_model.scoring_identity | {
        "features": loaded_model.model.features,
        "mean": projection.spectrum.mean,
        "scale": projection.spectrum.scale,
        "components": components,
        "whiten": projection.whiten,
        "score_scale": score_scale,
        "preprocessing": preprocessing and preprocessing.model_dump(),
        "encoded_features": loaded_model.model.encoded_features,
    }
    return BufferResponse(write_json(fields), JSON, build_version_header(loaded_model.version))


@router.get(
    "/{model}/versions", operation_id="listVersions", summary="List a model's versions", openapi_extra=CLIENT_ROLE
)
def list_versions(
    model: ModelName, service: CurrentService, page_request: Annotated[PageRequest, Query()]
) -> Page[VersionSummary]:
    return service.registry_reader.list_versions(parse_name(model), page_request)


@router.get(
    "/{model}/history",
    operation_id="listHistory",
    summary="List a model's fits, alias moves and deletions",
    openapi_extra=CLIENT_ROLE,
)
def list_history(
    model: ModelName, service: CurrentService, page_request: Annotated[PageRequest, Query()]
) -> Page[Event]:
    return service.registry_reader.list_history(parse_name(model), page_request)


@router.put(
    "/{model}/aliases/{alias}",
    operation_id="setAlias",
    summary="Point an alias at a version",
    openapi_extra=TRAINER_ROLE,
)
def set_alias(
    model: ModelName,
    alias: AliasName,
    target: AliasTarget,
    query: Annotated[AliasOptions, Query()],
    service: CurrentService,
    caller: CurrentCaller,
) -> Alias:
    name, alias, force = parse_name(model), parse_name(alias, "alias"), target.force or query.force
    return service.registry.set_alias(name, alias, target.version, target.expected_version, caller.name, force)


@router.put(
    "/{model}/component-names",
    operation_id="setComponentNames",
    summary="Name a version's components",
    openapi_extra=TRAINER_ROLE,
)
def set_component_names(model: ModelReference, names: ComponentNames, service: CurrentService) -> VersionDocument:
    """Replace the labels that plots and reports show. The column names of scores do not change."""
    return service.registry.set_component_names(parse_reference(model), names)


@router.delete(
    "/{model}/aliases/{alias}",
    operation_id="deleteAlias",
    summary="Remove an alias",
    status_code=204,
    openapi_extra=TRAINER_ROLE,
)
def delete_alias(model: ModelName, alias: AliasName, service: CurrentService, caller: CurrentCaller) -> None:
    """Delete an alias. `default` can be moved but not deleted."""
    service.registry.delete_alias(parse_name(model), parse_name(alias, "alias"), caller.name)


@router.delete("/{model}", operation_id="deleteModel", summary="Delete a version or a whole model", status_code=204)
def delete_model(model: ModelReference, service: CurrentService, caller: CurrentCaller) -> None:
    """Delete `name@3` if it has no alias, or the model `name` if its only alias is `default`."""
    name, selector = parse_reference(model)
    if isinstance(selector, int):
        service.registry.delete_version(name, selector, caller.name)
    elif "@" in model:
        message = f"A version must be deleted by number, such as {name}@1, and not by the alias {selector!r}."
        raise Invalid("version_required", message)
    else:
        service.registry.delete_model(name, caller.name)
