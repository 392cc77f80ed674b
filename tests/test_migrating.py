"""Runs the commands of docs/migrating.md and docs/security.md as they are written."""

import contextlib
import os
import re
import subprocess

import pytest
import requests

from deltasync.cli import build
from deltasync.demo.processes import wait_until
from deltasync.reach import Service
from shared.changesets import ChangeSet
from shared.service.folder import DataFolder
from shared.stores.connect import connect
from shared.stores.endpoint import Endpoint
from shared.stores.protocol import as_update
from shared.vocabulary import DE, DEFAULT_GRAPH, HISTORY_GRAPH
from tests.support.data import EX, contents, file_quad, quad
from tests.support.lblod import TheirProducer, jobs, serving, turtle
from tests.support.programs import DELTASYNC, ROOT, environment, free_port, need, running

PUBLIC, PUBLISHED = f"<{DEFAULT_GRAPH}>", "graphs/published"


class Manual:
    """Runs the blocks under a heading in one folder. A block that starts a producer stays running."""

    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack
        self.ports = {port: free_port() for port in ("8091", "8093", "8443")}
        (folder / "deltasync").write_text(f'#!/bin/sh\nexec {" ".join(DELTASYNC)} "$@"\n')
        (folder / "deltasync").chmod(0o700)
        self.env = environment(PATH=f"{folder}:{os.environ['PATH']}")

    def blocks(self, page, heading):
        section = re.search(rf"^#+ {heading}\n(.*?)(?=^## |\Z)", (ROOT / "docs" / page).read_text(), re.M | re.S)[1]
        section = re.sub("|".join(self.ports), lambda port: str(self.ports[port[0]]), section)
        return re.findall(r"```sh\n(.*?)```", section, re.S)

    def run(self, block):
        options = {"cwd": self.folder, "env": self.env}
        if port := re.match(r"deltasync producer .*--port (\d+)", block):
            return self.stack.enter_context(running(["bash", "-c", f"exec {block}"], int(port[1]), **options))
        done = subprocess.run(["bash", "-ec", block], capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def reconciled(self, name, changes):
        folder = DataFolder(self.folder / name)
        service = Service(wait_until(folder.service_url, "the producer"), folder.token("admin", None))
        wait_until(lambda: service.get("/status")["sequence"] == changes, "the first reconcile")


@pytest.fixture
def manual(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Manual(tmp_path, stack)


@pytest.fixture
def store(manual, virtuoso):
    manual.env |= {"SOURCE": virtuoso.url, "REPLICA": virtuoso.url}
    return connect(Endpoint(virtuoso.url))


def test_from_lblod_one_side_at_a_time(manual, virtuoso, store):
    virtuoso.update(f"INSERT DATA {{ GRAPH <urn:jobs> {{ {jobs(f'{EX}services/consumer', (5, 'success'))} }} }}")
    virtuoso.update(as_update("INSERT", [quad(name, graph=PUBLIC) for name in ("old", "kept", "left-behind")]))
    with serving(theirs := TheirProducer()) as url:
        theirs.key, theirs.bodies["dump"] = "secret", turtle(quad("old"), quad("kept"))
        theirs.publish(9, ChangeSet([quad("old")], [quad("new"), quad("later-gone")]))
        manual.env |= {"PRODUCER": url, "KEY": "secret"}
        for block in manual.blocks("migrating.md", "Replace delta-consumer"):
            manual.run(block)
    copied = {"kept", "new", "later-gone"}
    assert contents(store, DEFAULT_GRAPH) == {quad(name, graph=PUBLIC) for name in {*copied, "left-behind"}}
    assert contents(store) == {quad(name, graph="graphs/copy") for name in copied}

    virtuoso.update(as_update("INSERT", [quad(name, graph=PUBLISHED) for name in ("kept", "new", "newer")]))
    for block in manual.blocks("migrating.md", "Replace the lblod producer"):
        manual.run(block)
        manual.reconciled("producer", 3)
    with requests.Session() as session:
        url, key = f"http://127.0.0.1:{manual.ports['8091']}", (manual.folder / "ghent.token").read_text().strip()
        assert session.post(f"{url}/sync/login", headers={"key": key}).status_code == 201
        assert session.get(f"{url}/sync/files?since=2020-01-01T00:00:00.000Z").json()["data"]

    for block in manual.blocks("migrating.md", "When both sides have moved"):
        manual.run(block)
    assert contents(store, DEFAULT_GRAPH) == {quad(name, graph=PUBLIC) for name in ("kept", "new", "newer")}


def test_from_app_poc_diff(manual, virtuoso, store):
    their_history = quad(f"<{DE}change1>", f"<{DE}sequence>", 1, f"<{HISTORY_GRAPH}>")
    data = [quad(graph=PUBLISHED), file_quad("a.txt", PUBLISHED), quad("left-behind", graph=PUBLIC), their_history]
    virtuoso.update(as_update("INSERT", data))
    (manual.folder / "share").mkdir()
    (manual.folder / "share" / "a.txt").write_text("scan")

    for block in manual.blocks("migrating.md", "Replace app-poc-diff"):
        manual.run(block)
        manual.reconciled("books", 2)

    assert contents(store, DEFAULT_GRAPH) == {quad(graph=PUBLIC), file_quad("a.txt", PUBLIC)}
    assert (manual.folder / "library-share" / "a.txt").read_text() == "scan"
    assert len(store.select(f"SELECT ?s WHERE {{ GRAPH <{HISTORY_GRAPH}> {{ ?s ?p ?o }} }}")) == 1


def test_a_private_ca(manual):
    need("openssl")
    certificates, producer, consumer = manual.blocks("security.md", "A private CA")
    manual.run(certificates)
    manual.run(producer)
    manual.reconciled("producer", 0)
    assert "Current at change 0" in manual.run(consumer)


@pytest.mark.parametrize("page", ["migrating.md", "lblod.md", "security.md"])
def test_every_option_that_is_named_exists(page):
    def options(command):
        children = getattr(command, "commands", {}).values()
        return {flag for each in command.params for flag in each.opts}.union(*map(options, children))

    named = set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", (ROOT / "docs" / page).read_text()))
    assert named <= options(build())
