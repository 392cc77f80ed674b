"""History in app-poc-diff's JSON."""

from functools import lru_cache

import msgspec

from shared.feed.view import View
from shared.history.triples import History
from shared.journal.journal import Journal
from shared.terms import Term, to_json

PAGE_CHANGES = 2000
PAGE_CHARACTERS = 8 << 20
CACHED_CHARACTERS = 200


def history_page(journal: Journal, history: History, view: View, first: int) -> bytes:
    """Whole changes from number `first` on. `next` is the number to ask for afterwards."""
    updates: list[str] = []
    size, head = 0, journal.head().sequence
    following = max(first, head + 1)
    runs = view.visible(journal.runs(max(0, first - 1), head))
    for change, time in ((change, run.commit.time) for run in runs for change in run.changes()):
        if len(updates) >= PAGE_CHANGES or size >= PAGE_CHARACTERS:
            following = change.sequence
            break
        start = f'{{"subject":{{"type":"uri","value":"{history.change_iri(change.sequence)[1:-1]}"}},'
        ends = [
            (_recurring if len(value) < CACHED_CHARACTERS else _end)(predicate, value)
            for _, predicate, value in history.triples(change, time)
        ]
        updates.append(start + f",{start}".join(ends))
        size += len(updates[-1])
    return f'{{"updates":[{",".join(updates)}],"next":{following}}}'.encode()


def _end(predicate: Term, value: Term) -> str:
    """A triple's JSON after its subject."""
    found = to_json(value)
    if "datatype" in found:  # app-poc-diff's consumer drops the datatype of any other kind of term
        found["type"] = "typed-literal"
    return f'"predicate":{{"type":"uri","value":"{predicate[1:-1]}"}},"object":{msgspec.json.encode(found).decode()}}}'


_recurring = lru_cache(maxsize=1024)(_end)
