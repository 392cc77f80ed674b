"""Everything goes wrong at once, and nobody steps in.

SOAK_ROUNDS makes it longer, and SOAK_SEED chooses other faults: SOAK_ROUNDS=200 pytest tests/test_soak.py
"""

import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import chain, islice

import pytest
import requests

from deltasync.demo.workload import Workload
from shared.changesets import ChangeSet
from shared.errors import Outage, Refused
from shared.retry import retry
from shared.stores.connect import connect
from shared.stores.endpoint import Endpoint
from shared.stores.reading.connect import reader_of
from shared.stores.reading.spelling import VIRTUOSO
from shared.terms import graph_of
from tests.support.data import EX, body, file_quad, inserting, quad, typed
from tests.support.programs import wait_for
from tests.support.virtuoso import Virtuoso

FAULTS = ["producer", "consumer", "source store", "replica store", "damage", "wipe"]
ROUNDS = int(os.environ.get("SOAK_ROUNDS", len(FAULTS)))
SEED = int(os.environ.get("SOAK_SEED", 1))
PATIENCE = 400  # seconds; on a busy machine reconcile rests for long between its runs
RESPELLED = [
    *(typed("true", "boolean"), typed("01", "integer"), typed("1.50", "decimal"), typed("Liège", "string")),
    *(typed("0.30000000000000004", "double"), typed("2024-05-01T10:00:00.000Z", "dateTime"), '"x"@nl-BE'),
]


class Stack:
    """Applications that write to the source, and a notifier that drops, repeats and reorders their deltas."""

    def __init__(self, store, files, chance):
        self.store, self._files, self._chance = store, files, chance
        self._edits, self._held = Workload(SEED, graphs=3).edits(), []

    def write(self, count):
        change_sets = list(islice(self._edits, count))
        for _ in range(count // 4):  # a few quads that come and go, so that order matters
            number = self._chance.randrange(len(RESPELLED))
            flickering = [quad("busy", f"p{number}", RESPELLED[number])]
            change_sets.append(self._chance.choice([ChangeSet(flickering, []), ChangeSet([], flickering)]))
        name = f"{self._chance.getrandbits(48):x}.bin"
        (self._files / name).write_bytes(self._chance.randbytes(2000))
        change_sets.append(inserting(file_quad(name)))
        for each in change_sets:
            send_all([*self.store.deletes(each.deletes), *self.store.inserts(each.inserts)])
            yield each

    def notify(self, producer, change_sets, *, hold=5):
        for each in change_sets:
            self._held += [each] * self._chance.choices([0, 1, 2], [15, 70, 15])[0]
            self.flush(producer, hold)

    def flush(self, producer, hold=0):
        while len(self._held) > hold:
            delta = body(self._held.pop(self._chance.randrange(len(self._held))))
            with suppress(requests.ConnectionError):  # which delta-notifier never retries
                producer.http("POST", "/delta", "webhook", data=delta)


def insist(action, *arguments):
    """The test's own use of a store runs beside the services' writes, and Virtuoso may end it with any error."""

    def attempt():
        try:
            return action(*arguments)
        except (Refused, AssertionError) as error:
            raise Outage(str(error)) from error

    return retry(attempt, attempts=20)


def send_all(batches):
    for batch in batches:
        insist(batch.send, batch.items)


def start_undisturbed(virtuoso, *services):
    """A connection while Virtuoso starts can crash it, so the services stand still until it is up."""
    time.sleep(1.5)  # for their schedules to meet the outage
    for service in services:
        service.process.send_signal(signal.SIGSTOP)
    try:
        virtuoso.start()
    finally:
        for service in services:
            service.process.send_signal(signal.SIGCONT)


def data(store):
    return insist(read, reader_of(store))


def read(reader):
    return sorted(chain.from_iterable(reader.quads(graph for graph in reader.graphs() if graph.startswith(f"<{EX}"))))


def files_in(folder):
    found = {}
    for path in folder.glob("*.bin"):
        with suppress(FileNotFoundError):  # being replaced
            found[path.name] = path.read_bytes()
    return found


def damage(store, folder, seed):
    chance = random.Random(seed)  # of its own, since how much it draws depends on how far the replica is
    quads = wait_for(lambda: data(store), PATIENCE, "something to damage")
    send_all(store.deletes(chance.sample(quads, min(5, len(quads)))))
    send_all(store.inserts([quad("stray", "p", chance.randrange(10**6), graph_of(chance.choice(quads)))]))
    for path in sorted(folder.glob("*.bin"))[:1]:
        path.write_bytes(b"rotten")


@pytest.mark.guarantee(5)
@pytest.mark.guarantee(10)
@pytest.mark.timeout(2 * PATIENCE + 30 * ROUNDS)
def test_source_and_replica_end_equal_with_no_manual_step(services, tmp_path):
    chance, share, copies = random.Random(SEED), tmp_path / "share", tmp_path / "copies"
    share.mkdir()
    copies.mkdir()
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        servers = Virtuoso(tmp_path / "source", "7.2.16"), Virtuoso(tmp_path / "replica", "7.2.5")
        source, replica = pool.map(stack.enter_context, servers)
        applications, store = Stack(connect(Endpoint(source.url)), share, chance), connect(Endpoint(replica.url))
        assert list(applications.write(150))  # older than the log
        producer = services.producer(
            *("--store", source.url, "--source", source.url, "--files", share),
            *("--reconcile-interval", 1, "--reconcile-grace", 0.2),
        )
        consumer = services.consumer(
            producer,
            *("--store", replica.url, "--files", copies, "--verify-every", 1, "--verify-repair", "all"),
            *("--own-graph", f"{EX}*"),  # a graph that is written to during the wipe is not found empty again
        )
        wait_for(lambda: consumer.status()["sequence"], PATIENCE, "the first changes")
        processes = {"producer": producer, "consumer": consumer, "source store": source, "replica store": replica}

        faults = chain.from_iterable(chance.sample(FAULTS, len(FAULTS)) for _ in range(ROUNDS))
        for fault in islice(faults, ROUNDS):
            applications.notify(producer, applications.write(12))
            if fault == "damage":
                damage(store, copies, chance.random())
            elif fault == "wipe":
                insist(replica.clear)
            else:
                processes[fault].kill()
                if fault == "source store":
                    applications.flush(producer)
                else:
                    applications.notify(producer, applications.write(12))
                if fault.endswith("store"):
                    start_undisturbed(processes[fault], producer, consumer)
                else:
                    processes[fault].start()
        applications.flush(producer)
        damage(store, copies, chance.random())

        expected = data(applications.store)

        def faults_left():
            """A replica may pass through equality on its way, so it must be at the log's end throughout the read."""
            applied = consumer.status()["sequence"]
            missing, stray = VIRTUOSO.differences(expected, data(store))
            found = {
                "missing": missing,
                "stray": stray,
                "files": {name for name, _ in files_in(copies).items() ^ files_in(share).items()},
                "behind": producer.status()["sequence"] - applied,
                "set aside": producer.status()["set_aside"] + consumer.status()["set_aside"],
            }
            return {kind: what for kind, what in found.items() if what}

        deadline = time.monotonic() + PATIENCE + ROUNDS
        while (left := faults_left()) and time.monotonic() < deadline:
            time.sleep(0.2)
        assert not left, (producer.status(), consumer.status())
        assert len(expected) > 300
