"""What a log says the data is."""

from collections.abc import Iterable, Iterator

from shared.changes import Row
from shared.identity import identity
from shared.journal.journal import Journal
from shared.spool import Spool, partition
from shared.terms import Quad


def state_at(journal: Journal, sequence: int) -> Iterator[list[Quad]]:
    """The quads that hold after change `sequence`, in batches."""
    return state_of(run.rows() for run in journal.runs(0, sequence))


def state_of(batches: Iterable[list[Row]]) -> Iterator[list[Quad]]:
    """A quad keeps the spelling of the insert that brought it in, as it does in a store."""
    rows = Spool()
    for batch in batches:
        rows.extend(batch)
    for part in partition(rows, lambda row: identity(row[2:])):
        held: dict[Quad, Quad] = {}
        for row in part:
            quad = row[2:]
            if row[0] == "A":
                held.setdefault(identity(quad), quad)
            else:
                held.pop(identity(quad), None)
        yield list(held.values())
