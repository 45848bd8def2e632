"""A file of a source, which must not change between listing and reading."""

from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, BinaryIO

from pcaserve.errors import Conflict, Misconfigured
from pcaserve.storage.base import FileInfo, Store
from pcaserve.storage.data_roots import is_remote
from pcaserve.storage.local import LocalStore
lazy from pcaserve.storage.s3 import S3Store


@dataclass(frozen=True)
class DeltaEntry:
    """The transaction log's metadata for one data file of a Delta Lake table."""

    table_path: str
    schema: bytes  # the table's, in Arrow IPC format, with its configuration as metadata
    partition_values: tuple[tuple[str, Any], ...]
    deleted_rows: bytes  # a bitmap from `numpy.packbits`, which may end early


@dataclass(frozen=True)
class SourceFile:
    name: str  # the path as listed, whose extension determines the format
    path: str  # the canonical path
    info: FileInfo
    delta_entry: DeltaEntry | None = None

    @contextmanager
    def open(self) -> Generator[BinaryIO]:
        """Open the file. If it has changed, raise `source_changed` instead of any error that the change caused."""
        self._require_unchanged_file()
        try:
            with get_store(self.path).open(self.path) as stream:
                yield stream
        except Exception:
            self._require_unchanged_file()
            raise
        self._require_unchanged_file()

    def _require_unchanged_file(self) -> None:
        if get_store(self.path).get_file_info(self.path) != self.info:
            raise build_source_changed_error()


def build_source_changed_error() -> Conflict:
    hint = "Resubmit the job when nothing writes to the source. On Dask, every worker needs the file at this path."
    return Conflict("source_changed", "The file was modified or deleted while the job was reading it.", hint=hint)


def get_store(path: str) -> Store:
    return _get_s3_store() if is_remote(path) else LocalStore()


@cache
def _get_s3_store() -> Store:
    try:
        return S3Store()
    except ModuleNotFoundError:
        raise Misconfigured("s3_not_installed", "An s3:// path requires the extra pcaserve[s3].") from None
