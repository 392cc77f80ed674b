"""Answers users' SPARQL queries from the embedded store, within what their token sees."""

import re
import secrets
import tempfile
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import IO, Any

import pyoxigraph
from pyoxigraph import NamedNode, QueryResultsFormat, QueryTriples, RdfFormat

from shared.errors import BadInput, Outage, TooLarge
from shared.feed.view import View
from shared.limits import MB, QUERIES, QUERY_CHARACTERS, QUERY_NESTING, QUERY_RESULT_BYTES
from shared.stack import with_stack
from shared.terms import IRI_PATTERN, STRING_PATTERN

Dataset = tuple[Sequence[str], Sequence[str]]  # the graphs of the default graph, and the named ones


STACK_BYTES = 8 << 10  # Oxigraph recurses, at worst once for each character of a query

_running = threading.Semaphore(QUERIES)

_TABLES = {
    "application/sparql-results+json": QueryResultsFormat.JSON,
    "application/json": QueryResultsFormat.JSON,
    "application/sparql-results+xml": QueryResultsFormat.XML,
    "text/csv": QueryResultsFormat.CSV,
    "text/tab-separated-values": QueryResultsFormat.TSV,
}
_GRAPHS = {
    "text/turtle": RdfFormat.TURTLE,
    "application/n-triples": RdfFormat.N_TRIPLES,
    "application/ld+json": RdfFormat.JSON_LD,
    "application/rdf+xml": RdfFormat.RDF_XML,
}
_TEXT = rf"""\"\"\"(?:[^\\]|\\.)*?\"\"\"|'''(?:[^\\]|\\.)*?'''|{STRING_PATTERN}|'(?:[^'\\\n]|\\.)*+'|#[^\n\r]*+"""
_FROM = re.compile(rf"{_TEXT}|(?<![\w?$:.-])FROM\s*+(NAMED\s*+)?({IRI_PATTERN}|[\w.-]*:[\w.:%-]*)|{IRI_PATTERN}", re.I)


def answer(
    store: pyoxigraph.Store, query: str, view: View, dataset: Dataset, choose: Callable[[Sequence[str]], str | None]
) -> tuple[IO[bytes], str]:
    """The result and its media type, which `choose` picks from those on offer."""
    if len(query) > QUERY_CHARACTERS:
        raise TooLarge(f"the query is past the limit of {QUERY_CHARACTERS:,} characters; split it")
    if not _running.acquire(blocking=False):
        raise Outage(f"{QUERIES} queries are running already")
    try:
        return with_stack(STACK_BYTES * len(query), partial(_answer, store, query, view, dataset, choose))
    finally:
        _running.release()


def _answer(
    store: pyoxigraph.Store, query: str, view: View, dataset: Dataset, choose: Callable[[Sequence[str]], str | None]
) -> tuple[IO[bytes], str]:
    try:
        _check(query)
        result = store.query(query, **_graphs(store, view, dataset if any(dataset) else _named_by(query)))
        formats: dict[str, Any] = _GRAPHS if isinstance(result, QueryTriples) else _TABLES
        media_type = choose(list(formats)) or next(iter(formats))
        output = _Output(max_size=MB)
        result.serialize(output, formats[media_type])
    except (SyntaxError, ValueError, RuntimeError) as error:
        raise BadInput(f"the query cannot be answered: {str(error)[:500]}") from None
    output.seek(0)
    return output, media_type


class _Output(tempfile.SpooledTemporaryFile[bytes]):
    def write(self, data: Any) -> int:
        if self.tell() > QUERY_RESULT_BYTES:
            raise TooLarge(f"the result is past the limit of {QUERY_RESULT_BYTES // MB} MB; add a LIMIT")
        return super().write(data)


def _check(query: str) -> None:
    depth = 0
    for bracket in re.findall(r"[][(){}]", query):
        depth = depth + 1 if bracket in "[({" else max(0, depth - 1)
        if depth > QUERY_NESTING:
            raise BadInput(f"the query nests more than {QUERY_NESTING} brackets deep")
    # SERVICE would make this host call any other. The word still parses when mangled, unless it is the keyword.
    mangled, found = re.subn(r"(?i)(ser)(vice)", rf"\1x{secrets.token_hex(2)}\2", query)
    if found:
        try:
            pyoxigraph.Store().query(mangled)
        except SyntaxError as error:
            raise BadInput(
                f"the query uses SERVICE, which is not allowed, or is malformed: {str(error)[:200]}"
            ) from None


def _named_by(query: str) -> Dataset:
    """The graphs of the query's FROM clauses, which Oxigraph ignores once it is told which graphs to use."""
    default: list[str] = []
    named: list[str] = []
    for clause in _FROM.finditer(query):
        if clause[2]:
            prologue = re.match(rf"(?is)(?:\s|#[^\n]*+|(?:BASE|PREFIX)[^<]*+{IRI_PATTERN})*+", query)
            assert prologue
            expanded: Any = pyoxigraph.Store().query(f"{prologue[0]}\nSELECT ({clause[2]} AS ?graph) {{}}")
            (named if clause[1] else default).append(next(expanded)[0].value)
    return default, named


def _graphs(store: pyoxigraph.Store, view: View, dataset: Dataset) -> dict[str, Any]:
    if any(dataset):
        default, named = ([NamedNode(graph) for graph in graphs if view.sees(f"<{graph}>")] for graphs in dataset)
        return {"default_graph": default, "named_graphs": named}
    if view.whole:
        return {"use_default_graph_as_union": True}
    visible = [graph for graph in store.named_graphs() if view.sees(str(graph))]
    return {"default_graph": visible, "named_graphs": visible}
