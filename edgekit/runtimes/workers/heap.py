"""Let another core take a converter's page faults, which can cost more than the conversion."""

from __future__ import annotations

import ctypes
import mmap
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_IS_GLIBC = platform.libc_ver()[0] == "glibc"
# Within what `launch.py` has glibc serve from its heap, and keep there once it is freed.
_BLOCK, _MOST_BYTES = 2**24, 1_000_000_000
_MADV_POPULATE_WRITE = 23  # It changes no byte, so the heap can be in use meanwhile.


@contextmanager
def made_ready(size: float) -> Iterator[None]:
    """On glibc, page in `size` bytes of heap during the block."""
    if not _IS_GLIBC:
        yield
        return
    libc = ctypes.CDLL(None)
    libc.malloc.restype = libc.sbrk.restype = ctypes.c_size_t
    libc.free.argtypes = [ctypes.c_size_t]
    libc.madvise.argtypes = [ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int]
    start = libc.sbrk(0) // mmap.PAGESIZE * mmap.PAGESIZE
    for block in [libc.malloc(_BLOCK) for _ in range(int(min(size, _MOST_BYTES) / _BLOCK))]:
        libc.free(block)
    # One call, because the thread will not get the interpreter back from a converter.
    span = (start, libc.sbrk(0) - start, _MADV_POPULATE_WRITE)
    (paging := threading.Thread(target=libc.madvise, args=span)).start()
    yield
    paging.join()


def hand_back() -> None:
    """Return the heap's free memory to the system, so that a fork need not copy it."""
    if _IS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)
