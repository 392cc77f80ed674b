"""glibc keeps what each thread has freed, so a service with many threads would swell for hours."""

import ctypes

TRIM_SECONDS = 20


def trim() -> None:
    """Give freed memory back to the system. Other C libraries do that by themselves, and have no such call."""
    if malloc_trim := getattr(_C, "malloc_trim", None):
        malloc_trim(0)


_C = ctypes.CDLL(None)
