"""The bytes of a blob: a pickle of JSON metadata and plain arrays, which `joblib.load` also opens."""

import io
import pickle
from importlib import import_module
from typing import Any

lazy from joblib.numpy_pickle import NumpyUnpickler

from pcaserve.model.model import Model
from pcaserve.model.serialization.format import FormatError, SerializedPart, deserialize_part, serialize_part
from pcaserve.model.training.state import TrainingState

# Release 0.1.0 used `joblib.dump`, whose pickler and unpickler are written in Python, and slow.
_JOBLIB_WRAPPER = ("joblib.numpy_pickle", "NumpyArrayWrapper")
_ALLOWED_GLOBALS = {("numpy._core.numeric", "_frombuffer"), ("numpy", "ndarray"), ("numpy", "dtype"), _JOBLIB_WRAPPER}


def encode_part(part: Model | TrainingState) -> bytes:
    serialized_part = serialize_part(part)
    return pickle.dumps({"metadata": serialized_part.metadata, "arrays": serialized_part.arrays}, protocol=5)


def decode_part[T: (Model, TrainingState)](part_class: type[T], blob: bytes) -> T:
    """Decode a blob without executing code from it. Raise `FormatError` if it is invalid."""
    try:
        try:
            content = _ArrayUnpickler(io.BytesIO(blob)).load()
        except _JoblibFormatError:
            unpickler = NumpyUnpickler("", io.BytesIO(blob), ensure_native_byte_order=True)
            unpickler.find_class = _find_allowed_global
            content = unpickler.load()
    except pickle.UnpicklingError as error:
        raise FormatError(str(error)) from None
    return deserialize_part(part_class, SerializedPart(content["metadata"], content["arrays"]))


class _JoblibFormatError(Exception):
    """The blob was written by `joblib.dump`."""


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == _JOBLIB_WRAPPER:
            raise _JoblibFormatError
        return _find_allowed_global(module, name)


def _find_allowed_global(module: str, name: str) -> Any:
    """Resolve only array constructors, so that write access to the database does not allow code execution."""
    if (module, name) not in _ALLOWED_GLOBALS:
        raise pickle.UnpicklingError("it contains objects other than arrays")
    return getattr(import_module(module), name)
