"""Counts and times of requests, by route."""

import threading
import time
from bisect import bisect_left
from dataclasses import dataclass, field

BOUNDS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0)


@dataclass
class Answers:
    """`buckets` counts the answers that took up to each of `BOUNDS` seconds, then the slower ones."""

    buckets: list[int] = field(default_factory=lambda: [0] * (len(BOUNDS) + 1))
    seconds: float = 0
    latest: float = 0


class Traffic:
    def __init__(self) -> None:
        self._answers: dict[tuple[str, int], Answers] = {}
        self._lock = threading.Lock()

    def add(self, route: str, status: int, seconds: float) -> None:
        with self._lock:
            answers = self._answers.get((route, status)) or self._answers.setdefault((route, status), Answers())
            answers.buckets[bisect_left(BOUNDS, seconds)] += 1
            answers.seconds += seconds
            answers.latest = time.time()

    def answers(self) -> dict[tuple[str, int], Answers]:
        """By route and status."""
        with self._lock:
            return {key: Answers(each.buckets[:], each.seconds, each.latest) for key, each in self._answers.items()}
