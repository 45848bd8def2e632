"""Files on local disks and on S3, and the data roots that confine their paths."""

from pcaserve.storage.base import build_destination_exists_error
from pcaserve.storage.data_roots import DataRoots, is_remote
from pcaserve.storage.source_file import SourceFile, get_store

__all__ = ["DataRoots", "SourceFile", "build_destination_exists_error", "get_store", "is_remote"]
