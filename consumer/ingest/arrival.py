"""Whether a file is there, whole and unharmed."""

import hashlib
import math
import os
import stat
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import length_hint
from typing import Any

from consumer.ingest.notices import Notice
from consumer.ingest.repository import File
from consumer.queues.extras import needing
from shared.errors import BadInput, DeltasyncError
from shared.limits import MB

with needing("ingestd"):
    from zlib_ng import zlib_ng  # its Adler-32 is several times as fast as zlib's

CHUNK = 1 << 18
SMALL_BYTES = 16_000  # Adler-32 is weak on short files
READERS = 8
# A second thread pays from so many bytes, and more only once reading has proved slow.
SHARED_BYTES = 100 * MB
SLOW_SECONDS = 0.015

_readers = ThreadPoolExecutor(READERS - 1, "arrival")


class NotYet(DeltasyncError):
    """This one message may succeed later, and others need not wait for it."""


def faults_of(files: Sequence[File]) -> list[DeltasyncError | None]:
    """What is wrong with each, if anything. The sound ones get their size."""
    faults: list[DeltasyncError | None] = [None] * len(files)
    left, slow = iter(range(len(files))), time.monotonic() + SLOW_SECONDS

    def check(until: float = math.inf) -> None:
        while time.monotonic() < until and (place := next(left, None)) is not None:
            try:
                files[place].size = _arrived_size(files[place].notice, files[place].place)
            except DeltasyncError as error:
                faults[place] = error

    others = [_readers.submit(check)] if sum(file.notice.size or 0 for file in files) > SHARED_BYTES else []
    if all(file.place.isLocal for file in files):
        check(until=slow)
    others += [_readers.submit(check) for _ in range(min(length_hint(left), READERS - 1 - len(others)))]
    check()
    for each in others:
        each.result()
    return faults


def _arrived_size(notice: Notice, place: Any) -> int:
    """The size of the file at `place`, which is a Butler `ResourcePath`."""
    try:
        path = place.ospath if place.isLocal else None
        if path and not stat.S_ISREG((status := os.stat(path)).st_mode):
            raise BadInput(f"{place} is no file")
        size: int = status.st_size if path else place.size()
        if notice.size is not None and size != notice.size:
            kind = NotYet if size < notice.size else BadInput
            raise kind(f"{place} has {size} bytes, and the message says {notice.size}")
        if notice.adler32 is not None or notice.md5 is not None:
            with open(path, "rb", buffering=0) if path else place.open("rb") as file:
                read = partial(file.read, min(size + 1, CHUNK if path else 64 * CHUNK))
                _check_content(notice, place, size, iter(read, b""))
    except FileNotFoundError:
        raise NotYet(f"{place} has not arrived") from None
    except DeltasyncError:
        raise
    except Exception as error:  # each kind of remote store has errors of its own
        raise NotYet(f"{place} cannot be read: {error}") from None
    return size


def _check_content(notice: Notice, place: Any, size: int, chunks: Iterable[bytes]) -> None:
    """MD5 takes 20 times as long, so in a large file Adler-32 stands for both, as in Rucio's own client."""
    by_md5 = notice.md5 is not None and (notice.adler32 is None or size <= SMALL_BYTES)
    adler32, md5 = 1, hashlib.md5(usedforsecurity=False)
    for data in chunks:
        adler32 = zlib_ng.adler32(data, adler32)
        if by_md5:
            md5.update(data)
    if notice.adler32 not in (None, adler32):
        raise BadInput(f"{place} has the Adler-32 {adler32:08x}, and the message says {notice.adler32:08x}")
    if by_md5 and int.from_bytes(md5.digest()) != notice.md5:
        raise BadInput(f"{place} has the MD5 {md5.hexdigest()}, and the message says {notice.md5:032x}")
