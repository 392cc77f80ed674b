"""History in app-poc-diff's JSON."""

from typing import Any

from shared.feed.view import View
from shared.history.triples import History
from shared.journal.journal import Journal
from shared.terms import Term, to_json

PAGE_CHANGES = 2000
PAGE_CHARACTERS = 4 << 20


def history_page(journal: Journal, history: History, view: View, first: int) -> dict[str, Any]:
    """Whole changes from number `first` on. `next` is the number to ask for afterwards."""
    updates: list[dict[str, Any]] = []
    changes = size = 0
    head = journal.head().sequence
    for run in view.visible(journal.runs(max(0, first - 1), head)):
        for change in run.changes():
            if changes >= PAGE_CHANGES or size >= PAGE_CHARACTERS:
                return {"updates": updates, "next": change.sequence}
            for subject, predicate, value in history.triples(change, run.commit.time):
                updates.append({"subject": _term(subject), "predicate": _term(predicate), "object": _term(value)})
                size += len(value)
            changes += 1
    return {"updates": updates, "next": max(first, head + 1)}


def _term(term: Term) -> dict[str, str]:
    found = to_json(term)
    # app-poc-diff's consumer drops the datatype of any other kind of term.
    return found | {"type": "typed-literal"} if "datatype" in found else found
