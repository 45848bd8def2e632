"""A response that sends its buffers without concatenating them, and common response headers."""

from functools import lru_cache

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from pcaserve.registry import LoadedModel
from pcaserve.tables import CSV, ByteChunks

type Headers = list[tuple[bytes, bytes]]

NOSNIFF = (b"x-content-type-options", b"nosniff")

_MAX_WRITE_BYTES = 2**22


class BufferResponse(Response):
    background = None

    # `Response.__init__` is skipped, because it would take a tenth of the time of a small request.
    def __init__(self, chunks: ByteChunks, media_type: str, headers: Headers, status: int = 200) -> None:
        self.chunks = chunks
        self.status_code = status
        self.size = sum(map(len, chunks))
        self.raw_headers = [_build_content_type_header(media_type), (b"content-length", b"%d" % self.size), *headers]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        if self.size <= _MAX_WRITE_BYTES and len(self.chunks) == 1:
            await send({"type": "http.response.body", "body": self.chunks[0]})
            return
        for chunk in self.chunks:
            for start in range(0, len(chunk), _MAX_WRITE_BYTES):
                body = memoryview(chunk)[start : start + _MAX_WRITE_BYTES]
                await send({"type": "http.response.body", "body": body, "more_body": True})
        await send({"type": "http.response.body"})


@lru_cache(maxsize=64)
def _build_content_type_header(media_type: str) -> tuple[bytes, bytes]:
    return b"content-type", (f"{CSV}; charset=utf-8" if media_type == CSV else media_type).encode()


def build_version_header(version: int) -> Headers:
    return [(b"model-version", b"%d" % version)]


def build_scoring_headers(loaded_model: LoadedModel) -> Headers:
    return [(b"model-version", b"%d" % loaded_model.version), (b"model-version-id", loaded_model.version_id.encode())]
