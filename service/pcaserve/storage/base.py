"""The interface of a file store. All paths are canonical, as `DataRoots.resolve_path` returns them."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import BinaryIO, NamedTuple, Protocol

from pcaserve.errors import Conflict, Remedy


class FileInfo(NamedTuple):
    is_directory: bool
    size: int = 0
    revision: str = ""  # the modification time or the ETag


# Pairs of a name and its `FileInfo`, which is None if the name must first be resolved, as a symlink must.
DirectoryEntries = list[tuple[str, FileInfo | None]]


class StagedOutput(Protocol):
    """Output that is invisible at its destination until it is published."""

    @property
    def stream(self) -> BinaryIO: ...

    def finalize_output(self) -> str:
        """Finish writing, and return the fingerprint that the published file will have."""

    def publish_output(self, overwrite: bool) -> None:
        """Make the output visible atomically."""


class Store(Protocol):
    """A local file system or S3. Every failure is raised as a `PcaserveError`."""

    def get_file_info(self, path: str) -> FileInfo | None:
        """Return the information about `path`, or None if it does not exist."""

    def list_directory(self, path: str) -> DirectoryEntries: ...

    def open(self, path: str) -> AbstractContextManager[BinaryIO]: ...

    def stage_output(
        self, path: str, max_bytes: int, save_handle: Callable[[str], None]
    ) -> AbstractContextManager[StagedOutput]:
        """Start output for `path`, which is discarded on exit unless it was published.

        `save_handle` receives the handle with which `discard_output` can clean up after a crash.
        """

    def discard_output(self, path: str, handle: str) -> None: ...

    def get_fingerprint(self, path: str) -> str | None:
        """Return the fingerprint of the file at `path`, for comparison with `StagedOutput.finalize_output`."""


def build_destination_exists_error(path: str) -> Conflict:
    message = f"The destination {path} already exists."
    return Conflict("destination_exists", message, remedies=[Remedy("overwrite", True)])
