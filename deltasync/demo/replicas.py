"""What the demos of the queue workers ask of a replica."""

from pathlib import Path

from deltasync.demo.processes import ServiceProcess

OUTCOMES = """PREFIX prov: <http://www.w3.org/ns/prov#>
SELECT ?used ?label { GRAPH ?events {
  ?event a prov:Activity ; <http://www.w3.org/2000/01/rdf-schema#label> ?label OPTIONAL { ?event prov:used ?used }
} }"""


def replica_of(service: ServiceProcess, data: Path) -> ServiceProcess:
    return ServiceProcess("consumer", data, "--from", service.url, variables={"DELTASYNC_TOKEN": service.token("read")})


def select(replica: ServiceProcess, source: ServiceProcess, query: str) -> list[tuple[str, ...]]:
    """Sorted rows, once the replica has caught up. An unbound variable is empty."""
    replica.wait_for(sequence=source.status()["sequence"])
    answer = replica.api.request(
        "POST", "/sparql", data={"query": query}, headers={"Accept": "application/sparql-results+json"}
    ).json()
    names, rows = answer["head"]["vars"], answer["results"]["bindings"]
    return sorted(tuple(row[name]["value"] if name in row else "" for name in names) for row in rows)


def verdict(what: str, found: object, wanted: object) -> bool:
    print(f"{what}: {'right' if found == wanted else f'WRONG. Found {found}, wanted {wanted}'}.")
    return found == wanted
