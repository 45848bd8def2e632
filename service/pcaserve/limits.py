"""Limits on input. `docs/limits.md` documents them."""

from dataclasses import dataclass

MAX_COLUMNS = 100_000
MAX_NAME_LENGTH = 1_024
MAX_JSON_DEPTH = 16
# For a body that is not a table, such as alert rules.
MAX_DOCUMENT_BYTES = 2**20
# For the URL and the headers together.
MAX_HEADER_BYTES = 65_535
MAX_CONNECTIONS = 2_048
MAX_PIPELINED_REQUESTS = 64
# Bytes per second, for uploads and downloads.
MIN_TRANSFER_RATE = 2**14
# A fit decomposes a square matrix of order min(n_samples, n_features).
MAX_FIT_DIMENSION = 8_192


@dataclass(frozen=True, slots=True)
class Limits:
    """The configurable limits. `max_body_bytes` also bounds the decompressed size of a body."""

    max_body_bytes: int = 2**30
    max_cells: int = 2**28
