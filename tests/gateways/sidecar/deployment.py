"""A real `supervisor-stream sidecar` process, whose every answer is checked against its own OpenAPI description."""

import json
import re
import socket

import httpx
import jsonschema_rs

from supervisor_stream.protocol.keys import save
from tests.support.deployment import KEYRING
from tests.support.programs import COMMAND, Background

POLICY = """
version: 1
actions:
  refund: {executor: payments, args: {amount: number, customer: string}, optional: [customer]}
  send_email: {executor: payments}
  pay: {executor: payments, targets: {payees: args.to}}
  export: {executor: payments}
rules:
  - {id: limit, action: refund, when: args.amount > 1000, then: escalate, reason: Over the limit.}
"""
JSON = {"Content-Type": "application/json"}


def refund(amount):
    """The fields of a `call`."""
    return {"action": "refund", "args": {"amount": amount}}


def plan(amount):
    """The fields of a `propose`."""
    return {"actions": [{"name": "refund", "args": {"amount": amount}}, {"name": "send_email"}]}


class Sidecar(Background):
    def __init__(self, connection, directory, *options):
        save(KEYRING.issue("worker"), key := directory / "worker.key")
        words = ["--agent=support-7", "--tenant=acme", f"--worker-key={key}", "--port=0", *options]
        super().__init__(*COMMAND, "sidecar", *words, env=connection.env())

    def __enter__(self):
        self.wait_for("is at http")
        self.port = int(re.search(r"127\.0\.0\.1:(\d+)", self.output)[1])
        self.http = httpx.Client(base_url=f"http://127.0.0.1:{self.port}", trust_env=False, timeout=120)
        self.description = self.http.get("/openapi.json").json()
        self.http.event_hooks["response"] = [self._must_be_described]
        return self

    def __exit__(self, *failure):
        self.http.close()
        output = self.output
        super().__exit__(*failure)
        assert "Traceback" not in output, output

    def post(self, operation, id, **fields):
        return self.http.post(f"/v1/{operation}", json={"id": id, "timeout": 100} | fields)

    def reply(self, operation, id, **fields):
        answer = self.post(operation, id, **fields)
        assert answer.status_code == 200, answer.text
        return answer.json()

    def begin(self, operation, id, **fields):
        """Send a request on a connection of its own. `finish` reads the answer."""
        body = json.dumps({"id": id, "timeout": 100} | fields)
        head = f"POST /v1/{operation} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
        line = socket.create_connection(("127.0.0.1", self.port), timeout=120)
        line.sendall(f"{head}Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        return line

    def _must_be_described(self, answer):
        operation = self.description["paths"].get(answer.request.url.path, {}).get(answer.request.method.lower())
        if operation is None:
            assert answer.status_code in (403, 404, 405)
            return
        schema = operation["responses"][str(answer.status_code)]["content"][answer.headers["content-type"]]["schema"]
        whole = schema | {"components": self.description["components"]}
        jsonschema_rs.validate(whole, json.loads(answer.read()), validate_formats=True)


def finish(line):
    """The status and the body."""
    with line, line.makefile("rb") as stream:
        head, _, body = stream.read().partition(b"\r\n\r\n")
    return int(head.split()[1]), json.loads(body)
