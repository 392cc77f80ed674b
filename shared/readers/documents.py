"""Turtle, TriG, RDF/XML and JSON-LD, through Oxigraph's parsers."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from typing import IO, Any

import pyoxigraph
from pyoxigraph import BlankNode, DefaultGraph, RdfFormat

from shared.errors import BadInput, TooLarge
from shared.limits import GROWTH, GROWTH_FREE_BYTES
from shared.readers.admission import Admission
from shared.readers.guards import JsonGuard, TurtleGuard, XmlGuard
from shared.terms import Quad, Term, from_oxigraph, iri

_MADE_UP = re.compile("[0-9a-f]{20,32}")  # how the parser names a node that has no label


def read_document(
    stream: IO[bytes], syntax: RdfFormat, admission: Admission, scope: str, base: str | None
) -> Iterator[Quad]:
    json = syntax == RdfFormat.JSON_LD
    lines: Any = (JsonGuard if json else XmlGuard if syntax == RdfFormat.RDF_XML else TurtleGuard)(stream)
    written = 0
    # A strict JSON-LD parser leaves out, without a word, whatever has no legal IRI. So its terms are checked here.
    lenient = admission.lenient or json
    # Numbering unlabelled nodes in their order makes pushing a file twice give the same IRIs. There may be millions.
    with closing(sqlite3.connect("")) as numbers:
        numbers.execute("CREATE TABLE nodes (label TEXT UNIQUE)")

        def term(found: Any) -> Term:
            if isinstance(found, BlankNode):
                if not _MADE_UP.fullmatch(label := found.value):
                    return admission.blank(label, scope)
                numbers.execute("INSERT OR IGNORE INTO nodes VALUES (?)", [label])
                (number,) = numbers.execute("SELECT rowid FROM nodes WHERE label = ?", [label]).fetchone()
                return admission.blank(str(number), f"{scope}/unlabelled")
            if isinstance(found, pyoxigraph.Triple) or getattr(found, "direction", None):
                raise BadInput("RDF 1.2 triple terms and text directions are not supported")
            return _checked(found) if lenient else from_oxigraph(found)

        try:
            for each in pyoxigraph.parse(lines, syntax, base_iri=base, lenient=lenient):
                lines.gave_a_quad()
                try:
                    if json and ":" not in (key := each.predicate.value):
                        raise BadInput(f"the key {key[:200]!r} has no IRI; give it one in @context, or null to skip it")
                    graph = None if isinstance(each.graph_name, DefaultGraph) else term(each.graph_name)
                    parts = term(each.subject), term(each.predicate), term(each.object), graph
                except BadInput as error:
                    if not admission.lenient:
                        raise BadInput(f"line {lines.line}: {_explained(str(error))}") from None
                    admission.refuse(str(each), f"line {lines.line}: {error}")
                    continue
                if quad := admission.quad(*parts):
                    if (written := written + len(quad)) > GROWTH_FREE_BYTES + GROWTH * lines.size:
                        raise TooLarge(f"line {lines.line}: its quads are past the limit of {GROWTH} times its size")
                    yield quad
        except SyntaxError as error:
            raise BadInput(f"line {error.lineno or lines.line}: {_explained(error.msg)}") from None
        except MemoryError:
            raise TooLarge(f"line {lines.line}: a single value is too large for this syntax; use N-Quads") from None


def _checked(found: Any) -> Term:
    return iri(found.value) if isinstance(found, pyoxigraph.NamedNode) else from_oxigraph(found)


def _explained(message: str) -> str:
    message = re.sub(r"^Parser error (at|between) line .*?: ", "", message)[:500]
    if "No scheme found" in message:
        return f"{message}; give --base for relative IRIs"
    return f"{message}; put the context into the file" if "remote context" in message else message
