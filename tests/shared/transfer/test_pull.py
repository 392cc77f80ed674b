import hashlib
import random
import threading

import flask
import requests
from werkzeug.serving import make_server

from shared.transfer.pull import Puller
from shared.transfer.serve import file_routes
from shared.transfer.settings import TransferSettings


def test_files_arrive_whole_and_absent_ones_are_named(tmp_path):
    files = {"empty": b"", "small é": b"text", "large": random.Random(1).randbytes(3 << 20)}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    app = flask.Flask(__name__)
    app.register_blueprint(file_routes(lambda names: {name: tmp_path / name for name in names}))
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.port}"
    puller = Puller(url, requests.Session, tmp_path / "staging", TransferSettings(), lambda _: None)
    pulled = {each.name: each for each in puller.pull([*files, "absent"])}
    server.shutdown()
    assert "does not have it" in pulled.pop("absent").error
    assert {name: each.path.read_bytes() for name, each in pulled.items()} == files
    assert pulled["large"].sha256 == hashlib.sha256(files["large"]).hexdigest()
