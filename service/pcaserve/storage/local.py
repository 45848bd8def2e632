"""The store for mounted file systems."""

import errno
import os
import secrets
import stat
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from pcaserve.errors import Conflict, Forbidden, Invalid, StorageFull
from pcaserve.storage.base import DirectoryEntries, FileInfo, StagedOutput, build_destination_exists_error


class LocalStore:
    def get_file_info(self, path: str) -> FileInfo | None:
        _require_canonical_path(path)
        with _translate_os_errors(path), suppress(FileNotFoundError, NotADirectoryError):
            status = Path(path).stat()
            if stat.S_ISDIR(status.st_mode):
                return FileInfo(is_directory=True)
            if not stat.S_ISREG(status.st_mode):
                raise Invalid("invalid_path", f"{path} is a pipe, socket or device, not a regular file.")
            # The inode is not used, because it can differ between machines that share a file system.
            return FileInfo(False, status.st_size, str(status.st_mtime_ns))
        return None

    def list_directory(self, path: str) -> DirectoryEntries:
        with _translate_os_errors(path):
            return [(child.name, None) for child in Path(path).iterdir()]

    @contextmanager
    def open(self, path: str) -> Generator[BinaryIO]:
        with _translate_os_errors(path), Path(path).open("rb") as stream:
            yield stream

    @contextmanager
    def stage_output(self, path: str, max_bytes: int, save_handle: Callable[[str], None]) -> Generator[StagedOutput]:
        _require_canonical_path(path)
        with _translate_os_errors(path):
            # Missing directories are created only when the output is published.
            directory = next(parent for parent in Path(path).parents if parent.exists())
            staging_path = directory / f".pcaserve-{secrets.token_hex(8)}.partial"
            save_handle(str(staging_path))
            try:
                with staging_path.open("xb") as stream:
                    yield _StagedFile(stream, staging_path, Path(path))
            finally:
                self.discard_output(path, str(staging_path))

    def discard_output(self, path: str, handle: str) -> None:
        with _translate_os_errors(path), suppress(FileNotFoundError, NotADirectoryError):
            Path(handle).unlink()

    def get_fingerprint(self, path: str) -> str | None:
        file_info = self.get_file_info(path)
        return file_info and f"{file_info.size}-{file_info.revision}"


@dataclass(frozen=True)
class _StagedFile:
    stream: BinaryIO
    staging_path: Path
    destination: Path

    def finalize_output(self) -> str:
        self.stream.flush()
        os.fsync(self.stream.fileno())
        self.stream.close()
        return LocalStore().get_fingerprint(str(self.staging_path)) or ""

    def publish_output(self, overwrite: bool) -> None:
        _require_canonical_path(str(self.destination))
        self.destination.parent.mkdir(parents=True, exist_ok=True)
        if overwrite:
            self.staging_path.replace(self.destination)
        else:
            self._rename_staged_file()
        directory_descriptor = os.open(self.destination.parent, os.O_RDONLY)
        try:
            os.fsync(directory_descriptor)
        finally:
            os.close(directory_descriptor)

    def _rename_staged_file(self) -> None:
        try:
            self.destination.hardlink_to(self.staging_path)  # unlike a rename, this fails if the destination exists
            self.staging_path.unlink()
        except OSError:
            if self.destination.exists():
                raise build_destination_exists_error(str(self.destination)) from None
            self.staging_path.rename(self.destination)  # SMB shares and mounted buckets have no hard links


def _require_canonical_path(path: str) -> None:
    """Raise `path_changed` if part of `path` has become a symlink since it was checked against the data roots."""
    if os.path.realpath(path) != path:
        raise Conflict("path_changed", f"{path} or one of its parent directories has been replaced by a symlink.")


@contextmanager
def _translate_os_errors(path: str) -> Generator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise StorageFull("storage_full", f"There is no disk space left for {path}.") from None
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise Forbidden("storage_denied", f"The server's user cannot access {path}: {error.strerror}.") from None
        raise Invalid("invalid_path", f"Cannot access {path}: {error.strerror}.") from None
