"""Keeps the C library from hoarding memory that is free."""

import ctypes
import platform

_M_ARENA_MAX = -8
ARENAS = 2


def share_arenas() -> None:
    """glibc keeps up to eight heaps for each core, each as large as it ever was. Call this before threads start."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, ARENAS)
