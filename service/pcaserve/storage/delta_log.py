"""The files of a Delta Lake table's current version, according to its transaction log."""

import os
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from pcaserve.errors import Unavailable, Unreadable
from pcaserve.storage.data_roots import S3_SCHEME, DataRoots, is_remote
from pcaserve.storage.source_file import DeltaEntry


def read_delta_log(roots: DataRoots, table_path: str) -> Iterator[tuple[str, DeltaEntry]]:
    """Yield the location and the log entry of each live file, ordered by partition values and then by age."""
    roots.resolve_path(f"{table_path}/_delta_log")
    try:
        table = DeltaTable(table_path, storage_options=_get_storage_options(table_path))
        actions = pa.table(table.get_add_actions(flatten=False)).to_pylist()
        for vector in filter(None, (action.get("deletion_vector") for action in actions)):
            if vector["storageType"] != "i":  # stored in a file, which `deltalake` opens below
                is_uri = vector["storageType"] == "p"
                roots.resolve_path(_parse_uri(table_path, vector["pathOrInlineDv"], is_uri))
        bitmaps_by_path = {
            roots.resolve_path(_parse_uri(table_path, path.as_py())): np.packbits(~np.asarray(is_live.values)).tobytes()
            for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors())
            for path, is_live in zip(batch["filepath"], batch["selection_vector"], strict=True)
        }
        schema = pa.schema(table.schema().to_arrow()).with_metadata(table.metadata().configuration)
    except (DeltaError, OSError, pa.ArrowException) as error:
        cause = str(error).partition("\n")[0][:300]
        if is_remote(table_path) and isinstance(error, OSError):
            raise Unavailable("storage_unavailable", f"Reading the Delta log of {table_path} failed: {cause}") from None
        raise Unreadable("bad_delta_log", f"The Delta Lake table {table_path} cannot be read: {cause}") from None
    serialized_schema = schema.serialize().to_pybytes()
    for action in sorted(actions, key=_get_sort_key):
        location = _parse_uri(table_path, action["path"])
        partition_values = tuple((action.get("partition") or {}).items())
        deletion_bitmap = bitmaps_by_path[roots.resolve_path(location)] if action.get("deletion_vector") else b""
        yield location, DeltaEntry(table_path, serialized_schema, partition_values, deletion_bitmap)


def _get_storage_options(table_path: str) -> dict[str, str]:
    """Return the options that make `deltalake` use the same S3 endpoint as s3fs, even over plain HTTP."""
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    return {"AWS_ENDPOINT_URL": endpoint, "AWS_ALLOW_HTTP": "true"} if endpoint and is_remote(table_path) else {}


def _parse_uri(table_path: str, uri: str, is_uri: bool = True) -> str:
    """Convert a URI from the log, absolute or relative to the table, to a location."""
    location = unquote(uri) if is_uri else uri
    if re.match("[a-z][a-z0-9+.-]*:/|/", location):
        return re.sub("^s3[an]://", S3_SCHEME, re.sub("^file:/+", "/", location))
    return f"{table_path}/{location}"


def _get_sort_key(action: dict[str, Any]) -> tuple[Any, ...]:
    partition = [(value is None, value) for value in (action.get("partition") or {}).values()]
    return partition, action["modification_time"], action["path"]
