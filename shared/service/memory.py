"""glibc keeps what each thread has freed, so a service with many threads would swell for hours."""

import ctypes
import platform

ARENAS = 2
TRIM_SECONDS = 20

_M_ARENA_MAX = -8
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def share_arenas() -> None:
    """By default it has eight heaps for each core, each as large as it ever was. Call this before threads start."""
    if _GLIBC:
        _GLIBC.mallopt(_M_ARENA_MAX, ARENAS)


def trim() -> None:
    """Give freed memory back to the system."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
