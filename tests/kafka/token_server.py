"""An OAuth token server on loopback, whose short-lived tokens the secured broker accepts."""

import base64
import json
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote_plus

SECRET = "made-up s3cret/+&="


def token_for(user, life_s, scope="kafka"):
    claims = {"sub": user, "scope": scope, "exp": time.time() + life_s}
    parts = [base64.urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=") for part in ({"alg": "none"}, claims)]
    return b".".join([*parts, b""]).decode()


class TokenServer:
    """Any client id with `SECRET` gets a token in that name. `answer` replaces the answer: a status, body, headers."""

    def __init__(self, life_s=60, certificate=None):
        self.life_s, self.answer = life_s, None
        self.forms, self.issued = [], []
        self._certificate, self._port = certificate, 0

    @property
    def url(self):
        return f"{'https' if self._certificate else 'http'}://127.0.0.1:{self._port}/token"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", self._port), _Handler)
        self._server.owner, self._port = self, self._server.server_port
        if self._certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*self._certificate)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def respond(self, authorization, form):
        self.forms.append(form)
        client, secret = map(unquote_plus, base64.b64decode(authorization.removeprefix("Basic ")).decode().split(":"))
        if self.answer:
            return self.answer
        if secret != SECRET or form["grant_type"] != "client_credentials":
            return 401, {"error": "invalid_client", "error_description": f"{secret} is wrong"}, {}
        self.issued.append(client)
        token = token_for(client, self.life_s, form.get("scope", "none"))
        return 200, {"access_token": token, "token_type": "Bearer", "expires_in": self.life_s}, {}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        status, body, headers = self.server.owner.respond(
            self.headers["Authorization"], {name: values[0] for name, values in form.items()}
        )
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass
