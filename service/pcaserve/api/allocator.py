"""Tuning of glibc's allocator. With other C libraries, the tuning is skipped."""

import ctypes
import io
import mmap
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_MMAP_THRESHOLD_BYTES = 2**24
_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
# `bytes(size)` clears the memory, which takes a tenth of the time of a binary batch.
_allocate_bytes = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p, ctypes.c_ssize_t)(
    ("PyBytes_FromStringAndSize", ctypes.pythonapi)
)


def tune_heap() -> None:
    if _glibc:
        # By default each thread has an arena, and each arena retains the memory of its largest request.
        _glibc.mallopt(_M_ARENA_MAX, 1)
        # Otherwise a batch of a few megabytes spends a third of its time in page faults.
        _glibc.mallopt(_M_MMAP_THRESHOLD, _MMAP_THRESHOLD_BYTES)
        _glibc.mallopt(_M_TRIM_THRESHOLD, 2**26)


def allocate_buffer(size: int) -> io.BytesIO:
    """Return `size` uninitialized bytes, which the caller must overwrite. Memory is committed as it is written."""
    buffer = io.BytesIO(_allocate_bytes(None, size))
    if _glibc and size >= _MMAP_THRESHOLD_BYTES:
        # Request huge pages, as NumPy does. With small pages, page faults are 80% of the time to fill it.
        address = ctypes.addressof(ctypes.c_char.from_buffer(buffer.getbuffer()))
        _glibc.madvise(ctypes.c_void_p(address - address % mmap.PAGESIZE), ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)
    return buffer


def trim_heap() -> None:
    """Return free pages to the kernel. Later requests fault them in again, so call it only after a very large one."""
    if _glibc:
        _glibc.malloc_trim(0)
