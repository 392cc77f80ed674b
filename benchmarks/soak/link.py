"""A link on loopback that can be cut."""

import contextlib
import select
import socket
import socketserver
import threading
from urllib.parse import urlsplit


class Link(socketserver.ThreadingTCPServer):
    """While it is cut nothing passes, and nobody is told. Connections that met the cut are closed afterwards."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), _Relay)
        far = urlsplit(url)
        self.far, self.url = (far.hostname, far.port), f"{far.scheme}://127.0.0.1:{self.server_address[1]}"
        self.whole = threading.Event()
        self.whole.set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @contextlib.contextmanager
    def cut(self):
        self.whole.clear()
        try:
            yield
        finally:
            self.whole.set()


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with contextlib.suppress(OSError), socket.create_connection(self.server.far) as far:
            other = {self.request: far, far: self.request}
            while True:
                for end in select.select(list(other), [], [])[0]:
                    if not self.server.whole.is_set():
                        self.server.whole.wait()
                        return
                    if not (data := end.recv(1 << 16)):
                        return
                    other[end].sendall(data)
