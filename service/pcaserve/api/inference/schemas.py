"""The JSON schemas of the Open Inference Protocol."""

from typing import Annotated, Any, Literal, get_args

from pydantic import Field

from pcaserve.limits import MAX_COLUMNS, MAX_NAME_LENGTH
from pcaserve.model.options import Alpha
from pcaserve.pca.methods.base import Statistic
from pcaserve.schemas import Options, Record

OutputName = Literal["scores", "reconstruction", "reconstruction_error", "anomaly_score"]
OUTPUT_NAMES: tuple[OutputName, ...] = get_args(OutputName)
Datatype = Literal[
    "FP64", "FP32", "FP16", "INT64", "INT32", "INT16", "INT8", "UINT64", "UINT32", "UINT16", "UINT8", "BYTES", "BOOL"
]
Element = float | str | bool | None
Length = Annotated[int, Field(ge=0, lt=2**53, strict=True)]


class TensorParameters(Record):
    binary_data_size: Length | None = None
    """The size in bytes of the tensor's binary data, which follows the JSON and replaces `data`."""


class InputTensor(Record):
    name: Annotated[str, Field(max_length=MAX_NAME_LENGTH)]
    shape: Annotated[list[Length], Field(min_length=1, max_length=2)]
    datatype: Datatype
    parameters: TensorParameters | None = None
    data: list[Element] | list[list[Element]] | None = None
    """Row-major, flat or nested. Null is a missing value."""


class OutputParameters(Options):
    binary_data: bool | None = None
    """Return this output as binary data after the JSON."""
    content_type: str | None = None
    """Ignored."""


class RequestedOutput(Record):
    name: OutputName
    parameters: OutputParameters | None = None


class InferenceParameters(Options):
    binary_data_output: bool = False
    """Return outputs as binary data after the JSON, unless an output's `binary_data` overrides it."""
    missing: Literal["error", "impute"] | None = None
    """How to handle missing values. Default: `impute` if the fit used it, else `error`."""
    statistic: Statistic = "distance"
    """The statistic that `anomaly_score` is computed from."""
    alpha: Alpha | None = None
    """The fraction of normal rows whose `anomaly_score` exceeds 1. Default: the fit's value."""
    monitor: bool = True
    """`false` excludes this request from monitoring and alerts."""
    priority: int | None = None
    """Ignored."""
    timeout: int | None = None
    """Ignored."""
    content_type: str | None = None
    """Ignored."""


class InferenceRequest(Record):
    id: str | None = None
    """Returned unchanged."""
    parameters: InferenceParameters | None = None
    inputs: Annotated[list[InputTensor], Field(min_length=1, max_length=MAX_COLUMNS)]
    """One tensor of rows × features, under any name; or one for each feature, under the feature's name."""
    outputs: Annotated[list[RequestedOutput], Field(max_length=len(OUTPUT_NAMES))] | None = None
    """Default: all outputs."""


class TensorMetadata(Record):
    name: str
    datatype: Literal["FP64", "BYTES", "BOOL"] = "FP64"
    shape: list[int]
    """-1 is any number of rows."""


class OutputTensor(Record):
    name: str
    datatype: Literal["FP64"] = "FP64"
    shape: list[int]
    parameters: TensorParameters | None = None
    data: list[float | None] | None = None
    """Row-major. Null, or NaN in a binary tensor, is the statistic of a row with no values."""


class InferenceResponse(Record):
    model_name: str
    model_version: str
    id: str | None = None
    outputs: list[OutputTensor]


class ModelMetadata(Record):
    name: str
    versions: list[str]
    """The version that the path resolves to."""
    platform: str = "pcaserve"
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]
    parameters: dict[str, Any]
    """`features` names the input's columns, in order."""


class TensorConfiguration(Record):
    name: str
    data_type: str
    """The datatype with the prefix `TYPE_`."""
    dims: list[int]


class ModelConfiguration(Record):
    """The subset of Triton's `ModelConfig` that describes the tensors."""

    name: str
    platform: str = "pcaserve"
    backend: str = "pcaserve"
    max_batch_size: int = 0
    """0 means that `dims` includes the batch dimension."""
    input: list[TensorConfiguration]
    output: list[TensorConfiguration]


class ServerMetadata(Record):
    name: str = "pcaserve"
    version: str
    extensions: tuple[str, ...] = ("binary_tensor_data", "model_configuration")


class Live(Record):
    live: bool = True


class Ready(Record):
    ready: bool = True


class ModelReady(Ready):
    name: str
