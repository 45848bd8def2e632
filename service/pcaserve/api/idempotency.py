"""The Idempotency-Key header."""

import json
import re
from typing import Any
from urllib.parse import parse_qs

from pydantic import BaseModel
from xxhash import xxh3_128

from pcaserve.api.context import RequestContext
from pcaserve.errors import Invalid
from pcaserve.registry.idempotency import IdempotencyKey

_KEY_PATTERN = "^[ -~]{1,255}$"
IDEMPOTENCY_KEY_PARAMETER = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A retry with the same key within 24 hours returns the first version or job.",
    "schema": {"type": "string", "pattern": _KEY_PATTERN},
}

# The fingerprints that release 0.1.0 stored hash a repr of every option: a class name, and these defaults in order.
_READ_DEFAULTS: dict[str, Any] = dict.fromkeys(("header", "delimiter", "decimal", "sheet"))
_READ_DEFAULTS |= {"na_values": [], "source": None}
_MATCH_DEFAULTS = dict.fromkeys(("missing", "id_column"))
_SCORE_DEFAULTS = _READ_DEFAULTS | {"monitor": True, "dtype": "float64", "destination": None, "overwrite": False}
_ANOMALY_DEFAULTS = {"statistic": "distance", "alpha": None, "explain": 3}
_FIT_DEFAULTS = (
    {"n_components": 0.95, "scale": True, "whiten": False, "method": "standard"}
    | dict.fromkeys(("features", "exclude", "include", "id_column", "label_column", "missing"))
    | {"outliers": "keep", "alpha": 0.01}
    | dict.fromkeys(("sparsity", "kernel", "gamma", "degree", "coef0", "landmarks", "description", "tags"))
)
_RELEASED_REQUESTS: dict[str, tuple[str, dict[str, Any]]] = {
    "fit": ("FitRequest", _FIT_DEFAULTS | _READ_DEFAULTS | {"promote": False}),
    **dict.fromkeys(("partial-fit", "import"), ("PartialFitRequest", _READ_DEFAULTS | {"promote": False})),
    "transform": ("ScoreRequest", _MATCH_DEFAULTS | _SCORE_DEFAULTS),
    "reconstruct": ("ReconstructRequest", _MATCH_DEFAULTS | {"input": "rows"} | _SCORE_DEFAULTS),
    "anomaly-score": ("AnomalyRequest", _MATCH_DEFAULTS | _ANOMALY_DEFAULTS | _SCORE_DEFAULTS),
}


def get_idempotency_key(
    context: RequestContext, model_name: str, request: BaseModel, body: bytes
) -> IdempotencyKey | None:
    """Return the request's idempotency key and fingerprint, or None without the header.

    The fingerprint covers only what the caller sent, so it does not change when a release adds an option.
    """
    key = context.get_header(b"idempotency-key")
    if key is None:
        return None
    if not re.fullmatch(_KEY_PATTERN, key):
        raise Invalid("invalid_option", "Idempotency-Key must be 1 to 255 printable ASCII characters.")
    if context.caller.models is not None:  # callers that are restricted to some models have separate namespaces
        key = _hash_request(f"{context.caller.name}\n{key}", b"")
    operation = context.scope["path"].rpartition("/")[2]
    options = request.model_dump(mode="json", exclude_unset=True)
    if body:  # options in the body are hashed with it
        query = parse_qs(context.scope["query_string"].decode(errors="replace"), keep_blank_values=True)
        options = {option: value for option, value in options.items() if option in query}
    class_name, defaults = _RELEASED_REQUESTS.get(operation, ("", {}))
    arguments = ", ".join(f"{option}={value!r}" for option, value in (defaults | options).items())
    fingerprint = _hash_request(json.dumps([operation, model_name, options], sort_keys=True), body)
    return IdempotencyKey(key, fingerprint, _hash_request(f"{model_name} {class_name}({arguments}) ", body))


def _hash_request(description: str, body: bytes) -> str:
    digest = xxh3_128(description.encode())
    digest.update(body)
    return digest.hexdigest()
