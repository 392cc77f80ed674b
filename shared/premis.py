"""An event as triples of PREMIS 3 and PROV-O, and back. Loaded on first use, since rdflib is slow to import."""

import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from rdflib.namespace import PROV, RDF, RDFS, XSD, Namespace

from shared import changes
from shared.changes import Run
from shared.terms import Term, iri, literal, value_of
from shared.vocabulary import DE

if TYPE_CHECKING:
    from shared.events import Event, Result

PREMIS = Namespace("http://www.loc.gov/premis/rdf/v3/")
CODES = Namespace("http://id.loc.gov/vocabulary/preservation/")
PROGRAM = f"{DE}deltasync"
LONGEST_NOTE = 10_000

_KINDS = {
    kind: CODES[f"eventType/{code}"]
    for kind, code in {
        "transfer": "tra",
        "digest": "mes",
        "fixity check": "fix",
        "validation": "val",
        "replication": "rep",
        "deletion": "del",
        "ingestion": "ing",
    }.items()
}
_OUTCOMES = {outcome: CODES[f"eventOutcome/{outcome[:3]}"] for outcome in ("success", "failure", "warning")}


def triples(name: str, event: "Event") -> Iterator[tuple[str, str, Term]]:
    ended = event.ended or time.time()
    for kind in (PREMIS.Event, PROV.Activity, *([_KINDS[event.kind]] if event.kind else [])):
        yield name, RDF.type, iri(kind)
    for predicate, moment in ((PROV.startedAtTime, event.started or ended), (PROV.endedAtTime, ended)):
        yield name, predicate, literal(changes.iso_time(int(moment * 1000)), XSD.dateTime)
    yield name, PREMIS.outcome, iri(_OUTCOMES[event.outcome])
    for predicate, text in ((RDFS.label, event.label), (PREMIS.outcomeNote, event.note)):
        if text:
            yield name, predicate, _text(text)
    for predicates, targets in (
        ((PROV.used, CODES["eventRelatedObjectRole/sou"]), event.used),
        ((PROV.generated, CODES["eventRelatedObjectRole/out"]), [result.iri for result in event.generated]),
        ((PROV.invalidated,), event.invalidated),
        ((PROV.wasInformedBy,), [event.informed_by]),
        ((PROV.wasAssociatedWith, CODES["eventRelatedAgentRole/imp"]), [event.agent]),
        ((PROV.wasAssociatedWith, CODES["eventRelatedAgentRole/exe"]), [PROGRAM]),
    ):
        yield from ((name, predicate, iri(target)) for target in targets if target for predicate in predicates)
    for place, result in enumerate(event.generated):
        yield from _result_triples(result, f"{name}#{place}")


def _result_triples(result: "Result", part: str) -> Iterator[tuple[str, str, Term]]:
    yield result.iri, RDF.type, iri(PREMIS.Object)
    for predicate, earlier in ((PROV.wasDerivedFrom, result.derived_from), (PROV.wasRevisionOf, result.revision_of)):
        if earlier:
            yield result.iri, predicate, iri(earlier)
    if result.size is not None:
        yield result.iri, PREMIS.size, literal(str(result.size), XSD.integer)
    for predicate, kind, suffix, text in (
        (PREMIS.fixity, CODES["cryptographicHashFunctions/sha256"], "fixity", result.sha256),
        (PREMIS.storedAt, PREMIS.StorageLocation, "location", result.location),
    ):
        if text:
            node = f"{part}-{suffix}"
            yield from ((result.iri, predicate, iri(node)), (node, RDF.type, iri(kind)), (node, RDF.value, _text(text)))


def _text(text: str) -> Term:
    """A note may quote a file's name that is not UTF-8."""
    return literal(text[:LONGEST_NOTE].encode(errors="backslashreplace").decode())


def read(graph: Term, runs: Iterable[Run]) -> dict[str, Any] | None:
    """The event of one commit, which is the subject of its first change."""
    inserts = [each for run in runs for each in run.changes() if each.new and each.graph == graph]
    if not inserts:
        return None
    values: dict[str, list[str]] = {}
    for change in inserts:
        if change.subject == inserts[0].subject and change.new:
            values.setdefault(value_of(change.predicate), []).append(value_of(change.new))

    def every(predicate: str) -> list[str]:
        return values.get(str(predicate), [])

    def one(predicate: str) -> str | None:
        return next(iter(every(predicate)), None)

    def word(predicate: str, codes: dict[str, Any]) -> str | None:
        return next((word for word, code in codes.items() if str(code) in every(predicate)), None)

    return {
        "iri": value_of(inserts[0].subject),
        "kind": word(RDF.type, _KINDS),
        "outcome": word(PREMIS.outcome, _OUTCOMES),
        "label": one(RDFS.label),
        "note": one(PREMIS.outcomeNote),
        "started": one(PROV.startedAtTime),
        "ended": one(PROV.endedAtTime),
        "agent": one(CODES["eventRelatedAgentRole/imp"]),
        "informed_by": one(PROV.wasInformedBy),
        "used": every(PROV.used),
        "generated": every(PROV.generated),
        "invalidated": every(PROV.invalidated),
    }
