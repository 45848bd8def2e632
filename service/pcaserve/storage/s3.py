"""The store for S3 and compatible servers, configured by the standard `AWS_*` variables."""

import io
import secrets
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, cast

from aiohttp import ClientError as TransportError
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError
from fsspec.spec import AbstractBufferedFile
from s3fs import S3FileSystem

from pcaserve.errors import Forbidden, Invalid, PcaserveError, Unavailable
from pcaserve.storage.base import DirectoryEntries, FileInfo, StagedOutput, build_destination_exists_error
from pcaserve.storage.data_roots import S3_SCHEME

_MIN_PART_BYTES = 2**24
_MAX_PART_COUNT = 9_000  # S3 allows 10,000
_FINGERPRINT_METADATA_KEY = "pcaserve-draft"


class S3Store:
    def __init__(self) -> None:
        self._filesystem = S3FileSystem(use_listings_cache=False)

    def get_file_info(self, path: str) -> FileInfo | None:
        with _translate_s3_errors(path), suppress(FileNotFoundError):
            item = self._filesystem.info(path)
            # Some tools mark a directory by an empty object with its name.
            if item["type"] == "directory" or (not item["size"] and self._list_page(path, MaxKeys=1)["KeyCount"]):
                return FileInfo(is_directory=True)
            return FileInfo(False, item["size"], item["ETag"].strip('"'))
        return None

    def list_directory(self, path: str) -> DirectoryEntries:
        """List the keys under `path`. The names under an empty segment, as in `a//b`, start with a slash."""
        directories: set[str] = set()
        files: dict[str, FileInfo] = {}
        continuation: dict[str, str] = {}
        while True:
            page = self._list_page(path, Delimiter="/", **continuation)
            directories.update(item["Prefix"].split("/")[-2] for item in page.get("CommonPrefixes", ()))
            for item in page.get("Contents", ()):
                files[item["Key"].rpartition("/")[2]] = FileInfo(False, item["Size"], item["ETag"].strip('"'))
            if not page["IsTruncated"]:
                break
            continuation = {"ContinuationToken": page["NextContinuationToken"]}
        entries: DirectoryEntries = [(name, FileInfo(is_directory=True)) for name in directories if name]
        entries += [
            (name, file_info)
            for name, file_info in files.items()
            if name and (file_info.size or name not in directories)
        ]
        if "" in directories:
            entries += [(f"/{name}", file_info) for name, file_info in self.list_directory(f"{path}/")]
        return entries

    def open(self, path: str) -> BinaryIO:
        with _translate_s3_errors(path):
            return cast(BinaryIO, _ObjectReader(self._filesystem, path, cache_type="none"))

    @contextmanager
    def stage_output(self, path: str, max_bytes: int, save_handle: Callable[[str], None]) -> Generator[StagedOutput]:
        upload = _MultipartUpload(self._filesystem, path, max(_MIN_PART_BYTES, max_bytes // _MAX_PART_COUNT))
        try:
            save_handle(upload.id)
            yield upload
        except BaseException:
            with suppress(PcaserveError):  # report the original error
                self.discard_output(path, upload.id)
            raise

    def discard_output(self, path: str, handle: str) -> None:
        with _translate_s3_errors(path), suppress(FileNotFoundError):
            self._filesystem.call_s3("abort_multipart_upload", **_parse_path(path), UploadId=handle)

    def get_fingerprint(self, path: str) -> str | None:
        with _translate_s3_errors(path), suppress(FileNotFoundError):
            metadata = self._filesystem.call_s3("head_object", **_parse_path(path))["Metadata"]
            return {key.lower(): str(value) for key, value in metadata.items()}.get(_FINGERPRINT_METADATA_KEY)
        return None

    def _list_page(self, directory: str, **arguments: Any) -> Any:
        bucket, prefix = _parse_path(f"{directory}/").values()
        with _translate_s3_errors(directory):
            return self._filesystem.call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix, **arguments)


class _ObjectReader(AbstractBufferedFile):  # type: ignore[misc]
    """A stream that translates S3 errors, so that a format reader does not report them as a corrupt file."""

    def _fetch_range(self, start: int, end: int) -> bytes:
        end = min(end, self.size)
        with _translate_s3_errors(self.path):
            return bytes(self.fs.cat_file(self.path, start=start, end=end)) if start < end else b""


class _MultipartUpload(io.RawIOBase):
    """An upload whose id is known from the start. s3fs exposes its id too late to save it for crash recovery."""

    def __init__(self, filesystem: Any, path: str, part_bytes: int) -> None:
        self._filesystem, self._path, self._part_bytes = filesystem, path, part_bytes
        self._buffer = bytearray()
        self._parts: list[dict[str, Any]] = []
        self._fingerprint = secrets.token_hex(16)
        metadata = {_FINGERPRINT_METADATA_KEY: self._fingerprint}
        self.id: str = self._call_s3("create_multipart_upload", Metadata=metadata)["UploadId"]

    @property
    def stream(self) -> BinaryIO:
        return cast(BinaryIO, self)

    def writable(self) -> bool:
        return True

    def write(self, chunk: Any) -> int:
        self._buffer += chunk
        while len(self._buffer) > self._part_bytes:
            self._upload_part()
        return len(chunk)

    def finalize_output(self) -> str:
        self._upload_part()
        return self._fingerprint

    def publish_output(self, overwrite: bool) -> None:
        # Some servers ignore If-None-Match, so check for the object as well.
        with _translate_s3_errors(self._path):
            if not overwrite and self._filesystem.exists(self._path):
                raise build_destination_exists_error(self._path)
        arguments = {"MultipartUpload": {"Parts": self._parts}} | ({} if overwrite else {"IfNoneMatch": "*"})
        self._call_s3("complete_multipart_upload", UploadId=self.id, **arguments)

    def _upload_part(self) -> None:
        part_number, body = len(self._parts) + 1, self._buffer[: self._part_bytes]
        del self._buffer[: self._part_bytes]
        response = self._call_s3("upload_part", UploadId=self.id, PartNumber=part_number, Body=body)
        self._parts.append({"PartNumber": part_number, "ETag": response["ETag"]})

    def _call_s3(self, method: str, **arguments: Any) -> Any:
        with _translate_s3_errors(self._path):
            return self._filesystem.call_s3(method, **_parse_path(self._path), **arguments)


def _parse_path(path: str) -> dict[str, str]:
    bucket, _, key = path.removeprefix(S3_SCHEME).partition("/")
    return {"Bucket": bucket, "Key": key}


@contextmanager
def _translate_s3_errors(path: str) -> Generator[None]:
    try:
        yield
    except FileExistsError:
        raise build_destination_exists_error(path) from None
    except FileNotFoundError as error:
        raise Invalid("invalid_path", f"Cannot access {path}: {error}") from None
    except (PermissionError, NoCredentialsError) as error:
        hint = "Check the server's AWS_* credentials and their permissions."
        raise Forbidden("storage_denied", f"S3 denied access to {path}: {error}.", hint=hint) from None
    except (OSError, BotoCoreError, ClientError, TransportError) as error:
        raise Unavailable("storage_unavailable", f"The S3 request for {path} failed: {error}") from None
