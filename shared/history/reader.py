"""Reads changes back from a history graph. The chain proves each commit exact, or shows that it is not."""

import hashlib
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from shared import changes
from shared.changes import Commit, Position, Run, chain
from shared.errors import Diverged, Refused
from shared.history.claim import holds_anything
from shared.history.triples import History
from shared.journal.blocks import BLOCK_CHARACTERS
from shared.spool import Spool
from shared.stores.protocol import Store
from shared.terms import Term, value_of
from shared.vocabulary import DE, HISTORY_GRAPH, NIL, POSITIONS

PAGE_CHANGES = 1000
PAGES_AT_ONCE = 3

_Page = tuple[dict[int, str], dict[int, Commit]]  # changes, and commits by their first change


class Incomplete(Diverged):
    """The graph lacks a change or a commit, or has one that the chain does not vouch for."""


def logs_in(store: Store) -> dict[str, list[Position]]:
    """The logs that have history in the store, each with the positions that any service has noted there."""
    query = f"SELECT ?s ?p ?o WHERE {{ GRAPH {POSITIONS} {{ ?s ?p ?o }} FILTER(STRSTARTS(STR(?s), 'urn:deltasync:')) }}"
    marks = [row for row in store.select(query) if row["p"] in (f"<{DE}historyPosition>", f"<{DE}replicaPosition>")]
    found: dict[str, list[Position]] = {}
    for row in marks:
        log, (sequence, chained) = row["s"].split(":")[2], value_of(row["o"]).split()
        found.setdefault(log, []).append(Position(log, int(sequence), chained))
    # A copy of the history graph alone has no positions.
    for row in store.select(f"SELECT ?o WHERE {{ GRAPH <{HISTORY_GRAPH}> {{ ?s <{DE}commit> ?o }} }} LIMIT 1"):
        found.setdefault(value_of(row["o"]).split()[0], [])
    return found


class HistoryReader:
    """Asks for changes by their IRIs, so it needs no sorting or offsets, which Virtuoso refuses past its row cap."""

    def __init__(self, store: Store, log: str) -> None:
        self._store, own = store, History(log, first=False)
        self.history = own if holds_anything(store, own.graph) else History(log)
        self._size = PAGE_CHANGES

    def runs(self, after: Position) -> Iterator[Run]:
        """Whole commits from there to the graph's end. Raises `Incomplete` where it has more that cannot be used."""
        chained, commit = after.hash, None
        for sequence, text, begun in self._changes(after.sequence + 1):
            if not commit:
                if not (commit := begun):
                    raise Incomplete(f"the history graph lacks the commit that begins with change {sequence}")
                texts, held, size = Spool(), [], 0
                digest = hashlib.sha256((commit.salt or "").encode())
            if not text:
                raise Incomplete(f"the history graph lacks change {sequence}, or a part of it")
            held.append(text)
            if (size := size + len(text)) >= BLOCK_CHARACTERS or sequence == commit.last:
                texts.append(joined := "".join(held))
                digest.update(joined.encode())
                held, size = [], 0
            if sequence == commit.last:
                start = commit.first
                if chain(chained, start, sequence, commit.time, commit.origin, digest.hexdigest()) != commit.hash:
                    raise Incomplete(f"the history graph's changes {start} to {sequence} do not match the log's chain")
                for joined in texts:
                    yield (run := Run(commit, start, start + changes.count_changes(joined) - 1, joined))
                    start = run.end + 1
                chained, commit = commit.hash, None
        if commit:
            raise Incomplete(f"the history graph lacks the end of changes {commit.first} to {commit.last}")

    def _changes(self, first: int) -> Iterator[tuple[int, str | None, Commit | None]]:
        """Every number up to the last that the graph knows of before a page without any."""
        with ThreadPoolExecutor(PAGES_AT_ONCE) as pool:
            pages: deque[Future[_Page]] = deque()
            asked = first
            while True:
                while len(pages) < PAGES_AT_ONCE:
                    pages.append(pool.submit(self._page, range(asked, asked + PAGE_CHANGES)))
                    asked += PAGE_CHANGES
                texts, commits = pages.popleft().result()
                if not texts and not commits:
                    return
                last = max([*texts, *commits])
                yield from ((each, texts.get(each), commits.get(each)) for each in range(first, last + 1))
                first = last + 1

    def _page(self, numbers: range) -> _Page:
        texts: dict[int, str] = {}
        commits: dict[int, Commit] = {}
        while some := numbers[: self._size]:
            try:
                texts |= self._texts(some)
                commits |= self._commits(some)
                numbers = numbers[len(some) :]
            except Refused:  # a lower row cap than Virtuoso's usual one, or an answer that is too large
                if len(some) == 1:
                    raise
                self._size = len(some) // 2
        return texts, commits

    def _texts(self, numbers: range) -> dict[int, str]:
        subjects = {self.history.change_iri(number): number for number in numbers}
        query = (
            f"PREFIX de: <{DE}> SELECT ?c ?g ?s ?p ?old ?new ?oldText ?newText ?about WHERE {{ "
            f"VALUES ?c {{ {' '.join(subjects)} }} GRAPH {self.history.graph} {{ "
            "?c de:graph ?g; de:aboutURI ?s; de:aboutProp ?p; de:oldValue ?old; de:newValue ?new "
            "OPTIONAL { ?c de:oldText ?oldText } OPTIONAL { ?c de:newText ?newText } "
            "OPTIONAL { ?c de:aboutText ?about } } }"
        )
        return {subjects[row["c"]]: _text(row) for row in self._store.select(query)}

    def _commits(self, numbers: range) -> dict[int, Commit]:
        subjects = " ".join(map(self.history.commit_iri, numbers))
        query = f"SELECT ?o WHERE {{ VALUES ?c {{ {subjects} }} GRAPH {self.history.graph} {{ ?c <{DE}commit> ?o }} }}"
        found = (self.history.read_commit(value_of(row["o"])) for row in self._store.select(query))
        return {commit.first: commit for commit in found if commit}


def _text(row: dict[str, Term]) -> str:
    subject, predicate, graph = value_of(row["about"]).split(" ") if "about" in row else (row["s"], row["p"], row["g"])

    def quad(side: str) -> str:
        value = value_of(row[f"{side}Text"]) if f"{side}Text" in row else row[side] != NIL and row[side]
        return f"{subject} {predicate} {value} {graph}" if value else ""

    old, new = quad("old"), quad("new")
    return changes.update(old, new) if old and new else changes.delete(old) if old else changes.insert(new)
