"""The web pages. They are static, and load all data from the API."""

from functools import cache
from pathlib import Path

from fastapi import APIRouter, FastAPI, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope

from pcaserve import reports
from pcaserve.api.context import CurrentService
from pcaserve.api.routes.analysis import RENDER_THREADS
from pcaserve.processes import ProcessPool
from pcaserve.reports.csp import PAGES_POLICY
from pcaserve.reports.render_worker import build_vega_bundle
from pcaserve.tables.format_registry import FORMATS

router = APIRouter(include_in_schema=False)

_REPORTS_DIRECTORY = Path(reports.__file__).parent
# Without revalidation, a browser could mix the modules of two releases.
_REVALIDATE = {"Cache-Control": "no-cache"}
_CACHE_ONE_DAY = {"Cache-Control": "max-age=86400"}


@router.get("/", operation_id="getPages")
async def get_index_page() -> Response:
    headers = {"Content-Security-Policy": PAGES_POLICY, "Referrer-Policy": "no-referrer"}
    return FileResponse(_REPORTS_DIRECTORY / "templates" / "index.html", headers=headers | _REVALIDATE)


@router.get("/static/formats.json", operation_id="getFormats")
async def get_formats() -> dict[str, str]:
    """Return the media type of each file extension."""
    return {extension: media_type for media_type, entry in FORMATS.items() for extension in entry.extensions}


@router.get("/static/vega.js", operation_id="getChartLibrary")
async def get_chart_library(service: CurrentService) -> Response:
    bundle = await RENDER_THREADS.run_function(_load_vega_bundle, service.render_pool)
    return Response(bundle, media_type="text/javascript", headers=_CACHE_ONE_DAY)


class _RevalidatedFiles(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(_REVALIDATE)
        return response


def mount_static_files(api: FastAPI) -> None:
    api.mount("/static", _RevalidatedFiles(directory=_REPORTS_DIRECTORY / "static"))


@cache
def _load_vega_bundle(pool: ProcessPool) -> bytes:
    return pool.run_function(build_vega_bundle)
