"""Parse the options of a request from its query string and its JSON body."""

from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any, get_args, get_origin
from urllib.parse import parse_qs

import fastapi

from pcaserve.api.context import CurrentContext, RequestContext
from pcaserve.errors import Invalid
from pcaserve.operations.options import TableRequest
from pcaserve.schemas import parse_options
from pcaserve.tables import TableDocument, decompress_body, open_table

_DATA_SOURCE_OPTIONS = frozenset(("source", "prometheus"))


async def reject_unexpected_query(request: fastapi.Request, context: CurrentContext) -> None:
    """Reject query parameters on a route that has none, or `DELETE ...?version=2` would delete the whole model."""
    route = request.scope["route"]
    declared_parameters = (route.openapi_extra or {}).get("parameters", ())
    accepts_query = route.dependant.query_params or any(parameter["in"] == "query" for parameter in declared_parameters)
    if request.query_params and not accepts_query and context.path.startswith("/v1/"):
        name = next(iter(request.query_params))[:100]
        message = f"Unknown option {name!r}: this operation takes no query parameters. Specify a version as name@3."
        raise Invalid("unknown_option", message, option=name)


def parse_query[R: TableRequest](request_class: type[R], query: bytes) -> R:
    request: R = (_parse_query_cached if len(query) < 512 else _parse_query)(request_class, query)
    return request


def open_body(context: RequestContext, body: bytes) -> TableDocument:
    """Decompress the body and read the options in its JSON envelope. The rows are not converted yet."""
    limits = context.service.settings.limits
    if b"content-encoding" in context.headers:
        body = decompress_body(body, context.get_header(b"content-encoding"), limits)
    return open_table(body, context.headers.get(b"content-type", b"").decode("latin-1"), limits)


def merge_body_options[R: TableRequest](request: R, options: Mapping[str, Any], has_rows: bool) -> R:
    """Return `request`, which holds the query's options, extended by the body's. Reject conflicting values."""
    # A body with neither rows nor another data source gets the reader's error, which is more specific.
    if options and (has_rows or request.source or not _DATA_SOURCE_OPTIONS.isdisjoint(options)):
        request_class, query_options = type(request), request.model_dump(exclude_unset=True)
        # A single string needs no enclosing list, as in a query.
        body_options = {
            name: [value] if name in _get_list_options(request_class) and isinstance(value, str) else value
            for name, value in options.items()
        }
        merged_request = parse_options(request_class, query_options | body_options)
        for name in query_options.keys() & options.keys():
            if getattr(merged_request, name) != getattr(request, name):
                raise Invalid("invalid_option", f"{name} has different values in the query and the body.", option=name)
        request = merged_request
    if (options or request.source) and has_rows + bool(request.source) + bool(getattr(request, "prometheus", 0)) > 1:
        option = "source" if request.source else "prometheus"
        message = f"{option} replaces the table. Send only one of a table, source and prometheus."
        raise Invalid("invalid_option", message, option=option)
    return request


def _parse_query(request_class: type[TableRequest], query: bytes) -> Any:
    options: dict[str, Any] = parse_qs(query.decode(errors="replace"), keep_blank_values=True)
    for name in options.keys() - _get_list_options(request_class):
        if len(set(options[name])) > 1 and name in request_class.model_fields:
            raise Invalid("invalid_option", f"{name} is repeated, but takes one value.", option=name)
        options[name] = options[name][0]
    return parse_options(request_class, options)


_parse_query_cached = lru_cache(maxsize=1_024)(_parse_query)


@cache
def _get_list_options(request_class: type[TableRequest]) -> frozenset[str]:
    """Return the names of the options that take a list, and so may be repeated in a query."""
    return frozenset(name for name, field in request_class.model_fields.items() if _accepts_list(field.annotation))


def _accepts_list(annotation: Any) -> bool:
    return get_origin(annotation) is list or any(map(_accepts_list, get_args(annotation)))
