"""Replay as a consumer does it: into mapped graphs, within what it owns, files first."""

from typing import TYPE_CHECKING

from shared.changes import Row, Run
from shared.files import FileIndex, typing_changes
from shared.journal.journal import Journal
from shared.journal.state import state_at
from shared.replay.netting import Phase
from shared.replay.replayer import Replayer
from shared.terms import Quad
from shared.vocabulary import FILE

if TYPE_CHECKING:
    from consumer.ownership import Ownership
    from consumer.service import Consumer


class Replica(Replayer):
    def __init__(self, consumer: "Consumer", journal: Journal, ownership: "Ownership") -> None:
        super().__init__(journal, consumer.store, consumer.notes, consumer.aside, consumer.journal.id)
        self.ownership = ownership
        self.index = FileIndex(journal)
        self.fetcher = consumer.fetcher
        self._file_wait = consumer.settings.file_wait
        self._swept = False

    def step(self) -> bool:
        with self.lock:
            if self.fetcher and not self._swept:
                self._sweep()
            return super().step()

    def before(self, runs: list[Run]) -> None:
        if self.fetcher:
            last = {(change.subject, change.graph): (name, change.new) for name, change in typing_changes(runs)}
            if names := [name for name, value in last.values() if value == FILE]:
                self.fetcher.fetch(list(dict.fromkeys(names)), self._file_wait)

    def applied(self, runs: list[Run]) -> None:
        self._swept, swept = False, self._swept  # a failure here is made up for by a sweep
        self._remove_dead([name for name, change in typing_changes(runs) if change.old == FILE], runs[-1].end)
        self._swept = swept

    def rows_for_store(self, rows: list[Row]) -> list[Row]:
        return self.ownership.rows_for_store(rows)

    def in_store(self, quad: Quad) -> Quad:
        return self.ownership.mapping.quad(quad)

    def take_out(self) -> None:
        """Remove from the store and the files folder all that this log put there."""
        with self.lock:
            applied = self.sequence
            for quads in state_at(self.journal, applied):
                self.write([Phase(deletes=list(map(self.in_store, quads)))])
            # The window after the position may have been written in part.
            begun = [self.in_store(row[2:]) for run in self.window(applied) for row in run.rows() if row[0] == "A"]
            self.write([Phase(deletes=begun)])
            for names in self.index.names():
                if self.fetcher:
                    self.fetcher.placed.remove(names)
            self.mark.remove()

    def forget(self) -> None:
        super().forget()
        self.index.drop()
        self.ownership.forget()

    def _remove_dead(self, names: list[str], applied: int) -> None:
        if self.fetcher and (dead := set(names) - self.index.needed(names, applied)):
            self.fetcher.placed.remove(dead)

    def _sweep(self) -> None:
        """Make up for a crash between position and removal, and for a files folder that is new."""
        assert self.fetcher
        placed, applied = self.fetcher.placed, self.sequence
        for names in self.index.names():
            known = placed.records(names)
            self._remove_dead(list(known), applied)
            if missing := self.index.settled(names, applied) - set(known):
                placed.want(missing)
        self._swept = True
