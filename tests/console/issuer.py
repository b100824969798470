"""A strict little OpenID Connect provider, and the real `console` command in front of it."""

import base64
import hashlib
import json
import os
import secrets
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx
from joserfc import jwt
from joserfc.jwk import ECKey

from supervisor_stream.protocol.keys import save
from tests.support.kafka import free_port, wait_until

CLIENT, SECRET = "supervisor", "the-clients-secret"
ACCESS = """
version: 1
roles:
  - {who: ["group:finance"], role: reviewer, tenants: ["tenant-*"]}
  - {who: ["group:audit"], role: viewer, tenants: ["tenant-*"]}
  - {who: ["group:local-ops"], role: operator, tenants: ["tenant-*"]}
  - {who: ["group:elsewhere"], role: operator, tenants: [bigco]}
  - {who: [Root@example.com], role: operator, tenants: ["*"]}
"""
GROUPS = {
    "ana": ["/finance"],
    "vi": ["audit"],
    "op": ["local-ops"],
    "far": ["elsewhere", "finance-not"],
    "joiner": ["finance", *(hashlib.sha256(bytes([n])).hexdigest() for n in range(200))],
}


class Issuer(ThreadingHTTPServer):
    def __init__(self, host="127.0.0.1", tls=None):
        super().__init__((host, 0), _Handler)
        self.url = f"{'https' if tls else 'http'}://{host}:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.key = ECKey.generate_key("P-256", {"kid": "one"})
        self.codes, self.id_token_changes = {}, {}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def token(self, user, key=None, **changes):
        claims = {"iss": self.url, "sub": user, "aud": CLIENT, "exp": int(time.time()) + 600}
        claims |= {"email": f"{user.title()}@example.com", "email_verified": True, "groups": GROUPS.get(user, [])}
        claims |= changes
        present = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode({"alg": "ES256", "kid": "one"}, present, key or self.key)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, path = self.server.url, urlsplit(self.path).path
        if path == "/.well-known/openid-configuration":
            endpoints = {"authorization_endpoint": "/authorize", "token_endpoint": "/token", "jwks_uri": "/keys"}
            self.answer(200, {"issuer": url} | {name: url + end for name, end in endpoints.items()})
        elif path == "/keys":
            self.answer(200, {"keys": [self.server.key.as_dict(private=False)]})
        elif path == "/authorize":
            form = f'<form method="post" action="{url}{self.path}"><input name="user"><button>Continue</button></form>'
            self.answer(200, form, {"Content-Type": "text/html"})
        else:
            self.answer(404, "")

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        if self.path.startswith("/authorize"):
            asked, code = dict(parse_qsl(urlsplit(self.path).query)), secrets.token_hex()
            self.server.codes[code] = asked | form
            back = asked["redirect_uri"] + "?" + urlencode({"code": code, "state": asked["state"]})
            return self.answer(303, "", {"Location": back})
        asked = self.server.codes.pop(form["code"], {})
        challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).decode()
        if self.headers["Authorization"] != "Basic " + base64.b64encode(f"{CLIENT}:{SECRET}".encode()).decode():
            return self.answer(401, {"error": "invalid_client"})
        if (asked.get("code_challenge"), asked.get("redirect_uri")) != (challenge.rstrip("="), form["redirect_uri"]):
            return self.answer(400, {"error": "invalid_grant"})
        claims = {"nonce": asked["nonce"]} | self.server.id_token_changes
        return self.answer(200, {"id_token": self.server.token(asked["user"], **claims), "access_token": "opaque"})

    def answer(self, status, body, headers=None):
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def log_message(self, *_):
        pass


@contextmanager
def console_process(deployment, issuer_url, directory, *options, port=None, access=ACCESS):
    """Yields the process, with its address as `url`, once it is ready."""
    port = port or free_port()
    save(deployment.keys["console"], directory / "console.key")
    (directory / "access.yaml").write_text(access)
    command = [sys.executable, "-m", "supervisor_stream", "console", "--port", str(port), "--access", "access.yaml"]
    command += ["--oidc-issuer", issuer_url, "--oidc-client-id", CLIENT, *options]
    secret = {"SUPERVISOR_CONSOLE_KEY": "console.key", "SUPERVISOR_OIDC_CLIENT_SECRET": SECRET}
    with subprocess.Popen(command, cwd=directory, env=os.environ | deployment.connection.env() | secret) as process:
        process.url = f"http://127.0.0.1:{port}"

        def ready():
            assert process.poll() is None, f"the console exited with {process.returncode}"
            try:
                return httpx.get(f"{process.url}/readyz", verify=False).status_code == 200
            except httpx.TransportError:
                return False

        try:
            wait_until(ready, 120, what="the console to be ready", interval_s=0.1)
            yield process
        finally:
            process.kill()
