"""The description against the services that give it."""

import json
import re
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import flask
import pytest
from openapi_spec_validator import validate
from werkzeug.datastructures import ImmutableMultiDict

from shared.errors import BadInput
from shared.openapi.details import DETAILS
from shared.service.web import number
from tests.support.data import inserting, quad, record
from tests.support.serving import client_of, served, token_of

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


@pytest.fixture
def nodes(node, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))  # not the endpoints of whoever runs this
    producer = node("producer")
    record(producer.journal, inserting(quad()))
    with served(producer.app) as url:
        consumer = node("consumer", producer=url, token=producer.read_token)
        consumer.follower.poll()
        consumer.monitor.objections.clear()  # schemathesis would take the 503 of /ready for a fault
        yield {"producer": producer, "consumer": consumer}


def operations(node):
    paths = client_of(node, "read").get("/openapi.json").json["paths"]
    return {f"{method.upper()} {path}": found for path in paths for method, found in paths[path].items()}


def routes(node):
    return {
        f"{method} " + re.sub(r"<(?:.*?:)?(\w+)>", r"{\1}", rule.rule)
        for rule in node.app.url_map.iter_rules()
        for method in rule.methods - {"HEAD", "OPTIONS"}
    }


def confined(description, folder):
    """Wherever a body takes an address, schemathesis may only choose from places of our own."""
    (folder / "source").mkdir()
    places = [str(folder / "source"), str(folder / "absent"), "relative", ""]
    for schema in description["components"]["schemas"].values():
        for name in {"source", "destination", "path", "url", "link_base"} & set(schema.get("properties", ())):
            schema["properties"][name] = {"enum": places}
    return description


def fence(monkeypatch, port):
    """No made-up address may make the service call anything but our own producer, or start a program."""
    resolve = socket.getaddrinfo

    def refuse(*arguments, **_):
        raise BadInput(f"this test does not let the service reach {arguments}")

    monkeypatch.setattr(subprocess, "Popen", refuse)
    monkeypatch.setattr(
        socket,
        "getaddrinfo",
        lambda *to, **how: (resolve if to[0] == "127.0.0.1" and to[1] in (port, None) else refuse)(*to, **how),
    )


def test_every_route_is_described(nodes):
    for node in nodes.values():
        described = operations(node)
        assert set(described) == routes(node)
        validate(client_of(node).get("/openapi.json").json)
    assert set(DETAILS) <= {route for node in nodes.values() for route in routes(node)}


def test_a_new_route_describes_itself(node):
    producer = node("producer")
    producer.routes.append(routes := flask.Blueprint("new", __name__))

    @routes.get("/things/<int:shelf>")
    def things(shelf: int) -> dict:
        """The things on a shelf."""
        asked, limit = flask.request.args, number("limit", 7)
        return {"shelf": shelf, "limit": limit, "colour": asked.get("colour")}

    found = operations(producer)["GET /things/{shelf}"]

    assert (found["summary"], found["security"]) == ("The things on a shelf.", [{"token": ["admin"]}])
    assert {each["name"]: each["schema"] for each in found["parameters"]} == {
        "shelf": {"type": "integer", "minimum": 0},
        "limit": {"type": "integer", "minimum": 0, "default": 7},
        "colour": {"type": "string"},
    }


@pytest.mark.parametrize("role", ["producer", "consumer"])
def test_schemathesis_finds_no_fault_and_routes_read_no_other_parameters(nodes, role, tmp_path, monkeypatch):
    node, read = nodes[role], set()

    class Noting(ImmutableMultiDict):
        def __getitem__(self, name):
            if rule := flask.request.url_rule:
                read.add((flask.request.method, re.sub(r"<(?:.*?:)?(\w+)>", r"{\1}", rule.rule), name))
            return super().__getitem__(name)

    node.app.request_class = type("Request", (flask.Request,), {"parameter_storage_class": Noting})
    node.journal.release_waiters()  # no long poll waits
    with served(node.app) as url:
        (tmp_path / "openapi.json").write_text(
            json.dumps(confined(client_of(node).get("/openapi.json").json, tmp_path))
        )
        command = [sys.executable, "-m", "schemathesis.cli", "run", "openapi.json", "--url", url, "--checks", CHECKS]
        command += ["--header", f"Authorization: Bearer {token_of(node)}", "--phases", "fuzzing", "--no-color"]
        command += ["--max-examples", "8", "--generation-deterministic", "--suppress-health-check", "all"]
        monkeypatch.chdir(tmp_path)
        run = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        fence(monkeypatch, urlsplit(nodes["consumer"].producer_url).port)
        report, _ = run.communicate()

    assert run.returncode == 0, report
    described = {
        (*name.split(), each["name"]) for name, found in operations(node).items() for each in found["parameters"]
    }
    assert {each for each in read if each[0] == "GET"} <= described
