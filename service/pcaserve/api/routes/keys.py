"""Stored API keys."""

from typing import Annotated

from fastapi import APIRouter, Depends, Path, Query, Response

from pcaserve.api.context import CurrentCaller, CurrentService
from pcaserve.api.security import CLIENT_ROLE
from pcaserve.auth.schemas import KEY_NAME_PATTERN, ApiKey, CreatedKey, Identity, KeyRequest
from pcaserve.database.pagination import Page, PageRequest
from pcaserve.errors import Forbidden
from pcaserve.logs import log_event

router = APIRouter(prefix="/v1", tags=["Keys"])

KeyName = Annotated[str, Path(description="The key's name.", examples=["fraud"], pattern=KEY_NAME_PATTERN)]


async def _require_key_manager(caller: CurrentCaller) -> None:
    if not caller.can_manage_keys():
        raise Forbidden("model_forbidden", "Managing keys requires an admin key that is not restricted to some models.")


_KEY_MANAGER = [Depends(_require_key_manager)]


@router.post("/keys", operation_id="createKey", summary="Create a key", status_code=201, dependencies=_KEY_MANAGER)
def create_key(request: KeyRequest, service: CurrentService, caller: CurrentCaller, response: Response) -> CreatedKey:
    """Create a key, and return its secret, which cannot be retrieved later."""
    created_key = service.keys.create_key(request, caller.name)
    log_event("key_created", name=request.name, role=request.role, models=request.models, actor=caller.name)
    response.headers["Cache-Control"] = "no-store"
    return created_key


@router.get("/keys", operation_id="listKeys", summary="List the stored keys", dependencies=_KEY_MANAGER)
def list_keys(service: CurrentService, page_request: Annotated[PageRequest, Query()]) -> Page[ApiKey]:
    return service.keys.list_keys(page_request)


@router.delete(
    "/keys/{name}", operation_id="deleteKey", summary="Revoke a key", status_code=204, dependencies=_KEY_MANAGER
)
def delete_key(name: KeyName, service: CurrentService, caller: CurrentCaller) -> None:
    """Delete a stored key. Every replica rejects it within a second."""
    service.keys.delete_key(name)
    log_event("key_deleted", name=name, actor=caller.name)


@router.get("/identity", operation_id="getIdentity", summary="Describe the caller's key", openapi_extra=CLIENT_ROLE)
async def get_identity(caller: CurrentCaller) -> Identity:
    return Identity.model_validate(caller, from_attributes=True)
