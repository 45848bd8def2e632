"""The registry of table formats: readers, writers and support in jobs. The client defines their media types."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from pcaserve.errors import NotAcceptable, UnsupportedType
from pcaserve.tables.context import ReadContext
from pcaserve.tables.table import ByteChunks, Dtype, OutputTable, Table
from pcaserve_client.media_types import (
    ARROW,
    ARROW_FILE,
    CSV,
    EXTENSIONS,
    JSON,
    NDJSON,
    NPY,
    PARQUET,
    SPARSE,
    TSV,
    XLSX,
)
lazy from pcaserve.tables.formats.arrow import read_arrow
lazy from pcaserve.tables.formats.arrow_writer import write_arrow_file, write_arrow_stream, write_parquet
lazy from pcaserve.tables.formats.csv.reader import read_csv, read_tsv
lazy from pcaserve.tables.formats.csv.writer import write_csv
lazy from pcaserve.tables.formats.excel import read_excel
lazy from pcaserve.tables.formats.json.chunked_reader import read_json_lines
lazy from pcaserve.tables.formats.json.reader import read_json
lazy from pcaserve.tables.formats.json.writer import write_json_table
lazy from pcaserve.tables.formats.npy import read_npy, write_npy
lazy from pcaserve.tables.formats.parquet.reader import read_parquet
lazy from pcaserve.tables.formats.sparse import read_sparse_matrix

type Reader = Callable[[bytes, ReadContext], Table]
type Writer = Callable[[OutputTable, Dtype], ByteChunks]


@dataclass(frozen=True, slots=True)
class TableFormat:
    """A table format. Its reader and writer are returned by functions, so that each is imported on first use."""

    extensions: tuple[str, ...]
    load_reader: Callable[[], Reader]
    load_writer: Callable[[], Writer] | None = None
    aliases: tuple[str, ...] = ()
    is_binary: bool = True
    # Whether a job can read the format in partitions.
    is_partitioned: bool = True

    @property
    def allows_gzip(self) -> bool:
        """Whether a job can read the format from a `.gz` file."""
        return self.is_partitioned and not self.is_binary

    @property
    def is_destination(self) -> bool:
        """Whether a job can write the format."""
        return self.is_partitioned and self.load_writer is not None


FORMATS = frozendict(
    {
        JSON: TableFormat(
            EXTENSIONS[JSON], lambda: read_json, lambda: write_json_table, is_binary=False, is_partitioned=False
        ),
        CSV: TableFormat(EXTENSIONS[CSV], lambda: read_csv, lambda: write_csv, ("application/csv",), is_binary=False),
        TSV: TableFormat(EXTENSIONS[TSV], lambda: read_tsv, is_binary=False),
        NPY: TableFormat(EXTENSIONS[NPY], lambda: read_npy, lambda: write_npy),
        ARROW: TableFormat(EXTENSIONS[ARROW], lambda: read_arrow, lambda: write_arrow_stream),
        ARROW_FILE: TableFormat(EXTENSIONS[ARROW_FILE], lambda: read_arrow, lambda: write_arrow_file),
        PARQUET: TableFormat(
            EXTENSIONS[PARQUET], lambda: read_parquet, lambda: write_parquet, ("application/x-parquet",)
        ),
        NDJSON: TableFormat(
            EXTENSIONS[NDJSON],
            lambda: read_json_lines,
            None,
            ("application/jsonl",),
            is_binary=False,
            is_partitioned=False,
        ),
        XLSX: TableFormat(EXTENSIONS[XLSX], lambda: read_excel, is_partitioned=False),
        SPARSE: TableFormat(EXTENSIONS[SPARSE], lambda: read_sparse_matrix, is_partitioned=False),
    }
)
REQUEST_TYPES = tuple(FORMATS)
RESPONSE_TYPES = tuple(name for name, table_format in FORMATS.items() if table_format.load_writer)

_TYPES_BY_ALIAS = {alias: name for name, table_format in FORMATS.items() for alias in (name, *table_format.aliases)}


@lru_cache(maxsize=256)
def parse_content_type(content_type: str | None) -> tuple[str, str | None]:
    """Return the media type and the charset in a `Content-Type` header."""
    name, parameters = _parse_header_value(content_type or "")
    if name not in _TYPES_BY_ALIAS:
        cause = f"Content-Type {name[:100]!r} is not a table format" if name else "The request has no Content-Type"
        hint = "For example: curl -H 'Content-Type: text/csv' --data-binary @table.csv URL."
        message = f"{cause}. The formats are {', '.join(REQUEST_TYPES)}."
        raise UnsupportedType("unsupported_media_type", message, hint=hint)
    return _TYPES_BY_ALIAS[name], parameters.get("charset")


@lru_cache(maxsize=256)
def negotiate_response_type(accept: str | None) -> str:
    """Return the response format that an `Accept` header prefers, or JSON if it has no preference."""
    if not accept or accept.isspace():
        return JSON
    media_ranges: dict[str, tuple[float, int]] = {}
    for index, media_range in enumerate(accept.split(",")):
        name, parameters = _parse_header_value(media_range)
        media_ranges.setdefault(_TYPES_BY_ALIAS.get(name, name), (_parse_quality(parameters.get("q", "1")), index))

    def get_preference(media_type: str) -> tuple[float, int, int]:
        for wildcard_count, pattern in enumerate((media_type, media_type.partition("/")[0] + "/*", "*/*")):
            if pattern in media_ranges:
                quality, index = media_ranges[pattern]
                return quality, -wildcard_count, -index
        return 0, 0, 0

    preferred_type = max(RESPONSE_TYPES, key=get_preference)
    if get_preference(preferred_type)[0] <= 0:
        raise NotAcceptable("not_acceptable", f"Accept must include one of {', '.join(RESPONSE_TYPES)}.")
    return preferred_type


def _parse_header_value(header: str) -> tuple[str, dict[str, str]]:
    name, *parameters = header.lower().split(";")
    pairs = (parameter.partition("=") for parameter in parameters)
    return name.strip(), {key.strip(): value.strip(' \t"') for key, _, value in pairs}


def _parse_quality(text: str) -> float:
    try:
        quality = float(text)
    except ValueError:
        return 1.0
    return min(quality, 1.0) if quality > 0 else 0.0
