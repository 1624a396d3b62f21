"""Keeps freed memory in the process.

XLA's CPU backend takes each step's scratch space from `malloc`. By default glibc hands a block of that size
back to the kernel when it is freed, and the next step faults every page in again, at up to 40% of its time.
"""

import ctypes
import os
import platform

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3  # from malloc.h
MEGABYTE = 2**20


def keep_freed_memory() -> None:
    """glibc's own settings win."""
    if platform.libc_ver()[0] != "glibc" or any(name.startswith("MALLOC_") for name in os.environ):
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(M_MMAP_THRESHOLD, 1024 * MEGABYTE)
    mallopt(M_TRIM_THRESHOLD, 1024 * MEGABYTE)
    mallopt(M_TOP_PAD, 256 * MEGABYTE)
