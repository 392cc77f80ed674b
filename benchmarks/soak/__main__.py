"""All parts together, while things break and nobody steps in. It mounts a tmpfs, so it needs root or `unshare -rm`.

python -m benchmarks.soak [--minutes 20] [--seed 1] [--folder DIR]
"""

import argparse
import json
import logging
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from benchmarks.soak.gauges import Gauges
from benchmarks.soak.site import Site
from benchmarks.soak.traffic import KINDS

KILLING = 0.35  # of the time; in the rest each service lives on, so that a leak can show
REST_SECONDS = {"kills": 10, "outages": 35}
PATIENCE = 360


def repeat(action, pause, over):
    try:
        while not over.wait(pause):
            action()
    finally:
        over.set()


def break_things(faults, seconds, rest, chance, over):
    """Each in turn, in an order of chance."""
    end, turn = time.monotonic() + seconds, []
    while not over.wait(min(rest, end - time.monotonic())) and time.monotonic() < end:
        name = (turn := turn or chance.sample(list(faults), len(faults))).pop()
        print(time.strftime("%T"), name, flush=True)
        faults[name]()
        yield name


def unsettled(site, traffic):
    for kind in traffic:
        yield from kind.faults()
    head = site.producer.status()["sequence"]
    for name, service in site.services.items():
        status = service.status()
        wanted = {"problems": {}, "set_aside": 0, "pending_files": 0, "history_sequence": status["sequence"]}
        if service.command == "consumer":
            wanted["sequence"] = head
        yield from (f"the {name} has {key} {status[key]}" for key, value in wanted.items() if status[key] != value)


def unproven(site):
    if (dry := site.producer.run("reconcile", "--dry-run")).stdout or dry.returncode:
        yield f"the log is not the source: {dry.stderr}"
    for name in site.copies:
        answer = site.services[name].run("verify", "--json")
        print(f"verify, {name}: {(result := json.loads(answer.stdout)['result'])}")
        if result != "equal":
            yield f"verify of the {name} says {answer.stdout[:2000]}"
    if not site.producer.status()["base"]:
        yield "nothing was pruned: the run was too short"


def soak(site, seconds, seed):
    chance, over = random.Random(seed), threading.Event()
    traffic, gauges = [kind(site, seed) for kind in KINDS], Gauges(site.services)
    with ThreadPoolExecutor(len(traffic) + 1) as pool:
        running = [pool.submit(repeat, each.step, each.pause, over) for each in traffic]
        running.append(pool.submit(repeat, gauges.sample, 2, over))
        try:
            faults = site.kills() | site.outages()
            done = Counter(break_things(faults, seconds * KILLING, REST_SECONDS["kills"], chance, over))
            since = time.monotonic()
            done.update(break_things(site.outages(), seconds * (1 - KILLING), REST_SECONDS["outages"], chance, over))
        finally:
            over.set()
    for each in running:
        each.result()
    print("\n" + ", ".join(f"{name} {count}x" for name, count in sorted(done.items())))
    print(", ".join(f"{each.count} {each.name}" for each in traffic))
    ended = time.monotonic()
    while (left := list(unsettled(site, traffic))) and time.monotonic() < ended + PATIENCE:
        time.sleep(5)
    status = site.producer.status()
    print(f"{time.monotonic() - ended:.0f} s to settle, at change {status['sequence']}, pruned to {status['base']}")
    return [*left, *unproven(site), *gauges.report(since)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--folder", type=Path, help="a new folder to work in, which is kept with the services' logs")
    options = parser.parse_args()
    logging.disable(logging.WARNING)  # our own clients meet the outages too
    with ExitStack() as stack:
        folder = options.folder or Path(stack.enter_context(tempfile.TemporaryDirectory()), "soak")
        folder.mkdir()
        (site := stack.enter_context(Site(folder.absolute()))).start()
        faults = soak(site, options.minutes * 60, options.seed)
    print("", *faults or ["Nothing is lost or wrong, and nothing grows."], sep="\n")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
