"""Opens the ZIP container of a workbook or a sparse matrix."""

import io
import zlib
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

from pcaserve.tables.context import ReadContext

# The exceptions that a corrupt archive or member causes.
ARCHIVE_ERRORS = ValueError, LookupError, ArithmeticError, RuntimeError, OSError, EOFError, BadZipFile, zlib.error


def open_archive(body: bytes, context: ReadContext) -> ZipFile:
    """Open `body` after checking the declared size of its members, beyond which `zipfile` does not read."""
    archive = ZipFile(io.BytesIO(body))
    context.check_decompressed_size(sum(member.file_size for member in archive.infolist()))
    for member in archive.infolist():
        if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
            raise ValueError(f"{member.filename} has an unsupported compression method")
    return archive
