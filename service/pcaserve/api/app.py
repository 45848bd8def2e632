"""Assemble the ASGI application."""

from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import Depends, FastAPI
from fastapi.middleware.asyncexitstack import AsyncExitStackMiddleware
from fastapi_offline import FastAPIOffline

from pcaserve import logs
from pcaserve.api import openapi
from pcaserve.api.middleware import RequestMiddleware
from pcaserve.api.request_parsing import reject_unexpected_query
from pcaserve.api.routes import (
    analysis,
    archives,
    fitting,
    health,
    inference,
    jobs,
    keys,
    monitoring,
    registry,
    scoring,
    tables,
    time_series,
    ui,
)
from pcaserve.api.security import authorize_request
from pcaserve.jobs import run_job_supervisor
from pcaserve.operations.service import Service
from pcaserve.periodic import PeriodicTask
from pcaserve.settings import Settings, load_settings

# In the order of the OpenAPI document.
_ROUTE_MODULES = (
    fitting, scoring, tables, registry, archives, analysis, time_series, monitoring, jobs, keys, inference, health, ui
)  # fmt: skip
_DESCRIPTION = """Fit PCA models, keep their versions, and transform, reconstruct and score rows with them.

To try the examples here, run **Fit a new version** first: the others use the model that it creates.
An operation's `x-access` is the role that it requires, if the server has keys."""


def create_app(settings: Settings | None = None) -> RequestMiddleware:
    service = Service(settings or load_settings())

    @asynccontextmanager
    async def manage_lifespan(_: FastAPI) -> AsyncGenerator[None]:
        with PeriodicTask("log", 0.1, logs.flush_events), service.run_background_tasks(), run_job_supervisor(service):
            yield
        logs.flush_events()

    api = FastAPIOffline(
        title="pcaserve",
        version=version("pcaserve"),
        description=_DESCRIPTION,
        redoc_url=None,
        lifespan=manage_lifespan,
        dependencies=[Depends(authorize_request), Depends(reject_unexpected_query)],
        separate_input_output_schemas=False,
        swagger_ui_parameters={"validatorUrl": None},
    )
    for route_module in _ROUTE_MODULES:
        api.include_router(route_module.router)
    ui.mount_static_files(api)
    openapi.install_openapi(api)
    # No exception middleware: `RequestMiddleware` converts every exception to a response.
    api.middleware_stack = AsyncExitStackMiddleware(api.router)
    return RequestMiddleware(service, api, [*scoring.FAST_PATH_ROUTES, *inference.FAST_PATH_ROUTES])
