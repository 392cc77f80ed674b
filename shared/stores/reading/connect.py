"""Chooses the reader for a store."""

from shared.stores.embedded import EmbeddedStore
from shared.stores.endpoint import Endpoint
from shared.stores.protocol import Store
from shared.stores.reading.embedded import EmbeddedReader
from shared.stores.reading.reader import Reader
from shared.stores.reading.sparql import SparqlReader
from shared.stores.reading.virtuoso import VirtuosoReader
from shared.stores.sparql import SparqlStore
from shared.stores.virtuoso import VirtuosoStore
from shared.terms import Term


def reader_of(store: Store) -> Reader:
    if isinstance(store, EmbeddedStore):
        return EmbeddedReader(store.oxigraph)
    assert isinstance(store, SparqlStore)
    return VirtuosoReader(store.endpoint) if isinstance(store, VirtuosoStore) else SparqlReader(store.endpoint)


def reader_at(endpoint: Endpoint, requests: int = 2, default_graph: Term | None = None) -> Reader:
    """For a store that we may not write to. `requests` may be under way at once.

    Triples that are in no named graph are read as those of `default_graph`.
    """
    return (VirtuosoReader if endpoint.is_virtuoso() else SparqlReader)(endpoint, requests, default_graph)
