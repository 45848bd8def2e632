"""Validate the configuration, then run the worker processes under uvicorn."""

import gc
import sys
from contextlib import ExitStack, closing
lazy import resource  # absent on Windows

import uvicorn
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from pcaserve import logs
from pcaserve.api.allocator import tune_heap
from pcaserve.api.app import create_app
from pcaserve.api.security import is_loopback_host
from pcaserve.api.server.http_protocol import IDLE_TIMEOUT_SECONDS, BoundedProtocol
from pcaserve.auth.keys import KeyStore
from pcaserve.database import Database
from pcaserve.database.migrate import migrate_database
from pcaserve.errors import Misconfigured
from pcaserve.limits import MAX_CONNECTIONS
from pcaserve.monitoring import prepare_workers
from pcaserve.periodic import PeriodicTask
from pcaserve.settings import load_settings

_SHUTDOWN_GRACE_SECONDS = 45
_EXPOSED_HEADERS = (
    "Content-Disposition",
    "Inference-Header-Content-Length",
    "Location",
    "Model-Version",
    "Model-Version-Id",
    "Retry-After",
    "X-Request-Id",
)
_LOGGING_CONFIG = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"events": {"()": logs.LibraryHandler}},
    "root": {"handlers": ["events"], "level": "WARNING"},
    "loggers": {"uvicorn.error": {"level": "INFO"}},
}


def run_server(host: str, port: int, workers: int) -> None:
    settings = load_settings()
    # Workers migrate too. Doing it first reports an unusable database once, and without a traceback.
    with closing(Database(settings.database_url.get_secret_value())) as database:
        migrate_database(database)
        keys = KeyStore(settings, database)
        keys.refresh_keys()
    if not keys.has_keys and not is_loopback_host(host):
        raise Misconfigured(
            "keys_required",
            f"With no keys, anyone who can reach {host} could read and delete every model. Set keys first:\n"
            "  export PCASERVE_ADMIN_KEYS=$(openssl rand -hex 24)    # may do everything\n"
            "  export PCASERVE_CLIENT_KEYS=$(openssl rand -hex 24)   # may read and score",
        )
    if sys.platform != "win32":
        _raise_open_file_limit(2 * MAX_CONNECTIONS)
    with prepare_workers(workers), ExitStack() as stack:
        stack.callback(logs.flush_events)
        if workers > 1:  # the supervisor process runs no application, whose lifespan would flush its log
            stack.enter_context(PeriodicTask("log", 0.1, logs.flush_events))
        uvicorn.run(
            f"{__name__}:{create_worker_app.__name__}",
            factory=True,
            host=host,
            port=port,
            workers=workers,
            log_config=_LOGGING_CONFIG,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            http=BoundedProtocol,
            ws="none",
            timeout_keep_alive=IDLE_TIMEOUT_SECONDS,
            timeout_graceful_shutdown=_SHUTDOWN_GRACE_SECONDS,
        )


def create_worker_app() -> ASGIApp:
    """Tune the interpreter of a worker process, and create its application."""
    # While a thread holds the GIL, the event loop waits this long for it after every system call.
    sys.setswitchinterval(0.0005)
    tune_heap()
    settings = load_settings()
    app: ASGIApp = create_app(settings)
    if settings.cors_origins:
        app = CORSMiddleware(
            app, settings.cors_origins, allow_methods=["*"], allow_headers=["*"], expose_headers=_EXPOSED_HEADERS
        )
    # Otherwise garbage collection would traverse every imported object, which delays scoring.
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)
    return app


def _raise_open_file_limit(file_count: int) -> None:
    """Raise the soft `RLIMIT_NOFILE`. At the usual 1,024, connections would leave no descriptor for the database."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft_limit < file_count:
        new_limit = file_count if hard_limit < 0 else min(file_count, hard_limit)
        resource.setrlimit(resource.RLIMIT_NOFILE, (new_limit, hard_limit))
