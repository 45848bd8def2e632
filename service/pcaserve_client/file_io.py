"""Atomic writing of output files."""

import os
from pathlib import Path

from pcaserve_client.upload import FilePath


def write_file(file: FilePath, content: bytes, is_private: bool = False) -> None:
    """Write `content` atomically, so that a failure leaves an existing file intact.

    A replaced file keeps its mode. A new file is readable by its owner only if `is_private` is true.
    """
    path = Path(file)
    if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
        path.write_bytes(content)
        return
    path = path.resolve()
    temporary_path = path.with_name(f".{os.urandom(8).hex()}.part")
    try:
        temporary_path.touch(path.stat().st_mode if path.exists() else 0o600 if is_private else 0o666, exist_ok=False)
        temporary_path.write_bytes(content)
        temporary_path.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(file)) from None
    finally:
        temporary_path.unlink(missing_ok=True)
