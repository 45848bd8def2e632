"""Reads and writes tables in every supported format. Polars, PyArrow and SciPy are imported on first use."""

from pcaserve.tables.codec import open_table, read_polars_frame, read_table, write_table
from pcaserve.tables.decoding import decompress_body
from pcaserve.tables.format_registry import FORMATS, REQUEST_TYPES, RESPONSE_TYPES, negotiate_response_type
from pcaserve.tables.formats.json.writer import write_json
from pcaserve.tables.options import ReadOptions
from pcaserve.tables.series import read_booleans, read_categories, read_series
from pcaserve.tables.table import (
    ByteChunks,
    Cells,
    Dtype,
    ExpectedColumns,
    OutputTable,
    Table,
    TableDocument,
    get_positional_names,
)
from pcaserve_client.media_types import (
    ARROW,
    ARROW_FILE,
    CSV,
    JSON,
    NDJSON,
    NPY,
    PARQUET,
    SPARSE,
    TSV,
    XLSX,
    get_media_type,
)

__all__ = [
    "ARROW",
    "ARROW_FILE",
    "CSV",
    "FORMATS",
    "JSON",
    "NDJSON",
    "NPY",
    "PARQUET",
    "REQUEST_TYPES",
    "RESPONSE_TYPES",
    "SPARSE",
    "TSV",
    "XLSX",
    "ByteChunks",
    "Cells",
    "Dtype",
    "ExpectedColumns",
    "OutputTable",
    "ReadOptions",
    "Table",
    "TableDocument",
    "decompress_body",
    "get_media_type",
    "get_positional_names",
    "negotiate_response_type",
    "open_table",
    "read_booleans",
    "read_categories",
    "read_polars_frame",
    "read_series",
    "read_table",
    "write_json",
    "write_table",
]
