"""A request body that is streamed in chunks and can be sent again for a retry."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pcaserve_client.media_types import JSON, get_media_type

FilePath = str | os.PathLike[str]

CHUNK_BYTES = 2**20


@dataclass(frozen=True)
class Upload:
    """A serialized table that is sent to the server unchanged.

    Attributes:
        content: The path of a file, bytes, or a sequence of buffers that are sent in order.
        media_type: The `Content-Type` of the content.
        is_gzip: Whether the content is compressed with gzip.
        on_progress: Called after each chunk with the number of bytes sent and the total.
    """

    content: Path | bytes | Sequence[bytes | memoryview]
    media_type: str
    is_gzip: bool = False
    on_progress: Callable[[int, int], None] | None = None

    @classmethod
    def from_file(cls, file: FilePath, media_type: str | None = None) -> Self:
        """Return the upload of a file. `media_type` defaults to that of the file's extension."""
        path = Path(file)
        media_type = media_type or get_media_type(path.name)
        # A pipe has no size and can be read only once, so it is buffered.
        return cls(path if path.is_file() else path.read_bytes(), media_type, path.suffix.lower() == ".gz")

    @classmethod
    def from_json(cls, document: object) -> Self:
        """Return the upload of a JSON document, which may contain NumPy values and datetimes."""
        return cls(json.dumps(document, default=_to_json_value).encode(), JSON)

    @property
    def size(self) -> int:
        """The length of the content in bytes."""
        if isinstance(self.content, Path):
            return self.content.stat().st_size
        return len(self.content) if isinstance(self.content, bytes) else sum(map(len, self.content))

    @property
    def headers(self) -> dict[str, str]:
        """The request headers that describe the content."""
        headers = {"Content-Type": self.media_type, "Content-Length": str(self.size)}
        return headers | {"Content-Encoding": "gzip"} if self.is_gzip else headers

    def iter_chunks(self) -> Iterator[bytes]:
        """Yield the content from its start, in chunks of at most `CHUNK_BYTES`."""
        sent_bytes, total_bytes = 0, self.size
        for chunk in self._read_chunks():
            yield chunk
            sent_bytes += len(chunk)
            if self.on_progress:
                self.on_progress(sent_bytes, total_bytes)

    def _read_chunks(self) -> Iterator[bytes]:
        if isinstance(self.content, Path):
            with self.content.open("rb") as file:
                yield from iter(lambda: file.read(CHUNK_BYTES), b"")
            return
        buffers = [self.content] if isinstance(self.content, bytes) else self.content
        if self.size <= CHUNK_BYTES:  # one write to the socket, instead of one per buffer
            yield b"".join(buffers)
            return
        for buffer in buffers:
            for start in range(0, len(buffer), CHUNK_BYTES):
                yield bytes(buffer[start : start + CHUNK_BYTES])


def _to_json_value(value: Any) -> Any:
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"An object of type {type(value).__name__} is not JSON serializable.")
