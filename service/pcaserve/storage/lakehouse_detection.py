"""Detection of table formats, whose directories also contain the files of deleted and replaced rows."""

from pcaserve.errors import UnsupportedType
from pcaserve.storage.data_roots import canonicalize_path
from pcaserve.storage.source_file import get_store

MARKER_NAMES = frozenset(("_delta_log", ".hoodie", "metadata"))


def is_delta_table(directory: str) -> bool:
    """Return whether `directory` is the root of a Delta Lake table. Raise if it is an Iceberg or Hudi table."""
    store = get_store(directory)

    def find_directory(name: str) -> str | None:
        path = canonicalize_path(f"{directory.rstrip('/')}/{name}")
        file_info = store.get_file_info(path)
        return path if file_info and file_info.is_directory else None

    # Checked first, because a table can also have Iceberg or Hudi metadata for other engines (UniForm).
    if find_directory("_delta_log"):
        return True
    if find_directory(".hoodie"):
        raise _build_unsupported_error(directory, "Apache Hudi")
    entries = store.list_directory(path) if (path := find_directory("metadata")) else []
    if any(".metadata.json" in name for name, _ in entries):
        raise _build_unsupported_error(directory, "Apache Iceberg")
    return False


def _build_unsupported_error(directory: str, format_name: str) -> UnsupportedType:
    message = f"{directory} is an {format_name} table, which is not supported: its files can contain deleted rows."
    return UnsupportedType("unsupported_table_format", message, hint="Export it to Parquet or Delta Lake.")
