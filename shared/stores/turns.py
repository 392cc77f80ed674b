"""A lock that threads of one party hold together."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager


class Turns:
    """In the order of arrival, so that a busy party keeps nobody out for long."""

    def __init__(self) -> None:
        self._line: deque[list[str | None]] = deque()  # those who hold it, and behind them those who wait
        self._moved = threading.Condition()

    @contextmanager
    def taken(self, party: str | None = None) -> Iterator[None]:
        """Without a party, alone."""
        with self._moved:
            if not (party and self._line and self._line[-1][0] == party):
                self._line.append([])
            (group := self._line[-1]).append(party)
        try:
            with self._moved:
                self._moved.wait_for(lambda: self._line[0] is group)
            yield
        finally:
            with self._moved:
                group.pop()
                if not group:
                    self._line.remove(group)  # no other is empty, and so equal to it
                    self._moved.notify_all()
