"""Fetches a producer's files into a staging folder."""

import contextlib
import functools
import hashlib
import itertools
import os
import queue
import re
import shutil
import struct
import threading
import time
import uuid
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlencode, urlsplit

import msgspec
import requests

from shared.errors import Outage, Refused
from shared.limits import MOST_STREAMS, SHARE_MANIFEST_BYTES
from shared.retry import retry
from shared.transfer.client import Answer, Client
from shared.transfer.digests import sha256_of
from shared.transfer.faults import Changed, NoRanges, Stopped, fault_of
from shared.transfer.link import Link
from shared.transfer.partial import is_partial, sync, write_at, write_whole
from shared.transfer.ranges import download
from shared.transfer.run import Run, Workers
from shared.transfer.settings import Compression, TransferSettings
from shared.transfer.turns import turn
from shared.transfer.wire import PACKING, SMALL, Entry, Names

T = TypeVar("T")

FIRST_STREAMS = 16
LARGE_AT_ONCE = 32
SYNCED_AT_ONCE = 16
GROUP = range(8, 251)
WRITTEN_AT_ONCE = 256 << 10
# On a faster link, packing takes longer than it saves.
FAST_LINK = 300 << 20
PARTIALS_KEPT_SECONDS = 7 * 24 * 3600

# Whole files with another mark were left by a process that is gone.
_PROCESS = uuid.uuid4().hex[:12]
_WHOLE = re.compile(r"[0-9a-f]{12}-\d+\.whole")
_numbers = itertools.count()


@dataclass(frozen=True, slots=True)
class Pulled:
    """`path` is a whole, checked file on disk, now the caller's to rename or remove. Otherwise `error` says why."""

    name: str
    path: Path | None
    sha256: str | None
    error: str | None


@dataclass(slots=True)
class _Pull:
    results: "queue.SimpleQueue[Pulled]" = field(default_factory=queue.SimpleQueue)
    abandoned: bool = False
    # Once the producer is found to be away, the names not yet asked for fail at once.
    outage: Outage | None = None


@dataclass(slots=True)
class _Want:
    pull: _Pull
    name: str
    restarts: int = 0


@dataclass(slots=True)
class _Content:
    """Bytes that are fetched once, under the first name, for all who want them."""

    sha256: str
    size: int
    wants: list[_Want]


