"""A version as one `.npz` file, which `numpy.load` opens with no pickle.

The members are the serialized arrays and a JSON manifest. The zip comment, at the end of the file, is a checksum of
all preceding bytes. It detects corruption but not forgery, so the contents are validated as well.
"""

import io
import json
import re
import zipfile
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib import format as npy_format
from xxhash import xxh3_128_hexdigest

from pcaserve.errors import Invalid, TooLarge
from pcaserve.memory_budget import reserve_memory
from pcaserve.model.model import Model
from pcaserve.model.serialization.format import Arrays, FormatError, SerializedPart, deserialize_part, serialize_part
from pcaserve.model.serialization.npz import parse_array, read_npz_members
from pcaserve.model.serialization.validation import validate_model, validate_training_state
from pcaserve.model.training.state import TrainingState

MAX_MANIFEST_BYTES = 2**26
VERSION_ID_PATTERN = "^[0-9a-f]{32}$"

_MANIFEST = "manifest"
_CHECKSUM_PREFIX = b"pcaserve xxh3:"
_DIGEST_BYTES = 32


@dataclass(frozen=True)
class Archive:
    name: str
    version: int
    model: Model
    training_state: TrainingState | None = None  # None in a download
    version_id: str | None = None  # absent from archives of release 0.1.0


def write_archive(archive: Archive) -> memoryview:
    manifest: dict[str, Any] = {"name": archive.name, "version": archive.version}
    if archive.version_id:
        manifest["version_id"] = archive.version_id
    arrays: Arrays = {}
    # Client keys can download a model, and the deciles of its feature statistics are training values.
    model = archive.model if archive.training_state else replace(archive.model, feature_statistics=None)
    for key, part in (("model", model), ("memory", archive.training_state)):
        if part:
            serialized_part = serialize_part(part)
            manifest[key] = serialized_part.metadata
            arrays |= serialized_part.arrays
    arrays[_MANIFEST] = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    reserve_memory(sum(array.nbytes for array in arrays.values()))
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as zip_file:
        for name, array in arrays.items():
            # A default ZipInfo has a fixed timestamp, which makes the archive reproducible.
            with zip_file.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                npy_format.write_array(member, array, version=(1, 0), allow_pickle=False)
    return append_checksum(file)


def append_checksum(file: io.BytesIO) -> memoryview:
    """Append the checksum as the comment of a zip file that has none, and return the bytes."""
    file.seek(-2, io.SEEK_END)
    file.write((len(_CHECKSUM_PREFIX) + _DIGEST_BYTES).to_bytes(2, "little") + _CHECKSUM_PREFIX)
    file.write(xxh3_128_hexdigest(file.getbuffer()).encode())
    return file.getbuffer()


def read_archive(content: bytes) -> Archive:
    """Parse and validate an untrusted archive. Raise `Invalid` (`bad_archive`) if any check fails."""
    try:
        _verify_checksum(content)
        arrays = {name: parse_array(member, "fiub").copy() for name, member in read_npz_members(content).items()}
        manifest = _parse_manifest(arrays.pop(_MANIFEST, np.empty(0)).tobytes())
        model, training_state = deserialize_part(Model, SerializedPart(manifest["model"], arrays)), None
        validate_model(model)
        if "memory" in manifest:
            training_state = deserialize_part(TrainingState, SerializedPart(manifest["memory"], arrays))
            validate_training_state(training_state, model)
        return Archive(manifest["name"], manifest["version"], model, training_state, manifest.get("version_id"))
    except FormatError as error:
        hint = "Export it again, and send it unchanged (with curl, use --data-binary)."
        raise Invalid("bad_archive", f"The file is not a valid model archive: {error}.", hint=hint) from None


def _verify_checksum(content: bytes) -> None:
    checked_bytes, digest = memoryview(content)[:-_DIGEST_BYTES], content[-_DIGEST_BYTES:]
    if checked_bytes[-len(_CHECKSUM_PREFIX) :] != _CHECKSUM_PREFIX:
        raise FormatError("it is truncated, or has another format")
    if xxh3_128_hexdigest(checked_bytes).encode() != digest:
        raise FormatError("its checksum does not match its content")


def _parse_manifest(content: bytes) -> dict[str, Any]:
    if len(content) > MAX_MANIFEST_BYTES:
        message = f"The archive's manifest exceeds the limit of {MAX_MANIFEST_BYTES:,} bytes."
        raise TooLarge("manifest_too_large", message)
    try:
        manifest: dict[str, Any] = json.loads(content)
        if [type(manifest[key]) for key in ("name", "version", "model")] != [str, int, str]:
            raise FormatError("its manifest has no valid name, version or model")
        if "version_id" in manifest and not re.fullmatch(VERSION_ID_PATTERN, manifest["version_id"]):
            raise FormatError("its version_id is not 32 hexadecimal digits")
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise FormatError("its members are not arrays and a manifest") from error
    return manifest
