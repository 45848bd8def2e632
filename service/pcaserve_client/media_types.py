"""The media types of tables, and their file extensions."""

from pathlib import PurePath

from pcaserve_client.errors import UnsupportedType

JSON = "application/json"
CSV = "text/csv"
TSV = "text/tab-separated-values"
NPY = "application/x-npy"
ARROW = "application/vnd.apache.arrow.stream"
ARROW_FILE = "application/vnd.apache.arrow.file"
PARQUET = "application/vnd.apache.parquet"
NDJSON = "application/x-ndjson"
XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
SPARSE = "application/x-scipy-sparse"

EXTENSIONS = {
    JSON: (".json",),
    CSV: (".csv", ".txt", ".data", ".dat"),
    TSV: (".tsv", ".tab"),
    NPY: (".npy",),
    ARROW: (".arrows",),
    ARROW_FILE: (".arrow", ".feather", ".ipc"),
    PARQUET: (".parquet", ".pq", ".parquet.gzip"),  # pandas' name for Parquet with gzip-compressed pages
    NDJSON: (".jsonl", ".ndjson"),
    XLSX: (".xlsx", ".xlsm"),
    SPARSE: (".npz",),
}


def get_media_type(filename: str) -> str:
    """Return the media type of a file name's extension, ignoring a final `.gz`."""
    name = PurePath(filename.lower().removesuffix(".gz")).name
    for media_type, extensions in EXTENSIONS.items():
        if name.endswith(extensions):
            return media_type
    extension_list = ", ".join(extension for extensions in EXTENSIONS.values() for extension in extensions)
    raise UnsupportedType("unsupported_media_type", f"The file name {filename!r} must end in one of {extension_list}.")
