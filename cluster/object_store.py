"""Keeps the object store's pages out of the driver's resident memory."""

import ctypes
import mmap
from pathlib import Path

import psutil

LARGE = 1 << 20  # bytes


def unmap_after(checkpoint: bytes | None) -> None:
    """Each checkpoint passes through other pages of the store, which would stay mapped, and count as the driver's.

    The mapping is shared, so no content is lost: a page that is read again comes back.
    """
    if psutil.LINUX and checkpoint and len(checkpoint) > LARGE:
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            span, permissions, *_ = line.split()
            if permissions.endswith(b"s") and b"/plasma" in line:
                start, end = (int(address, 16) for address in span.split(b"-"))
                ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)
