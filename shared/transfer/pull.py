"""Fetches a producer's files into a staging folder."""

import hashlib
import os
import shutil
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import requests

from shared.transfer.digests import sha256_of
from shared.transfer.settings import TransferSettings
from shared.transfer.wire import Entry


@dataclass(frozen=True, slots=True)
class Pulled:
    """`path` is a whole, checked file on disk, now the caller's to rename or remove. Otherwise `error` says why."""

    name: str
    path: Path | None
    sha256: str | None
    error: str | None


class Puller:
    """`held` gives a local file believed to have some content; `memory` is the file that keeps each host's tuning."""

    def __init__(
        self,
        base_url: str,
        session: Callable[[], requests.Session],
        staging: Path,
        settings: TransferSettings,
        held: Callable[[str], Path | None],
        memory: Path | None = None,
    ) -> None:
        self._url = base_url.rstrip("/") + "/share"
        self._session = session
        self._staging = staging
        self._held = held
        self._closed = threading.Event()

    def pull(self, names: Sequence[str]) -> Iterator[Pulled]:
        with self._session() as session:
            for name in dict.fromkeys(names):
                path = self._staging / uuid.uuid4().hex
                try:
                    pulled = Pulled(name, path, self._fetch(session, name, path), None)
                except (OSError, msgspec.DecodeError) as error:
                    path.unlink(missing_ok=True)
                    pulled = Pulled(name, None, None, str(error))
                yield pulled

    def close(self) -> None:
        self._closed.set()

    def _fetch(self, session: requests.Session, name: str, path: Path) -> str:
        entry = Entry(name)
        while not entry.sha256:
            answer = session.post(f"{self._url}/manifest", json={"names": [name]}, timeout=30)
            answer.raise_for_status()
            [entry] = msgspec.json.decode(answer.content, type=list[Entry])
            if entry.error or self._closed.is_set():
                raise OSError(entry.error or "stopped")
        self._staging.mkdir(parents=True, exist_ok=True)
        held = self._held(entry.sha256)
        if held and held.is_file() and sha256_of(shutil.copyfile(held, path)) == entry.sha256:
            with path.open("rb") as copy:
                os.fsync(copy.fileno())
            return entry.sha256
        digest = hashlib.sha256()
        with session.get(f"{self._url}/file", params={"name": name}, stream=True, timeout=30) as answer:
            answer.raise_for_status()
            with path.open("wb") as file:
                for block in answer.iter_content(1 << 20):
                    if self._closed.is_set():
                        raise OSError("stopped")
                    digest.update(block)
                    file.write(block)
                file.flush()
                os.fsync(file.fileno())
        if digest.hexdigest() != entry.sha256:
            raise OSError("it changed while it was fetched")
        return entry.sha256
