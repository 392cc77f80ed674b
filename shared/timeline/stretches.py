"""The parts of a log whose changes a journal holds."""

from typing import NamedTuple

import sqlalchemy as sql
import zstandard

from shared.database import Damaged
from shared.journal.journal import WHOLE_VIEW, Journal
from shared.journal.tables import blocks


class Stretch(NamedTuple):
    """The changes above `after`, up to and including `until`. Unless `after` is 0, a snapshot has the state there."""

    after: int
    until: int


def stretches(journal: Journal) -> list[Stretch]:
    """Oldest first, and at least one. Between two lies a gap."""
    earlier = blocks.alias()
    before = sql.select(sql.func.max(earlier.c.last)).where(earlier.c.log == journal.id, earlier.c.last < blocks.c.last)
    gaps = sql.select(before.scalar_subquery(), blocks.c.last).where(blocks.c.log == journal.id, blocks.c.gap > "")
    found, after, head = [], 0, journal.head().sequence
    for start, end in sorted(journal.database.rows(gaps), key=lambda gap: gap[1]):
        if start:
            found.append(Stretch(after, start))
        after = end
    return [*found, Stretch(after, max(after, head))]


def read_all(journal: Journal) -> None:
    """Fails if a block is damaged or missing."""
    try:
        for reached, until in stretches(journal):
            for run in journal.runs(reached, until):
                if run.start > reached + 1 and journal.view == WHOLE_VIEW:
                    raise Damaged(f"the journal lacks the changes after {reached}: restore or rebuild it")
                reached = run.end
    except zstandard.ZstdError as error:
        raise Damaged(f"a block of the journal is damaged ({error}): restore or rebuild it") from None
