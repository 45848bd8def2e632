"""Serialization of a model or training state as flat arrays and JSON metadata, with no pickled objects.

Registry blobs and archives share this format. To change a stored name, increment `FORMAT` and convert the older
format here.
"""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pcaserve.model.metadata import ModelMetadata
from pcaserve.model.model import Model
from pcaserve.model.serialization.schema import STORED_CLASSES, get_attribute_names
from pcaserve.model.training.state import TrainingState

FORMAT = 1

_CLASS_BY_STORED_NAME = {stored_name: stored_class for stored_class, (stored_name, _) in STORED_CLASSES.items()}

Arrays = dict[str, NDArray[Any]]


class FormatError(Exception):
    """Invalid serialized data. The message is a clause that the caller embeds in its own error."""


@dataclass(frozen=True)
class SerializedPart:
    metadata: str  # JSON
    arrays: Arrays


def serialize_part(part: Model | TrainingState) -> SerializedPart:
    arrays: Arrays = {}
    content = _serialize_value(part, STORED_CLASSES[type(part)][0].lower(), arrays)
    return SerializedPart(json.dumps({"format": FORMAT, "content": content}), arrays)


def deserialize_part[T: (Model, TrainingState)](part_class: type[T], serialized_part: SerializedPart) -> T:
    try:
        metadata = json.loads(serialized_part.metadata)
        if metadata["format"] > FORMAT:
            raise FormatError(f"it has format {metadata['format']}, from a newer release of pcaserve")
        part = _deserialize_value(metadata["content"], serialized_part.arrays)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise FormatError("its metadata does not match its arrays") from error
    if not isinstance(part, part_class):
        raise FormatError(f"it contains no {STORED_CLASSES[part_class][0].lower()}")
    return part


def _serialize_value(value: Any, path: str, arrays: Arrays) -> Any:
    if isinstance(value, np.ndarray):
        # Always C order, because the rounding of a matrix product depends on the memory layout.
        arrays[path] = np.ascontiguousarray(value)
        return {"array": path}
    if isinstance(value, ModelMetadata):
        return {"document": value.model_dump()}
    if type(value) in STORED_CLASSES:
        content = {
            name: _serialize_value(getattr(value, attribute), f"{path}.{name}", arrays)
            for name, attribute in get_attribute_names(type(value)).items()
        }
        return {"kind": STORED_CLASSES[type(value)][0], "fields": content}
    return value


def _deserialize_value(node: Any, arrays: Arrays) -> Any:
    if not isinstance(node, dict):
        return node
    if "array" in node:
        array = arrays[node["array"]]
        array.flags.writeable = False
        return array
    if "document" in node:
        return ModelMetadata.model_validate(node["document"])
    stored_class = _CLASS_BY_STORED_NAME[node["kind"]]
    attributes = get_attribute_names(stored_class)
    values = {attributes[name]: _deserialize_value(value, arrays) for name, value in node["fields"].items()}
    return stored_class(**values)
