"""What watching costs a request, the page's routes on a long log, and the Python client.

Run as `python -m benchmarks.operating [CHANGES]`. All runs in this process, and the figures are CPU time.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measuring import fill, up_to
from deltasync.client import IRI, Client, Literal, to_rdflib
from deltasync.demo.workload import Workload
from producer.service import Producer
from producer.settings import ProducerSettings
from shared.monitoring.monitor import Monitor
from shared.service.loopback import served
from shared.service.opening import opened
from tests.support.data import body, inserting, quad
from tests.support.serving import client_of, token_of


def seconds(action):
    began = time.process_time()
    action()
    return time.process_time() - began


def watching(folder):
    """The same requests to two producers in turn, one of which has no monitoring hooks."""
    with (
        opened(Producer, ProducerSettings(data=folder / "a")) as watched,
        opened(Producer, ProducerSettings(data=folder / "b")) as bare,
    ):
        for hooks in (bare.app.before_request_funcs[None], bare.app.after_request_funcs[None]):
            hooks[:] = [hook for hook in hooks if hook.__module__ != "shared.monitoring.routes"]
        clients = [(client_of(node), node.journal.id) for node in (watched, bare)]
        for name, call in {
            "POST /delta": lambda client, _, turn: client.post("/delta", data=body(inserting(quad(value=turn)))),
            "GET /feed": lambda client, log, _: client.get(f"/feed?after=1500&log={log}").data,
        }.items():
            times = [[seconds(lambda: call(*each, turn)) for each in clients] for turn in range(1500)]  # noqa: B023
            with_hooks, without = (statistics.median(column) * 1e6 for column in zip(*times, strict=True))
            print(f"{name}: {with_hooks:.0f} µs watched, {without:.0f} µs not")
        print(f"making the monitor at start: {seconds(lambda: Monitor(bare)) * 1e3:.1f} ms")


def long_log(folder, changes):
    folder.mkdir()
    fill(folder, up_to(Workload().edits(), changes))
    with opened(Producer, ProducerSettings(data=folder)) as producer:
        admin, head = client_of(producer), producer.journal.head().sequence
        for path in ("/overview", "/throughput?step=1", "/history/changes?limit=50", "/metrics", "/ready"):
            first, *later = (seconds(lambda: admin.get(path).data) * 1e3 for _ in range(6))  # noqa: B023
            print(f"{path} at {head:,} changes: {first:.0f} ms at first, then {statistics.median(later):.1f} ms")
        with served(producer.app) as url:
            client, count = Client(url, token_of(producer)), min(head, 200_000)
            for name, options in {"plain terms": {}, "rdflib's terms": {"terms": to_rdflib}}.items():
                taken = seconds(lambda: all(client.changes(head - count, **options)))  # noqa: B023
                print(f"reading {name}: {count / taken:,.0f} changes a second")
            name = IRI("http://example.org/name")
            triples = [(IRI(f"http://example.org/{number}"), name, Literal(str(number))) for number in range(50_000)]
            print(f"sending: {len(triples) / seconds(lambda: client.send(insert=triples)):,.0f} triples a second")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        watching(Path(scratch))
        long_log(Path(scratch) / "long", int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
