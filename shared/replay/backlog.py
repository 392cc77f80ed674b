"""A long stretch of the log, regrouped by subject so that it can be netted as one window in bounded memory.

Most of what a long log of edits inserts it also deletes, and deletes are a store's slowest writes.
"""

import math
import time
from collections.abc import Callable, Iterator

from shared.changes import Position, Row, rows_of
from shared.journal.buckets import BUCKETS, Buckets
from shared.journal.journal import Journal, in_blocks

FEWEST_CHANGES = 15_000
MOST_CHANGES = 5_000_000  # a crash repeats no more than this
PART_ROWS = 18_000
FEWEST_DELETES = 0.05  # with fewer, writing at once beats waiting for the rest
SAMPLE_CHANGES = 2000
PATIENCE_SECONDS = 2.0


def pays(journal: Journal, after: int) -> bool:
    head = journal.head().sequence
    if head - after < FEWEST_CHANGES:
        return False
    sample = [row for run in journal.runs(max(after, head - SAMPLE_CHANGES), head) for row in run.rows()]
    return sum(row[0] == "D" for row in sample) > FEWEST_DELETES * len(sample)


class Backlog:
    """The changes after `after`, and those that arrive for as long as `more_coming` says that some are on their way."""

    def __init__(self, journal: Journal, after: int, more_coming: Callable[[], bool]) -> None:
        self.end = Position(journal.id, after)
        self._rows = Buckets(skip=2)
        limit, grew = after + MOST_CHANGES, math.inf
        while self.end.sequence < limit and time.monotonic() - grew < PATIENCE_SECONDS:
            coming = more_coming()
            head = journal.wait(self.end.sequence, 0.05 if coming else 0).sequence
            for runs, _ in in_blocks(journal.runs(self.end.sequence, min(head, limit))):
                self._rows.add(rows_of("".join([run.text for run in runs])))
                self.end = Position(journal.id, runs[-1].end, runs[-1].commit.hash)
                grew = time.monotonic()
            if not coming and not more_coming():
                break

    def parts(self) -> Iterator[list[Row]]:
        """No two have a subject in common, and each keeps the order of its rows."""
        part: list[Row] = []
        for bucket in range(BUCKETS):
            part += self._rows[bucket]
            if len(part) >= PART_ROWS:
                yield part
                part = []
        yield part
