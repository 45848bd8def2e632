"""The URL by which a client reaches the server through a reverse proxy.

Forwarding headers change only the URLs in the response to the same request, so no list of trusted proxies is needed.
"""

import re

from pcaserve.api.context import RequestContext
from pcaserve.api.responses import Headers
from pcaserve.settings import ROOT_PATH_PATTERN

_FORWARDED_HTTPS = re.compile(rb'[^,]*\bproto="?https\b', re.IGNORECASE)


def apply_forwarding_headers(context: RequestContext) -> None:
    """Set the scope's scheme, root path and full path, from which Starlette builds redirects and `/docs`."""
    scope, headers = context.scope, context.headers
    # With several proxies, the first value is the client's.
    is_https = headers.get(b"x-forwarded-proto", b"").lower().startswith(b"https")
    if is_https or _FORWARDED_HTTPS.match(headers.get(b"forwarded", b"")):
        scope["scheme"] = "https"
    scope["root_path"] = get_root_path(context)
    scope["path"] = scope["root_path"] + context.path


def get_root_path(context: RequestContext) -> str:
    """Return the path of `PCASERVE_PUBLIC_URL`, or else a valid `X-Forwarded-Prefix`, or else ""."""
    prefix = (context.get_header(b"x-forwarded-prefix") or "").rstrip("/")
    return context.service.settings.root_path or (prefix if re.fullmatch(ROOT_PATH_PATTERN, prefix) else "")


def add_root_path_to_location(context: RequestContext, headers: Headers) -> Headers:
    return [
        (name, get_root_path(context).encode() + value if name == b"location" and value.startswith(b"/") else value)
        for name, value in headers
    ]
