"""Finding the changes that match a pattern."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from shared.changes import Change, Commit, Run
from shared.feed.view import View
from shared.identity import canonical
from shared.terms import Quad, Term, split_quad
from shared.timeline.index import Index, Needs
from shared.timeline.stretches import Stretch, stretches

Found = tuple[Change, Commit]


@dataclass(frozen=True)
class Pattern:
    """`iri` may be the subject or a value. `value` matches every spelling of it."""

    view: View = field(default_factory=View)
    iri: Term | None = None
    subject: Term | None = None
    predicate: Term | None = None
    value: Term | None = None
    graph: Term | None = None

    @property
    def iris(self) -> list[Term]:
        """Each is in the text of every match. The rarest is likely to be first."""
        terms = (self.subject, self.iri, self.value, self.predicate, self.graph)
        return [term for term in terms if term and term[0] == "<"]

    @property
    def needs(self) -> Needs:
        needs = [[term] for term in self.iris]
        if self.view.graphs and not any(graph.endswith("*") for graph in self.view.graphs):
            needs.append([f"<{graph}>" for graph in self.view.graphs])
        return needs

    def matches(self, subject: Term, predicate: Term, value: Term | None, graph: Term) -> bool:
        return (
            value is not None
            and self.subject in (None, subject)
            and self.predicate in (None, predicate)
            and self.graph in (None, graph)
            and self.iri in (None, subject, value)
            and (self.value is None or canonical(self.value) == canonical(value))
            and self.view.sees(graph)
        )

    def matches_quad(self, quad: Quad) -> bool:
        return self.matches(*split_quad(quad))


def search(index: Index, pattern: Pattern, after: int, until: int, *, newest: bool = False) -> Iterator[Found]:
    """Among the changes above `after` and up to `until` that the journal still holds."""
    step = -1 if newest else 1
    for stretch in stretches(index.journal)[::step]:
        if (within := Stretch(max(after, stretch.after), min(until, stretch.until))).after < within.until:
            yield from search_in(index, pattern, within, newest=newest)


def search_in(index: Index, pattern: Pattern, within: Stretch, *, newest: bool = False) -> Iterator[Found]:
    spans = index.spans(pattern.needs, within, newest=newest)
    for span in spans if newest else joined(spans):
        found = (each for run in index.journal.runs(*span) for each in _matches(run, pattern))
        yield from reversed(list(found)) if newest else found


def joined(spans: Iterator[Stretch], most: int = 16) -> Iterator[Stretch]:
    """Neighbours as one, since a block that lies in both is then unpacked once."""
    held, count = next(spans, None), 1
    while held:
        span = next(spans, None)
        if span and span.after == held.until and count < most:
            held, count = Stretch(held.after, span.until), count + 1
        else:
            yield held
            held, count = span, 1


def _matches(run: Run, pattern: Pattern) -> Iterator[Found]:
    # A literal's spelling is not known, so only IRIs can rule a text out before it is parsed.
    rarest = next(iter(pattern.iris), "")
    if rarest not in run.text:
        return
    for sequence, piece in enumerate(run.pieces(), run.start):
        if rarest in piece:
            (change,) = Run(run.commit, sequence, sequence, piece + " .\n").changes()
            _, graph, subject, predicate, old, new = change
            if pattern.matches(subject, predicate, new, graph) or pattern.matches(subject, predicate, old, graph):
                yield change, run.commit
