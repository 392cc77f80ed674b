"""Turtle, TriG, RDF/XML and JSON-LD, through Oxigraph's parsers."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from typing import IO, Any
from xml.parsers import expat

import pyoxigraph
from pyoxigraph import BlankNode, DefaultGraph, RdfFormat

from shared.errors import BadInput, TooLarge
from shared.limits import JSON_LD_OBJECT_BYTES, MB
from shared.readers.admission import Admission
from shared.terms import Quad, Term, from_oxigraph, iri

_MADE_UP = re.compile("[0-9a-f]{20,32}")  # how the parser names a node that has no label


class _ByLine:
    """Gives a parser one line at a time, for errors that come without a line."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._ended, self.line = stream, True, 0
        self.held = 0  # bytes read since the parser last gave a quad

    def read(self, size: int) -> bytes:
        data = self._stream.readline(size)
        self.line += self._ended and bool(data)
        self._ended = data.endswith(b"\n")
        self.held += len(data)
        return data


class _XmlByLine(_ByLine):
    """Oxigraph's parser takes a document that is cut short for whole, and keeps the line ends that XML folds."""

    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__(stream)
        self._checker = expat.ParserCreate()
        self._over = False

    def read(self, size: int) -> bytes:
        data = super().read(size)
        try:
            if not self._over:
                self._checker.Parse(data, not data)
        except expat.ExpatError as error:
            raise BadInput(f"line {error.lineno}: malformed XML: {expat.ErrorString(error.code)}") from None
        self._over = not data
        return data.replace(b"\r\n", b"\n")


class _JsonByLine(_ByLine):
    def read(self, size: int) -> bytes:
        if self.held > JSON_LD_OBJECT_BYTES:
            raise TooLarge(
                f"line {self.line}: past the limit of {JSON_LD_OBJECT_BYTES // MB} MB for one JSON-LD object; "
                "use an array of smaller ones, or N-Quads"
            )
        return super().read(size)


def read_document(
    stream: IO[bytes], syntax: RdfFormat, admission: Admission, scope: str, base: str | None
) -> Iterator[Quad]:
    json = syntax == RdfFormat.JSON_LD
    lines: Any = (_JsonByLine if json else _XmlByLine if syntax == RdfFormat.RDF_XML else _ByLine)(stream)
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
                lines.held = 0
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
