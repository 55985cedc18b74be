"""Tuning of the glibc allocator for training and inference."""

import ctypes
import platform

# Parameter numbers of mallopt(3), from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_INT_MAX = 2**31 - 1


def disable_malloc_trim() -> None:
    """Stop glibc from returning freed memory to the operating system.

    Page faults on large activations at every step halve the speed of the unfused operators. The setting is
    process-wide and irreversible, so call this only in processes that endec started.
    """
    libc_name, _ = platform.libc_ver()
    if libc_name != "glibc":
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, _INT_MAX)
