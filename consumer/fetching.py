"""Pulls pending files in the background, so that a slow one holds up neither triples nor other files."""

import logging
import queue
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Protocol

from consumer.placed import PlacedFiles
from shared.errors import DeltasyncError
from shared.retry import pause_after
from shared.transfer.pull import Pulled
from shared.transfer.serve import ABSENT
from shared.transfer.turns import turn

log = logging.getLogger(__name__)

RETRIED_AT_ONCE = 5000
RETRIES_UNDER_WAY = 4


class Source(Protocol):
    def pull(self, names: Sequence[str]) -> Iterator[Pulled]: ...


class Fetcher:
    def __init__(self, placed: PlacedFiles, source: Source, stopping: threading.Event) -> None:
        self.placed = placed
        self._source, self._stopping = source, stopping
        self._under_way: set[str] = set()
        self._pulls = 0
        self._arrived = threading.Condition()
        self._arrived_at = 0.0  # when a file was last put in place

    def fetch(self, names: Sequence[str], wait: float) -> None:
        """Return when each file is in place or known to be missing, or when none has arrived for `wait` seconds."""
        waiting = self.placed.want(names)
        asked, failures = time.monotonic(), 0

        def left() -> float:
            return max(asked, self._arrived_at) + wait - time.monotonic()

        while waiting and not self._stopping.is_set():
            self._start(waiting)
            with self._arrived:
                while not self._under_way.isdisjoint(waiting) and left() > 0:
                    self._arrived.wait(min(left(), 1.0))
            # A producer that is away has the file all the same, so its triples go on waiting.
            waiting = [name for name, reason in self.placed.reasons(waiting).items() if reason != ABSENT]
            failures += 1
            if left() <= 0 or (waiting and self._stopping.wait(min(left(), pause_after(failures)))):
                break
        if self._stopping.is_set():
            raise DeltasyncError("the service is stopping")

    def retry_due(self) -> bool:
        if self._pulls < RETRIES_UNDER_WAY:
            self._start(list(self.placed.pending(due=time.time(), limit=RETRIED_AT_ONCE + len(self._under_way))))
        return False

    def finish(self) -> dict[str, str]:
        """Give every pending file one more try, and return those that are still pending, with the reasons."""
        for again in (True, False):
            with self._arrived:
                self._arrived.wait_for(lambda: not self._under_way)
            if again:
                self._start(list(self.placed.pending()))
        return self.placed.pending()

    def _start(self, names: Sequence[str]) -> None:
        with self._arrived:
            if not (names := [name for name in names if name not in self._under_way]):
                return
            self._under_way.update(names)
            self._pulls += 1
        arrivals: queue.SimpleQueue[Pulled | None] = queue.SimpleQueue()
        threading.Thread(target=self._place, args=(names, arrivals, time.time()), daemon=True).start()
        threading.Thread(target=self._pull, args=(names, arrivals), daemon=True).start()

    def _pull(self, names: list[str], arrivals: queue.SimpleQueue[Pulled | None]) -> None:
        left = set(names)
        try:
            for pulled in self._source.pull(names):
                left.discard(pulled.name)
                arrivals.put(pulled)
        except (DeltasyncError, OSError) as error:
            for name in left:
                arrivals.put(Pulled(name, None, None, str(error)))
        finally:
            arrivals.put(None)

    def _place(self, names: list[str], arrivals: queue.SimpleQueue[Pulled | None], began: float) -> None:
        """Whatever has arrived goes in together, since each placing costs disk syncs."""
        left, ended = set(names), False
        while not ended:
            waiting = [arrivals.get()]
            with suppress(queue.Empty):
                while True:
                    waiting.append(arrivals.get_nowait())
            ended, arrived = waiting[-1] is None, [pulled for pulled in waiting if pulled]
            progress = False
            try:
                with turn():
                    progress = self.placed.place(arrived, began)
            except Exception as error:  # the files stay pending, and those who wait for them must go on
                log.error("cannot place files: %s", error, exc_info=not isinstance(error, DeltasyncError | OSError))
            done = left if ended else {pulled.name for pulled in arrived}
            with self._arrived:
                self._under_way -= done
                self._pulls -= ended
                if progress:  # a file that keeps arriving and cannot be placed must not prolong the wait
                    self._arrived_at = time.monotonic()
                self._arrived.notify_all()
            left = left - done