class Puller:
    """`held` gives a local file believed to have some content; `memory` is the file that keeps each host's tuning.

    `known` says which of many digests are worth asking `held` for, where that saves a query for each.
    Threads may pull at the same time, and then share the link and any content that they both want.
    """

    def __init__(
        self,
        base_url: str,
        session: Callable[[], requests.Session],
        staging: Path,
        settings: TransferSettings,
        held: Callable[[str], Path | None],
        memory: Path | None = None,
        known: Callable[[Sequence[str]], Container[str]] = frozenset,
    ) -> None:
        self.run = Run(settings, memory=memory)
        self._url = base_url.rstrip("/") + "/share"
        self._staging = staging
        self._settings = settings
        self._held, self._known = held, known
        self._link = Link(self.run, urlsplit(base_url).netloc, streams=FIRST_STREAMS)
        self._client = Client(session, self._link)
        self._small = Workers(settings.concurrency or MOST_STREAMS)
        self._large = Workers(settings.concurrency or LARGE_AT_ONCE)
        self._syncing = Workers(SYNCED_AT_ONCE)
        self._under_way: dict[str, _Content] = {}
        self._lock = threading.Lock()
        self._swept = False

    def pull(self, names: Sequence[str]) -> Iterator[Pulled]:
        """One result for each distinct name, as it ends."""
        self._sweep()
        pull, waiting = _Pull(), dict.fromkeys(names)
        share = len(waiting) // (self._settings.concurrency or self._link.tuner.streams) + 1
        size = self._settings.pipelining or min(max(share, GROUP[0]), GROUP[-1])
        wants = (_Want(pull, name) for name in waiting)
        while group := list(itertools.islice(wants, size)):
            self._small.submit(self._describe, group)
        try:
            while waiting:
                pulled = self.run.take(pull.results)
                del waiting[pulled.name]
                yield pulled
        except Stopped as stopped:
            yield from (Pulled(name, None, None, str(stopped)) for name in waiting)
        finally:
            with self._lock:
                pull.abandoned = True
            while not pull.results.empty():
                _discard(pull.results.get())
            self._link.remember()

    def close(self) -> None:
        self.run.stop.set()
        self._client.close()

    def _sweep(self) -> None:
        """Not when it is made, since a command that only reads may open the service beside one that runs."""
        swept, self._swept = self._swept, True
        for path in () if swept else self._staging.glob("*"):
            with contextlib.suppress(OSError):
                left = _WHOLE.fullmatch(path.name) and not path.name.startswith(_PROCESS)
                if left or (is_partial(path) and path.stat().st_mtime < time.time() - PARTIALS_KEPT_SECONDS):
                    path.unlink()

    def _describe(self, wants: list[_Want]) -> None:
        pull = wants[0].pull
        if pull.abandoned:
            return
        try:
            if pull.outage:
                raise Outage(str(pull.outage))
            entries = self._briefly(lambda: self._manifest([want.name for want in wants]))
            if digests := [entry.sha256 for entry in entries if entry.sha256]:
                self._staging.mkdir(parents=True, exist_ok=True)
            known = self._known(digests)
        except Exception as error:
            pull.outage = error if isinstance(error, Outage) else None
            for want in wants:
                self._fail(want, error)
            return
        unread, small = [], []
        for want, entry in zip(wants, entries, strict=True):
            if entry.error:
                self._fail(want, Refused(entry.error))
            elif not entry.sha256:
                unread.append(want)
            elif content := self._claim(want, entry.sha256, entry.size):
                if content.size > SMALL:
                    self._large.submit(self._fetch_large, content)
                elif content.sha256 not in known or not self._reuse(content):
                    small.append(content)
        if unread:
            self._small.submit(self._describe, unread)
        batches = list(self._batches(small))
        for batch in batches[1:]:
            self._small.submit(self._fetch_small, batch, first=True)
        if batches:
            self._fetch_small(batches[0])

    def _manifest(self, names: list[str]) -> list[Entry]:
        with self._link.stream(), self._post("manifest", names) as answer:
            body = b"".join(itertools.islice(answer.blocks(), SHARE_MANIFEST_BYTES // self.run.block))
        with contextlib.suppress(msgspec.DecodeError):
            entries = msgspec.json.decode(body, type=list[Entry])
            if [entry.name for entry in entries] == names:
                return entries
        raise Outage("the answer is not a manifest of the files asked for")

    def _claim(self, want: _Want, sha256: str, size: int) -> _Content | None:
        """None if the content is on its way already."""
        with self._lock:
            content = self._under_way.setdefault(sha256, _Content(sha256, size, []))
            content.wants.append(want)
            return content if len(content.wants) == 1 else None

    def _reuse(self, content: _Content) -> bool:
        # Whatever is wrong with the local file, fetching is the cure.
        with contextlib.suppress(Exception):
            held = self._held(content.sha256)
            if held and held.is_file() and held.stat().st_size == content.size:
                self._deliver(content, self._duplicate(held, content.sha256))
                return True
        return False

    def _batches(self, contents: list[_Content]) -> Iterator[list[_Content]]:
        batch: list[_Content] = []
        room = self._link.chunk
        for content in contents:
            if batch and content.size > room and not self._settings.pipelining:
                yield batch
                batch, room = [], self._link.chunk
            batch.append(content)
            room -= content.size
        if batch:
            yield batch

    def _fetch_small(self, batch: list[_Content]) -> None:
        try:
            self._briefly(lambda: self._read_batch(batch))
        except Exception as error:
            for content in batch:
                self._deliver(content, error)

    def _read_batch(self, batch: list[_Content]) -> None:
        """Takes what has arrived out of `batch`. It is handed on in parts, so that placing can begin early."""
        if not batch:
            return
        with self._link.stream(), self._post("batch", [each.wants[0].name for each in batch]) as answer:
            began, total = time.monotonic(), sum(each.size for each in batch)
            while batch:
                part: list[bytes | None] = []
                room = WRITTEN_AT_ONCE
                while room > 0 and len(part) < len(batch):
                    part.append(data := self._read_file(answer))
                    room -= len(data or b"")
                with turn():
                    written = [
                        (content, self._write(content, data)) for content, data in zip(batch, part, strict=False)
                    ]
                del batch[: len(part)]
                # Another thread syncs, so that the files share commits of the disk and hold no stream.
                self._syncing.submit(self._hand_on, written)
            # Reading to the end frees the connection for the next request.
            answer.read(1)
            self._link.finished(total, time.monotonic() - began)

    def _read_file(self, answer: Answer) -> bytes | None:
        header = answer.read(4)
        size = struct.unpack(">i", header)[0] if len(header) == 4 else None
        if size is None or size > SMALL or len(data := answer.read(max(size, 0))) < size:
            raise Outage("the batch was cut short")
        self._link.arrived(len(data))
        return data if size >= 0 else None

    def _hand_on(self, written: list[tuple[_Content, Path | Exception]]) -> None:
        with turn():
            synced = [(content, _synced(result)) for content, result in written]
        for content, result in synced:
            self._deliver(content, result)

    def _fetch_large(self, content: _Content) -> None:
        if self._reuse(content):
            return
        name, path = content.wants[0].name, self._new_path()
        url = f"{self._url}/file?{urlencode({'name': name})}"

        def check(_: Path, sha256: str) -> None:
            if sha256 != content.sha256:
                raise Changed

        try:
            try:
                read = functools.partial(self._client.range, url, self._packing(), size=content.size)
                download(read, self._link, path, name=name, size=content.size, version=content.sha256, check=check)
            except NoRanges:
                with self._link.stream(), self._client.ask("GET", url, self._packing()) as answer:
                    check(path, write_whole(path, self._client.whole(answer)))
        except Exception as error:
            path.unlink(missing_ok=True)
            self._deliver(content, error)
        else:
            self._deliver(content, path)

    def _deliver(self, content: _Content, result: Path | Exception) -> None:
        with self._lock:
            del self._under_way[content.sha256]
        if isinstance(result, Exception):
            for want in content.wants:
                self._fail(want, result)
            return
        first, *others = content.wants
        for want in others:
            try:
                self._put(want, Pulled(want.name, self._duplicate(result, content.sha256), content.sha256, None))
            except (OSError, Changed) as error:
                self._fail(want, error)
        self._put(first, Pulled(first.name, result, content.sha256, None))

    def _fail(self, want: _Want, error: Exception) -> None:
        if isinstance(error, Changed) and want.restarts < min(2, self._settings.retries):
            want.restarts += 1
            self._small.submit(self._describe, [want])
        else:
            self._put(want, Pulled(want.name, None, None, str(fault_of(error))))

    def _put(self, want: _Want, pulled: Pulled) -> None:
        with self._lock:
            if want.pull.abandoned:
                _discard(pulled)
            else:
                want.pull.results.put(pulled)

    def _new_path(self) -> Path:
        return self._staging / f"{_PROCESS}-{next(_numbers)}.whole"

    @contextlib.contextmanager
    def _draft(self) -> Iterator[Path]:
        path = self._new_path()
        try:
            yield path
        except BaseException:
            path.unlink(missing_ok=True)
            raise

    def _write(self, content: _Content, data: bytes | None) -> Path | Exception:
        if data is None or hashlib.sha256(data).hexdigest() != content.sha256:
            return Changed()
        # Each system call hands the interpreter to another thread, and `open` makes four.
        try:
            with self._draft() as path:
                descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
                try:
                    write_at(descriptor, data, 0)
                finally:
                    os.close(descriptor)
        except OSError as error:
            return error
        return path

    def _duplicate(self, source: Path, sha256: str) -> Path:
        with self._draft() as path:
            if sha256_of(shutil.copyfile(source, path)) != sha256:
                raise Changed
            sync(path)
        return path

    def _post(self, route: str, names: list[str]) -> contextlib.AbstractContextManager[Answer]:
        headers = {"Content-Type": "application/json", **self._packing()}
        return self._client.ask("POST", f"{self._url}/{route}", headers, msgspec.json.encode(Names(names)))

    def _packing(self) -> dict[str, str]:
        wanted = self._settings.compression
        return {PACKING: Compression.never if wanted == Compression.auto and self._link.rate > FAST_LINK else wanted}

    def _briefly(self, action: Callable[[], T]) -> T:
        """The caller asks again later, so a producer that is away is not waited for."""
        return retry(action, attempts=min(3, self._settings.retries + 1), stop=self.run.stop)


def _synced(result: Path | Exception) -> Path | Exception:
    if isinstance(result, Path):
        try:
            sync(result)
        except OSError as error:
            result.unlink(missing_ok=True)
            return error
    return result


def _discard(pulled: Pulled) -> None:
    if pulled.path:
        pulled.path.unlink(missing_ok=True)
