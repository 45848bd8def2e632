"""Liveness and readiness checks."""

from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel

from pcaserve.api.context import CurrentService
from pcaserve.errors import Unavailable

router = APIRouter(tags=["Health"])


class Health(BaseModel):
    status: Literal["ok"] = "ok"


class Readiness(Health):
    database: Literal["up", "away"]


@router.get("/healthz", operation_id="health", summary="Check that the process is up")
async def get_health() -> Health:
    return Health()


@router.get("/readyz", operation_id="readiness", summary="Check that the process can serve")
async def get_readiness(service: CurrentService) -> Readiness:
    """During a database outage, a process with loaded models stays ready, because it can still score with them."""
    if service.cache.is_synchronized:
        return Readiness(database="up")
    if service.cache.is_empty:
        raise Unavailable("database_unavailable", "The database is unavailable, and no model is loaded.")
    return Readiness(database="away")
