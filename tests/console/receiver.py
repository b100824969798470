"""A webhook receiver on the loopback interface."""

import json
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.kafka import wait_until


@dataclass
class Delivery:
    path: str
    headers: dict
    body: bytes
    status: int
    at_s: float

    @property
    def json(self):
        return json.loads(self.body)


class Receiver(ThreadingHTTPServer):
    """`answer(path, body)` gives the status. Under `/hang` it never answers."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.attempts, self.closing = [], threading.Event()
        self.answer = lambda path, body: 200

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def taken(self, path, count=0):
        """What it accepted under `path`, once there are `count`."""

        def found():
            return [one for one in self.attempts if one.path.startswith(path) and one.status == 200]

        wait_until(lambda: len(found()) >= count, 120, what=f"{count} notifications at {path}")
        return found()

    def ids(self, path, count=0):
        return [one.json["data"]["id"] for one in self.taken(path, count)]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path.startswith("/hang"):
            self.server.closing.wait(300)
            return
        status = self.server.answer(self.path, body)
        self.server.attempts.append(Delivery(self.path, dict(self.headers), body, status, time.monotonic()))
        self.send_response(status)
        if status == 429:
            self.send_header("Retry-After", "1")
        self.end_headers()

    def log_message(self, *_):
        pass
