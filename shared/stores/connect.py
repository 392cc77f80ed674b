"""Chooses the implementation for a store's address."""

from shared.stores.endpoint import Endpoint
from shared.stores.protocol import Store
from shared.stores.sparql import SparqlStore
from shared.stores.virtuoso import VirtuosoStore


def connect(endpoint: Endpoint, dialect: str = "auto") -> Store:
    if dialect == "auto":
        dialect = "virtuoso" if endpoint.is_virtuoso() else "sparql"
    return VirtuosoStore(endpoint) if dialect == "virtuoso" else SparqlStore(endpoint)
