"""A live producer and consumer, and a small application that writes to them, until the user ends it."""

import logging
import secrets
import signal
import threading
from pathlib import Path

from werkzeug.serving import make_server

from deltasync.demo.playground import Playground
from deltasync.demo.playground_routes import playground_app
from deltasync.demo.processes import ServiceProcess
from shared.database import Database


def run(folder: Path) -> bool:
    ended = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: ended.set())
    token = secrets.token_urlsafe(24)
    variables = {"DELTASYNC_ADMIN_TOKEN": token, "DELTASYNC_TOKEN": secrets.token_urlsafe(24)}
    here, there = folder / "producer-files", folder / "consumer-files"
    here.mkdir()
    with ServiceProcess("producer", folder / "producer", "--files", here, variables=variables) as producer:
        options = ("--from", producer.url, "--files", there)
        with ServiceProcess("consumer", folder / "consumer", *options, variables=variables) as consumer:
            playground = Playground(producer, consumer, here, there)
            for title in ("Minutes of the harbour council", "Annual report of the library"):
                playground.save(None, title)
            logging.getLogger("werkzeug").setLevel(logging.ERROR)
            app = playground_app(playground, token, Database(folder / "playground.sqlite"))
            server = make_server("127.0.0.1", 0, app, threaded=True)
            threading.Thread(target=server.serve_forever, daemon=True).start()
            places = {
                "Playground": f"http://127.0.0.1:{server.port}",
                "Producer": producer.url,
                "Consumer": consumer.url,
            }
            for name, url in places.items():
                print(f"{name + ':':<12}{url}/sign-in#token={token}")
            print("\nEach link signs you in. Ctrl+C ends the demo, and removes its data.", flush=True)
            ended.wait()
            server.shutdown()
    return True
