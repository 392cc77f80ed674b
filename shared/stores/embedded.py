"""Oxigraph, in this process."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pyoxigraph
from pyoxigraph import NamedNode, RdfFormat

from shared.errors import Outage, Refused
from shared.limits import MB
from shared.stores.protocol import Batch, as_forgetting, as_nquads, as_turtle, as_update, batches
from shared.terms import Quad, Term, from_oxigraph

# The bulk loader is several times faster than a transaction, but costs a set of new files each time.
BULK_CHARACTERS = MB


class EmbeddedStore:
    name = "embedded Oxigraph"
    writers = 2

    def __init__(self, folder: Path | None = None) -> None:
        with _translated():
            self.oxigraph = pyoxigraph.Store(folder)

    def close(self) -> None:
        del self.oxigraph  # it has no other way to give up its folder

    def inserts(self, quads: Sequence[Quad]) -> Iterator[Batch]:
        return batches(lambda some: self._load(as_nquads(some), RdfFormat.N_QUADS), quads, 25_000, 8 * MB)

    def deletes(self, quads: Sequence[Quad]) -> Iterator[Batch]:
        return batches(self._delete, quads, 2000, MB)

    def statements(self, graph: Term, statements: Sequence[str]) -> Iterator[Batch]:
        return batches(partial(self._describe, graph), statements, 5000, 8 * MB)

    def clear(self, graph: Term) -> None:
        with _translated():
            self.oxigraph.remove_graph(NamedNode(graph[1:-1]))

    def forget(self, graph: Term, subjects: Sequence[Term]) -> None:
        with _translated():
            for update in as_forgetting(graph, subjects):
                self.oxigraph.update(update)

    def select(self, query: str) -> list[dict[str, Term]]:
        with _translated():
            solutions = self.oxigraph.query(query)
            assert isinstance(solutions, pyoxigraph.QuerySolutions)
            names = [variable.value for variable in solutions.variables]
            return [
                {name: from_oxigraph(term) for name, term in zip(names, solution, strict=True) if term is not None}
                for solution in solutions
            ]

    def _delete(self, quads: Sequence[Quad]) -> None:
        with _translated():
            self.oxigraph.update(as_update("DELETE", quads))

    def _describe(self, graph: Term, statements: Sequence[str]) -> None:
        self._load(as_turtle(statements), RdfFormat.TURTLE, NamedNode(graph[1:-1]))

    def _load(self, text: str, syntax: RdfFormat, graph: NamedNode | None = None) -> None:
        load = self.oxigraph.bulk_load if len(text) >= BULK_CHARACTERS else self.oxigraph.load
        with _translated():
            load(text, syntax, to_graph=graph)


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except (SyntaxError, ValueError, MemoryError) as error:
        raise Refused(f"the embedded store refused: {str(error)[:300]}") from None
    except (OSError, RuntimeError) as error:
        raise Outage(f"the embedded store failed: {error}") from None
