"""Convert exceptions to responses: RFC 9457 problem details, or the inference protocol's error object."""

import json
from asyncio import CancelledError
from http import HTTPStatus
from typing import Any

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict
from starlette.exceptions import HTTPException

from pcaserve import errors
from pcaserve.api.responses import NOSNIFF, BufferResponse, Headers
from pcaserve.errors import PcaserveError
from pcaserve.memory_budget import describe_address_space_limit
from pcaserve.schemas import build_option_error
from pcaserve.tables import JSON

PROBLEM_JSON = "application/problem+json"

_STATUS_BY_ERROR: frozendict[type[Exception], int] = frozendict(
    {
        errors.Unreadable: 400,
        errors.Unauthenticated: 401,
        errors.Forbidden: 403,
        errors.NotFound: 404,
        errors.NotAcceptable: 406,
        errors.Conflict: 409,
        errors.TooLarge: 413,
        errors.UnsupportedType: 415,
        errors.Invalid: 422,
        errors.Unavailable: 503,
        errors.StorageFull: 507,
    }
)
_HEADERS_BY_STATUS = frozendict({401: [(b"www-authenticate", b"Bearer")], 503: [(b"retry-after", b"1")]})


class Problem(BaseModel):
    """An error, in the format of RFC 9457."""

    model_config = ConfigDict(extra="allow", use_attribute_docstrings=True)

    type: str
    title: str
    status: int
    code: str
    """A stable identifier of the condition."""
    detail: str
    """The location, the cause and the remedy, as text."""
    row: int | None = None
    """The row index, from 0."""
    line: int | None = None
    """The line number in the file, from 1."""
    column: str | None = None
    file: str | None = None
    option: str | None = None
    message: str | None = None
    """The cause alone, without the location, hint and remedies that `detail` adds."""
    hint: str | None = None
    remedies: list[dict[str, Any]] | None = None
    """Alternative changes to the request, each an `option` and its `value`."""
    errors: list[dict[str, Any]] | None = None
    """Every problem found, each with the members of this object except `type`, `title` and `status`."""


def get_status(error: Exception) -> int:
    return _STATUS_BY_ERROR.get(type(error), 500)


def build_problem(error: PcaserveError, status: int | None = None) -> dict[str, Any]:
    status = status or get_status(error)
    return {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status} | error.to_dict()


def build_error_response(exception: BaseException, path: str, request_id: str) -> tuple[BufferResponse, str]:
    """Return the response to `exception`, and its error code."""
    error, status, headers = _translate_exception(exception, request_id)
    content, media_type = build_problem(error, status), PROBLEM_JSON
    if path == "/v2" or path.startswith("/v2/"):
        content, media_type = {"error": f"{error.code}: {error.detail}"}, JSON
    headers += _HEADERS_BY_STATUS.get(status, ())
    return BufferResponse([json.dumps(content).encode()], media_type, headers, status), error.code


def build_raw_error_response(status: int, code: str, message: str) -> bytes:
    """Serialize a final HTTP response, for a request that is rejected before it reaches the application."""
    body = json.dumps(build_problem(PcaserveError(code, message), status)).encode()
    extra_headers = [*_HEADERS_BY_STATUS.get(status, ()), (b"connection", b"close"), NOSNIFF]
    headers = BufferResponse([body], PROBLEM_JSON, extra_headers).raw_headers
    status_line = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}".encode()
    return b"\r\n".join([status_line, *map(b": ".join, headers), b"", body])


def _translate_exception(exception: BaseException, request_id: str) -> tuple[PcaserveError, int, Headers]:
    match exception:
        # FastAPI wraps any exception that is raised while it reads a body.
        case (PcaserveError() as error) | HTTPException(__cause__=PcaserveError() as error):
            pass
        case HTTPException():
            status = HTTPStatus(exception.status_code)
            headers = [(name.encode(), value.encode()) for name, value in (exception.headers or {}).items()]
            error = PcaserveError(status.name.lower(), f"{exception.detail}.", hint="/docs lists the operations.")
            return error, status, headers
        case RequestValidationError():
            error = _translate_validation_error(exception)
        case MemoryError():
            hint = describe_address_space_limit() or "Retry later, or send fewer rows."
            error = errors.Unavailable("out_of_memory", "A memory allocation failed.", hint=hint)
        case CancelledError():
            error = errors.Unavailable("shutting_down", "The server shut down before the request finished. Retry it.")
        case _:
            error = PcaserveError("internal_error", f"Internal error. See request_id={request_id} in the server log.")
    return error, get_status(error), []


def _translate_validation_error(error: RequestValidationError) -> PcaserveError:
    first_error = error.errors()[0]
    if first_error["type"] == "json_invalid":
        return errors.Unreadable("bad_json", f"The body is not valid JSON: {first_error['ctx']['error']}.")
    if isinstance(error.body, bytes):
        return errors.UnsupportedType("unsupported_media_type", "Send this body with Content-Type: application/json.")
    return build_option_error(first_error | {"loc": first_error["loc"][1:] or ("The body",)})
