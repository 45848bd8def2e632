"""The formats that are read and written block by block. This package partitions files; `tables` parses them."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from pcaserve.datasets.formats.base import FileFormat
from pcaserve.errors import UnsupportedType
from pcaserve.storage import SourceFile
from pcaserve.tables import ARROW, ARROW_FILE, CSV, NPY, PARQUET, TSV, get_media_type
from pcaserve.tables.format_registry import FORMATS
lazy import pcaserve.datasets.formats.arrow as arrow_format
lazy import pcaserve.datasets.formats.csv as csv_format
lazy import pcaserve.datasets.formats.npy as npy_format
lazy import pcaserve.datasets.formats.parquet as parquet_format

# Each lambda defers an import, so that the server process does not load PyArrow.
_FILE_FORMATS: dict[str, Callable[[], FileFormat]] = {
    PARQUET: lambda: parquet_format,
    CSV: lambda: csv_format,
    TSV: lambda: csv_format,
    NPY: lambda: npy_format,
    ARROW: lambda: arrow_format.STREAM_FORMAT,
    ARROW_FILE: lambda: arrow_format.FILE_FORMAT,
}
_SOURCE_TYPES = [name for name, table_format in FORMATS.items() if table_format.is_partitioned]
_GZIP_TYPES = [name for name, table_format in FORMATS.items() if table_format.allows_gzip]
_DESTINATION_TYPES = [name for name, table_format in FORMATS.items() if table_format.is_destination]
_GLOB_HINT = "To select among the files of a directory, use a glob such as directory/*.parquet."


def get_file_format(file_name: str) -> FileFormat:
    """Return the format of a validated file. Only Parquet files may have an unknown extension."""
    return _FILE_FORMATS[_find_media_type(file_name) or PARQUET]()


def validate_source_formats(files: Sequence[SourceFile]) -> None:
    """Raise `UnsupportedType` unless all `files` have the same supported format. Skipping some would omit rows."""
    first_type = _detect_media_type(files[0])
    for file in files:
        if (media_type := _detect_media_type(file)) is None:
            message = (
                f"{file.name} is not a Parquet file, so its name must end in one of {_list_extensions(_SOURCE_TYPES)}; "
                f"{_list_extensions(_GZIP_TYPES)} may be followed by .gz."
            )
            raise UnsupportedType("unsupported_media_type", message, hint=_GLOB_HINT, file=file.name)
        if media_type != first_type:
            message = f"{files[0].name} and {file.name} have different formats, and may contain the same rows."
            raise UnsupportedType("mixed_formats", message, hint=_GLOB_HINT, file=file.name)


def validate_destination_format(file_name: str) -> None:
    if file_name.lower().endswith((".gz", "/")) or _find_media_type(file_name) not in _DESTINATION_TYPES:
        message = f"The destination {file_name!r} must be a file that ends in {_list_extensions(_DESTINATION_TYPES)}."
        raise UnsupportedType("unsupported_media_type", message, option="destination")


def _detect_media_type(file: SourceFile) -> str | None:
    """Return the media type by extension, or else by Parquet's magic number, since Hive writes no extension."""
    if media_type := _find_media_type(file.name):
        return media_type
    with file.open() as stream:
        return PARQUET if stream.read(4) == b"PAR1" else None


def _find_media_type(file_name: str) -> str | None:
    """Return the media type of `file_name` if it can be partitioned."""
    with suppress(UnsupportedType):
        media_type = get_media_type(file_name)
        if media_type in (_GZIP_TYPES if file_name.lower().endswith(".gz") else _SOURCE_TYPES):
            return media_type
    return None


def _list_extensions(media_types: Iterable[str]) -> str:
    return ", ".join([*FORMATS[media_type].extensions for media_type in media_types])
