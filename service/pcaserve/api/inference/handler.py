"""The `infer` handler, which scores the input tensors and serializes the results as tensors."""

import math
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import orjson

from pcaserve.api.context import RequestContext
from pcaserve.api.dispatch import REJECTION_ERRORS, can_parse_inline, dispatch_task, estimate_cost
from pcaserve.api.inference.request import InferenceBody
from pcaserve.api.inference.schemas import OUTPUT_NAMES, InferenceParameters, InferenceRequest, OutputName
from pcaserve.api.responses import BufferResponse, build_scoring_headers
from pcaserve.errors import Invalid
from pcaserve.model.scoring.results import ScoringResult
from pcaserve.operations.options import ScoreRequest
from pcaserve.operations.scoring import ANOMALY_SCORE, RECONSTRUCT, TRANSFORM, ScoringOperation, score_table
from pcaserve.registry import LoadedModel, Reference, parse_name, parse_reference
from pcaserve.tables import JSON, ByteChunks, Table, decompress_body, write_json

JSON_LENGTH_HEADER = "Inference-Header-Content-Length"
OCTET_STREAM = "application/octet-stream"

# The operation that computes each output, and the attribute of its result that holds it.
_OUTPUT_SOURCES: dict[OutputName, tuple[ScoringOperation, str]] = {
    "scores": (TRANSFORM, "rows"),
    "reconstruction": (RECONSTRUCT, "rows"),
    "reconstruction_error": (RECONSTRUCT, "reconstruction_error"),
    "anomaly_score": (ANOMALY_SCORE, "score"),
}
_DEFAULT_PARAMETERS = InferenceParameters()
_JSON_LENGTH = JSON_LENGTH_HEADER.lower().encode()
_MAX_JOIN_BYTES = 2**18
_SHORT_ENVELOPE_DIGITS = 3


async def handle_inference_request(context: RequestContext, model: str, version: str | None = None) -> BufferResponse:
    if context.scope["query_string"]:
        raise Invalid("unknown_option", "infer takes no query parameters. Put options in the body's parameters.")
    reference = parse_reference(model if version is None else f"{parse_name(model)}@{version}")
    loaded_model = context.service.cache.get_cached_model(reference) or await context.load_model(reference)
    json_length = context.headers.get(_JSON_LENGTH, b"")
    # A large body is inline only as binary tensors after a short envelope, which need no parsing.
    is_binary = json_length.isdigit() and len(json_length) <= _SHORT_ENVELOPE_DIGITS
    # NumPy copies a tensor that is not aligned, so the body is padded to align the end of the envelope.
    padding_size = -int(json_length) % 8 if is_binary and b"content-encoding" not in context.headers else 0
    body = await context.read_body(padding=bytes(padding_size))
    task = _InferenceTask(context, reference, loaded_model, body, padding_size)
    reader = loaded_model.model.reader
    is_inline = not reader.text_features and can_parse_inline(context, len(loaded_model.model.features), is_binary)
    try:
        return await dispatch_task(context, task, math.inf if is_inline else 0)
    except REJECTION_ERRORS as error:
        if task.parameters.monitor:
            context.service.monitor.record_rejection(loaded_model, error.code, reference.selector)
        raise


@dataclass(slots=True)
class _InferenceTask:
    context: RequestContext
    reference: Reference
    loaded_model: LoadedModel
    body: bytes
    padding_size: int
    parameters: InferenceParameters = _DEFAULT_PARAMETERS
    request_id: str | None = field(init=False)
    table: Table = field(init=False)
    binary_flags: dict[OutputName, bool] = field(init=False)  # for each requested output
    requests: dict[ScoringOperation, ScoreRequest] = field(init=False)

    def parse_body(self) -> float:
        context, body, limits = self.context, self.body, self.context.service.settings.limits
        if encoding := context.get_header(b"content-encoding"):
            body = decompress_body(body, encoding, limits)
        inference_body = InferenceBody(body, context.get_header(_JSON_LENGTH), self.padding_size)
        self.request_id = inference_body.request.id
        self.parameters = inference_body.request.parameters or _DEFAULT_PARAMETERS
        self.table = inference_body.read_table(self.loaded_model.model, limits)
        self.binary_flags = _get_requested_outputs(inference_body.request, self.parameters)
        self.requests = _build_requests(tuple(self.binary_flags), self.parameters)
        row_count = len(self.table.values)
        return max(
            estimate_cost(self.loaded_model, operation, request, row_count)
            for operation, request in self.requests.items()
        )

    def build_response(self) -> BufferResponse:
        service, loaded_model, selector = self.context.service, self.loaded_model, self.reference.selector
        results = {
            operation: score_table(service, loaded_model, operation, self.table, request, selector)
            for operation, request in self.requests.items()
        }
        return _build_response(loaded_model, self.request_id, results, self.binary_flags)


def _get_requested_outputs(request: InferenceRequest, parameters: InferenceParameters) -> dict[OutputName, bool]:
    """Map each requested output to whether it is returned as binary data."""
    outputs = {}
    for output in request.outputs or ():
        binary_data = output.parameters.binary_data if output.parameters else None
        outputs[output.name] = parameters.binary_data_output if binary_data is None else binary_data
    return outputs or dict.fromkeys(OUTPUT_NAMES, parameters.binary_data_output)


@lru_cache(maxsize=256)
def _build_requests(
    output_names: tuple[OutputName, ...], parameters: InferenceParameters
) -> dict[ScoringOperation, ScoreRequest]:
    """Return a request for each operation that the outputs need, in the order in which they run.

    Only the first is monitored, so rows count once. It is `anomaly-score` if requested, which `extreme_score` needs.
    """
    operations = list(dict.fromkeys(_OUTPUT_SOURCES[name][0] for name in output_names))
    operations.sort(key=lambda operation: operation is not ANOMALY_SCORE)
    requests: dict[ScoringOperation, ScoreRequest] = {}
    for operation in operations:
        options = parameters.model_dump() | {"monitor": parameters.monitor and not requests, "explain": 0}
        option_names = options.keys() & operation.request_class.model_fields
        requests[operation] = operation.request_class(**{name: options[name] for name in option_names})
    return requests


def _build_response(
    loaded_model: LoadedModel,
    request_id: str | None,
    results: dict[ScoringOperation, ScoringResult],
    binary_flags: dict[OutputName, bool],
) -> BufferResponse:
    envelope = {"model_name": loaded_model.name, "model_version": str(loaded_model.version)}
    if request_id is not None:
        envelope["id"] = request_id
    chunks: ByteChunks = [orjson.dumps(envelope)[:-1] + b',"outputs":[']
    tensors: ByteChunks = []
    for name, is_binary in binary_flags.items():
        operation, attribute = _OUTPUT_SOURCES[name]
        values = getattr(results[operation], attribute)
        elements = values.ravel()
        fields: dict[str, Any] = {"name": name, "datatype": "FP64", "shape": values.shape}
        if is_binary:
            fields["parameters"] = {"binary_data_size": elements.nbytes}
            tensors.append(elements.astype("<f8", copy=False).view(np.uint8).data)
        else:
            fields["data"] = elements
        chunks += [*write_json(fields), b","]
    chunks[-1] = b"]}"
    headers, json_length = build_scoring_headers(loaded_model), sum(map(len, chunks))
    if tensors:
        headers.append((_JSON_LENGTH, b"%d" % json_length))
    if json_length < _MAX_JOIN_BYTES:
        chunks = [b"".join(chunks)]
    return BufferResponse(chunks + tensors, OCTET_STREAM if tensors else JSON, headers)
