"""A real HTTP server that answers, or misbehaves, as each request's arguments say."""

import gzip
import json
import socket
import struct
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Request(NamedTuple):
    path: str
    headers: dict
    body: bytes


class Service(ThreadingHTTPServer):
    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.requests, self.released = [], threading.Event()
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()
        assert set(Counter(request.headers["Idempotency-Key"] for request in self.requests).values()) <= {1}

    def handle_error(self, *_):
        """A client that has gone is what several tests are about."""

    def got(self, id):
        return [request for request in self.requests if request.headers["Supervisor-Id"] == id]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_POST(self):
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(Request(self.path, self.headers, raw))
        args = json.loads(raw or "{}")
        if args.get("wait"):
            self.server.released.wait(120)
        if "instead" in args:
            self.wfile.write(args["instead"].encode())
            self.close_connection = True
        if args.get("reset"):
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            socket.close(self.connection.detach())
        if "instead" not in args:
            self._answer(args)

    do_GET = do_POST  # as a followed redirect would come

    def _answer(self, args):
        body = args.get("body", "").encode("latin-1") * args.get("times", 1)
        body = body.replace(b"AUTHORIZATION", self.headers.get("Authorization", "").encode())
        headers = args.get("headers", {})
        body = gzip.compress(body) if "Content-Encoding" in headers else body
        self.send_response(args.get("status", 200))
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
