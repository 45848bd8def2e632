"""Authentication and authorization. A route requires the admin role unless it is marked otherwise, or is public."""

import asyncio
import ipaddress
import time
from functools import lru_cache
from typing import Any

from fastapi import Request

from pcaserve.api.context import CurrentContext, RequestContext
from pcaserve.auth.caller import ANONYMOUS_CALLER, LOCAL_CALLER, Caller, Role
from pcaserve.auth.keys import STORED_KEY_PREFIX
from pcaserve.errors import Forbidden, Unauthenticated

# Health checks, and static content that is the same for every caller. "" is the root path without its slash.
_PUBLIC_PATHS = frozenset(
    ("/healthz", "/readyz", "/v2/health/live", "/v2/health/ready", "", "/", "/docs", "/openapi.json")
)
_PUBLIC_PREFIXES = ("/static/", "/static-offline-docs/")
_PROXY_HEADERS = frozenset(
    (b"forwarded", b"via", b"x-forwarded-for", b"x-forwarded-host", b"x-forwarded-proto", b"x-real-ip")
)
_REFRESH_TIMEOUT_SECONDS = 1
_MODEL_PARAMETERS = ("model", "other")
_SET_KEYS_HINT = "Set PCASERVE_ADMIN_KEYS to serve other callers."

ACCESS_EXTENSION = "x-access"
# Values for a route's `openapi_extra`. `authorize_request` reads the same entry that the OpenAPI document shows.
CLIENT_ROLE: dict[str, Any] = {ACCESS_EXTENSION: "client"}
OPERATOR_ROLE: dict[str, Any] = {ACCESS_EXTENSION: "operator"}
TRAINER_ROLE: dict[str, Any] = {ACCESS_EXTENSION: "trainer"}


def is_public_path(path: str) -> bool:
    return path in _PUBLIC_PATHS or path.startswith(_PUBLIC_PREFIXES)


def authenticate_request(context: RequestContext) -> Caller | None:
    """Return the caller, or None if the bearer key is not among this process's cached keys."""
    if is_public_path(context.path):
        return ANONYMOUS_CALLER
    if not context.service.keys.has_keys:
        _require_local_request(context)
        return LOCAL_CALLER
    return context.service.keys.find_caller(_get_bearer_key(context))


async def authenticate_after_refresh(context: RequestContext) -> Caller:
    """Wait for the next poll of the database, in case another process has just created the key, and retry."""
    keys, key, start_time = context.service.keys, _get_bearer_key(context), time.monotonic()
    if key.startswith(STORED_KEY_PREFIX.encode()):
        while keys.refreshed_at < start_time and time.monotonic() < start_time + _REFRESH_TIMEOUT_SECONDS:
            await asyncio.sleep(0.02)
    if caller := keys.find_caller(key):
        return caller
    raise Unauthenticated("unknown_key", "The key is unknown, revoked or expired.")


async def authorize_request(request: Request, context: CurrentContext) -> None:
    """Check the route's role, and the models in its path. This is a dependency of every route."""
    if is_public_path(context.path):
        return
    route_extras = request.scope["route"].openapi_extra or {}
    require_role(context, route_extras.get(ACCESS_EXTENSION, "admin"), "This operation")
    for parameter in _MODEL_PARAMETERS:
        if parameter in request.path_params:
            require_model(context, request.path_params[parameter])


def require_role(context: RequestContext, role: Role, action: str) -> None:
    """Raise `Forbidden` unless the caller has `role`. `action` is the subject of the error message."""
    if not context.caller.has_role(role):
        message = f"{action} requires the {role} role, but the key has the {context.caller.role} role."
        raise Forbidden("admin_required", message, required_role=role)


def require_model(context: RequestContext, model: str) -> None:
    """Raise `Forbidden` unless the caller may access `model`, a name or a reference, whether or not it exists."""
    caller, name = context.caller, model.partition("@")[0]
    if not caller.can_access(name):
        message = f"The key may access only the models {', '.join(caller.models or ())}, and not {name[:80]!r}."
        raise Forbidden("model_forbidden", message)


def is_loopback_host(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _get_bearer_key(context: RequestContext) -> bytes:
    scheme, _, key = context.headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() != b"bearer":
        raise Unauthenticated("key_required", "This server needs a key.", hint="Send Authorization: Bearer KEY.")
    return key.strip()


def _require_local_request(context: RequestContext) -> None:
    headers = context.headers
    is_allowed_origin = context.get_header(b"origin") in context.service.settings.cors_origins
    _require_local_origin(headers.get(b"host", b""), None if is_allowed_origin else headers.get(b"origin"))
    # By default nginx adds no forwarding header, but sends `Connection: close`, which is redundant in HTTP/1.0.
    is_nginx_request = context.scope["http_version"] == "1.0" and headers.get(b"connection") == b"close"
    if is_nginx_request or not _PROXY_HEADERS.isdisjoint(headers):
        raise Forbidden("proxied_request", "With no keys set, proxied requests are rejected.", hint=_SET_KEYS_HINT)


@lru_cache(maxsize=64)
def _require_local_origin(host: bytes, origin: bytes | None) -> None:
    """Reject cross-site request forgery and DNS rebinding from a browser on this machine."""
    authority = host.decode("latin-1")
    hostname = authority[1:].partition("]")[0] if authority.startswith("[") else authority.partition(":")[0]
    if not is_loopback_host(hostname):
        raise Forbidden("foreign_host", "With no keys set, Host must be localhost or 127.0.0.1.", hint=_SET_KEYS_HINT)
    if origin is not None and origin.lower() != b"http://" + host.lower():
        raise Forbidden("foreign_origin", "With no keys set, the Origin must be listed in PCASERVE_CORS_ORIGINS.")
