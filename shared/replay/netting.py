"""Reduces a window of rows to a few groups of deletes and inserts with the same effect on any store."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from shared.changes import Row
from shared.replay.likeness import likeness
from shared.terms import Quad, split_quad


@dataclass
class Phase:
    """All deletes in any order, then all inserts in any order."""

    deletes: list[Quad] = field(default_factory=list)
    inserts: list[Quad] = field(default_factory=list)


def net(rows: Sequence[Row]) -> list[Phase]:
    """Usually one phase. More follow only where two spellings of what may be one value must keep their order."""
    deleted: set[Quad] = set()
    survivors = []
    for row in reversed(rows):
        quad = row[2:]
        if quad not in deleted:  # a delete undoes all that went before it
            survivors.append(row)
            if row[0] == "D":
                deleted.add(quad)
    survivors.reverse()

    # An IRI has no other spelling, so the last operation on it is all that counts.
    last: dict[Quad, str] = {}
    literals: dict[str, list[Row]] = defaultdict(list)
    for row in survivors:
        if (quote := row.find('"')) < 0:
            last[row[2:]] = row[0]
        else:
            literals[row[2:quote] + row[row.rfind(" ") :]].append(row)

    first = Phase()
    phases = [first]
    for quad, operation in last.items():
        (first.inserts if operation == "A" else first.deletes).append(quad)
    for group in literals.values():
        if len(group) == 1 or all(row[0] == "D" for row in group[:-1]):
            for row in group:
                (first.inserts if row[0] == "A" else first.deletes).append(row[2:])
        else:
            alike: dict[Hashable, list[Row]] = defaultdict(list)
            for row in group:
                alike[likeness(split_quad(row[2:])[2])].append(row)
            for some in alike.values():
                _in_order(some, phases)
    return phases


def _in_order(rows: list[Row], phases: list[Phase]) -> None:
    """Whatever follows an insert waits for the next phase: a store keeps the spelling that it got first."""
    number = 0
    inserted: set[Quad] = set()
    for row in rows:
        quad = row[2:]
        if row[0] == "A" and quad in inserted:
            continue
        if inserted:
            number += 1
            if number == len(phases):
                phases.append(Phase())
        if row[0] == "A":
            phases[number].inserts.append(quad)
            inserted.add(quad)
        else:
            phases[number].deletes.append(quad)
            inserted.clear()
