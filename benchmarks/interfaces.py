"""Times each command, page, feed and route of a producer, and the Python client, on logs of several shapes.

python -m benchmarks.interfaces [--changes N] [--shapes SHAPE...] [--parts PART...]
"""

import argparse
import contextlib
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict, deque
from itertools import count, cycle, islice
from pathlib import Path
from urllib.parse import urljoin

import pyoxigraph
import requests

from benchmarks.measuring import fill, up_to
from deltasync.client import IRI, Client, Literal, to_rdflib
from deltasync.demo.workload import Workload
from shared.changesets import ChangeSet
from shared.database import Database
from shared.journal.journal import Journal
from shared.service.folder import DataFolder
from tests.support.browser import chromium, sign_in, tab
from tests.support.data import deleting, inserting, quad
from tests.support.programs import DELTASYNC, closed_port, environment
from tests.support.services import Services
from tests.support.virtuoso import Virtuoso

SMALL = 1000
LITERAL_CHARACTERS = 20_000
SAMPLES, SAMPLING_SECONDS = 5, 1.0


def long_literals():
    """Half of the changes replace a text."""
    chance = random.Random(1)
    words = [chance.randbytes(chance.randint(1, 5)).hex() for _ in range(5000)]
    for number in count():
        texts = (" ".join(chance.choices(words, k=LITERAL_CHARACTERS // 7)) for _ in range(2))
        old, new = (quad(f"text{number}", value=f'"{text}"') for text in texts)
        yield inserting(old)
        yield ChangeSet([old], [new])


# Each gives the change sets of a log, for the size of a large one. Each change set is a commit.
SHAPES = {
    "small": lambda _: up_to(Workload().edits(), SMALL),
    "edits": lambda size: up_to(Workload().edits(), size),
    "graphs": lambda size: up_to(Workload(graphs=10_000, milliseconds=True).edits(), size),
    "literals": lambda size: islice(long_literals(), size // 200),
    "flips": lambda size: islice(cycle([inserting(quad()), deleting(quad())]), size // 5),
}


class Bench:
    """One log, and the table that its figures go into."""

    def __init__(self, folder, shape, size, table):
        self.folder, self._shape, self._table = folder, shape, table
        (data := DataFolder(folder / "log")).make("producer")
        fill(data.path, SHAPES[shape](size))
        with self.journal() as journal:
            self.head = journal.head().sequence
            self.change = next(next(journal.runs(self.head // 2, self.head)).changes())

    @contextlib.contextmanager
    def journal(self):
        with contextlib.closing(Database(self.folder / "log" / "journal.sqlite")) as database:
            yield Journal.own(database)

    @contextlib.contextmanager
    def producer(self, store=None):
        """On a copy of the log. Unless one is given its store is away, so that it writes no history meanwhile."""
        store = ["--store", store or f"http://127.0.0.1:{closed_port()}/sparql"] * (store != "embedded")
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch, Services(Path(scratch)) as services:
            shutil.copytree(self.folder / "log", Path(scratch) / "producer")
            producer = services.producer(*store, name="producer", start=False)
            self.once("start a producer", producer.start)
            yield producer
            producer.log.unlink()  # it is printed only after a failure

    def once(self, name, action):
        self._note(name, _seconds(action))

    def time(self, name, action):
        """The median of as many runs as fit into a second."""
        taken = [_seconds(action)]
        while len(taken) < SAMPLES and sum(taken) < SAMPLING_SECONDS:
            taken.append(_seconds(action))
        self._note(name, statistics.median(taken))

    def _note(self, name, seconds):
        self._table[name].setdefault(self._shape, seconds)
        print(f"{self._shape}: {name}: {seconds:.3f} s", file=sys.stderr, flush=True)


def _seconds(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def _rounded(seconds):
    return f"{seconds:.{3 if seconds < 0.1 else 2 if seconds < 1 else 1}f}"


def command(*arguments, program=DELTASYNC):
    def run():
        streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        done = subprocess.run([*program, *map(str, arguments)], env=environment(), **streams)
        assert done.returncode == 0, done.stderr

    return run


def getter(producer):
    session = requests.Session()
    session.headers["Authorization"] = f"Bearer {producer.token('admin')}"

    def get(path, **query):
        answer = session.get(urljoin(producer.url, path), params=query)
        while answer.status_code in (202, 503):
            answer = session.get(answer.url)
        answer.raise_for_status()
        return answer

    return get


def floors(bench):
    def copy():
        with open(shutil.copy(bench.folder / "log" / "journal.sqlite", bench.folder / "copy"), "rb") as file:
            os.fsync(file.fileno())
        os.unlink(file.name)

    bench.time("floor: start Python", command("-c", "", program=[sys.executable]))
    bench.time("floor: copy the journal's file", copy)
    with bench.journal() as journal:
        bench.time("floor: unpack the whole log", lambda: deque(journal.runs(0, bench.head), 0))


def commands(bench):
    subject, middle = bench.change.subject, bench.change.sequence
    (small := bench.folder / "small.nt").write_text("<urn:a> <urn:b> <urn:c> .\n")
    with bench.producer() as producer:
        data, backup = ("--data", producer.data), producer.data.with_name("backup")
        bench.time("`--help`", command("--help"))
        bench.once("`export`", command("export", *data))
        bench.once("`export --at` the middle", command("export", "--at", middle, *data))
        bench.once("`log IRI`, which builds the index", command("log", subject, *data))
        bench.once("`log --limit 0`", command("log", "--limit", 0, *data))
        bench.once("`diff` over the second half", command("diff", middle, *data))
        bench.time("`backup`", command("backup", backup, "--overwrite", *data))
        bench.once("`restore`", command("restore", backup, "--new-log", "--data", producer.data.with_name("restored")))
        for state in ("running", "stopped"):
            for words in ("status", "status --json", "log", "events", "set-aside list", "token list"):
                bench.time(f"`{words}`, {state}", command(*words.split(), *data))
            bench.time(f"`when IRI`, {state}", command("when", subject, *data))
            bench.time(f"`push` of one triple, {state}", command("push", small, *data))
            producer.stop()
        bench.once("`prune` the first half", command("prune", "--to", middle, *data))


def routes(bench):
    subject, middle = bench.change.subject, bench.change.sequence
    with bench.producer() as producer:
        get = getter(producer)
        for path in ("/status", "/ready", "/metrics", "/overview", "/throughput", "/openapi.json", "/history/changes"):
            bench.time(f"`{path}`", lambda path=path: get(path))
        get("/history/changes", iri="urn:none")  # builds the index
        for name, (path, query) in {
            "of a resource": ("changes", {"iri": subject}),
            "in a graph": ("changes", {"graph": bench.change.graph}),
            "with a text that none has": ("changes", {"object": "no such text"}),
            "of a subject": ("when", {"subject": subject}),
            "at the middle": ("resource", {"iri": subject, "at": middle}),
            "over 500 changes": ("diff", {"from": middle - 500, "to": middle}),
        }.items():
            bench.time(f"`/history/{path}` {name}", lambda path=path, query=query: get(f"/history/{path}", **query))
        bench.once("`/snapshot`, made on request", lambda: get("/snapshot"))
        bench.time("`/snapshot/parts`", lambda: get("/snapshot/parts", sequence=bench.head))
        bench.time("`/digests`", lambda: get("/digests", sequence=bench.head))
        bench.time("`/export`, from that snapshot", lambda: get("/export"))


def feeds(bench):
    def feed(after=0):
        while after < bench.head:
            after = int(get("/feed", after=after).content[:100].split(b":")[3])

    def deltas(sequence=1):
        while sequence <= bench.head:
            sequence = int(get("/deltas", sequence=sequence).content[-100:].rpartition(b":")[2].strip(b"}\n"))

    def files(since="2000-01-01T00:00:00.000Z"):
        while listed := get("/sync/files", since=since).json()["data"]:
            for file in listed:
                get(f"/files/{file['id']}/download")
            since = listed[-1]["attributes"]["created"]

    def stream(page="/ldes"):
        while link := re.search(rb"tree#(?:view|node)> <(.*?)>", get(page).content):
            page = link[1].decode()

    with bench.producer() as producer:
        get = getter(producer)
        bench.time("all of `/feed`", feed)
        bench.time("all of `/deltas`", deltas)
        bench.once("all of `/ldes`, which builds its index", stream)
        bench.time("all of `/ldes` again", stream)
        bench.time("all of `/sync/files`", files)
        bench.time("the lblod dump", lambda: get(f"/files/{get('/datasets').json()['data'][0]['id']}/download"))


def client(bench):
    name = IRI("http://example.org/name")
    triples = [(IRI(f"http://example.org/{number}"), name, Literal(str(number))) for number in range(50_000)]
    with bench.producer() as producer:
        python = Client(producer.url, producer.token("admin"))
        bench.time("client: read all", lambda: deque(python.changes(), 0))
        bench.time("client: read all as rdflib's terms", lambda: deque(python.changes(terms=to_rdflib), 0))
        bench.time("client: send one triple", lambda: python.send(insert=triples[:1]))
        bench.time("client: send 50,000", lambda: python.send(insert=triples))


def pages(bench):
    iri = requests.utils.quote(bench.change.subject[1:-1], safe="")
    shown = {"": ".chart", "history": "tbody tr", f"resource?iri={iri}": ".timeline li"}
    shown |= dict.fromkeys(["set-aside", "events", "transfers"], ".empty")
    with bench.producer() as producer, chromium() as browser, tab(browser) as page:
        getter(producer)("/history/changes", iri="urn:none")
        sign_in(page, producer.url, producer.token("admin"))
        for address, part in shown.items():

            def load(address=address, part=part):
                page.goto("about:blank")
                page.goto(f"{producer.url}/#/{address}")
                page.locator(part).first.wait_for(state="attached")

            bench.time(f"page in Chromium: {address.partition('?')[0] or 'overview'}", load)


def sparql(bench):
    queries = {
        "of one resource": f"SELECT * {{ {bench.change.subject} ?p ?o }}",
        "of its history": f"SELECT * {{ ?c <http://mu.semte.ch/vocabularies/delta/aboutURI> {bench.change.subject} }}",
        "of 10,000 rows": "SELECT * { GRAPH ?g { ?s ?p ?o } } LIMIT 10000",
    }
    with bench.producer("embedded") as producer:
        bench.once("fill the embedded store", lambda: producer.wait_for(3600, history_sequence=bench.head))
        get = getter(producer)
        for name, query in queries.items():
            bench.time(f"`/sparql` {name}", lambda query=query: get("/sparql", query=query))
        bench.time("`doctor`", command("doctor", "--data", producer.data))
        producer.stop()
        store = pyoxigraph.Store.read_only(str(producer.data / "store"))
        for name, query in queries.items():

            def ask(query=query):
                store.query(query, use_default_graph_as_union=True).serialize(format=pyoxigraph.QueryResultsFormat.JSON)

            bench.time(f"floor: Oxigraph's own answer {name}", ask)


def rebuild(bench):
    with tempfile.TemporaryDirectory(dir=bench.folder) as name, Virtuoso(Path(name), buffers=340_000) as store:
        old = shutil.copytree(bench.folder / "log", Path(name) / "old")
        DataFolder(old).write("settings.json", {"store": store.url})
        bench.once("`rebuild history` on Virtuoso", command("rebuild", "history", "--data", old))
        new = ("--store", store.url, "--data", Path(name) / "new")
        bench.once("`rebuild journal` from it", command("rebuild", "journal", *new))


PARTS = {part.__name__: part for part in (floors, commands, routes, feeds, client, pages, sparql, rebuild)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--changes", type=int, default=500_000, help="of a large log")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    options = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed program has its bytecode
    command("--help")()
    table = defaultdict(dict)
    for shape in options.shapes:
        with tempfile.TemporaryDirectory() as scratch:
            bench = Bench(Path(scratch), shape, options.changes, table)
            for part in options.parts:
                PARTS[part](bench)
    print(f"| Seconds | {' | '.join(options.shapes)} |\n{'|---' * (len(options.shapes) + 1)}|")
    for name, row in table.items():
        print(f"| {name} | {' | '.join(map(_rounded, row.values()))} |")


if __name__ == "__main__":
    main()
