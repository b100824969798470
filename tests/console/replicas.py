"""Two real consoles behind nginx, which ends TLS and takes them in turn. `scripts/check-keycloak` plays this too."""

import base64
import os
import subprocess
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime
from unittest.mock import patch

import httpx
from playwright.sync_api import expect

from supervisor_stream.console.backend import proposal_path
from tests.console.chromium import press
from tests.console.deployment import action, refund
from tests.console.issuer import console_process
from tests.console.receiver import Receiver
from tests.support.kafka import wait_until
from tests.support.kafka_certificates import Authority
from tests.support.tools import require

NGINX = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
  access_log off;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  upstream consoles {{ {servers} }}
  server {{
    listen 127.0.0.1:{port} ssl;
    ssl_certificate {certificate};
    ssl_certificate_key {key};
    client_max_body_size 8m;
    proxy_buffer_size 16k;
    proxy_buffers 4 16k;
    add_header X-Replica $upstream_addr;
    location / {{ proxy_pass http://consoles; }}
  }}
}}
"""
ENDPOINT = (
    "{{name: hook, type: webhook, url: '{url}', secret_env: HOOK_SECRET, tenants: [{tenant}], queues: [nagging]}}"
)


@dataclass
class Replicas:
    url: str
    processes: dict
    """By the path at which each calls the receiver."""
    receiver: Receiver


@contextmanager
def behind_tls(deployment, issuer_url, directory, port, tenant):
    nginx, url, processes = require("nginx"), f"https://127.0.0.1:{port}", {}
    with ExitStack() as stack:
        receiver = stack.enter_context(Receiver())
        stack.enter_context(patch.dict(os.environ, HOOK_SECRET=base64.b64encode(os.urandom(32)).decode()))
        for path in ("/a", "/b"):
            endpoint = ENDPOINT.format(url=receiver.url + path, tenant=tenant)
            (file := directory / f"{path[1:]}.yaml").write_text(f"{{version: 1, endpoints: [{endpoint}]}}")
            options = "--url", url, "--notifications", str(file)
            processes[path] = stack.enter_context(console_process(deployment, issuer_url, directory, *options))
        certificate, key = Authority(directory).issue("console")
        servers = " ".join(f"server {process.url.removeprefix('http://')};" for process in processes.values())
        (directory / "nginx.conf").write_text(
            NGINX.format(servers=servers, port=port, certificate=certificate, key=key)
        )
        proxy = stack.enter_context(subprocess.Popen([nginx, "-p", directory, "-c", "nginx.conf", "-e", "stderr"]))
        stack.callback(proxy.terminate)

        def ready():
            assert proxy.poll() is None, "nginx did not start"
            try:
                return httpx.get(f"{url}/readyz", verify=False).is_success
            except httpx.TransportError:
                return False

        wait_until(ready, what="nginx")
        yield Replicas(url, processes, receiver)


def review_through_both(replicas, deployment, tenant, page, sign_in):
    """A link leads through sign-in, and then each request goes to whichever replica is next."""
    first, *_ = deployment.escalate_many(tenant, [[refund(1100 + n)] for n in range(5)])
    used, link = set(), replicas.url + proposal_path(tenant, first["id"])
    page.on("response", lambda one: one.request.is_navigation_request() and used.add(one.headers.get("x-replica")))

    page.goto(link)
    sign_in(page)
    page.wait_for_url(link)
    (cookie,) = (one for one in page.context.cookies(replicas.url) if "supervisor-session" in one["name"])
    assert (cookie["name"], cookie["secure"], cookie["httpOnly"]) == ("__Host-supervisor-session", True, True)

    page.goto(f"{replicas.url}/queue?tenant={tenant}")
    for place in (2, 3, 4):
        press(page, "Approve")
        expect(page.locator("#place")).to_have_text(f"{place} of 5")
        expect(page.locator("#answer")).to_contain_text("Approved by ana@example.com.")
    page.goto(f"{replicas.url}/selection?tenant={tenant}")
    press(page, "Approve these")
    expect(page.locator("#answer")).to_contain_text("Approved 2 of 2.")
    assert deployment.amounts_granted(tenant) == set(range(1100, 1105))
    assert len(used - {None}) == 2


def lose_a_replica(replicas, deployment, tenant, page):
    """The one that has a hand-over and a reminder in line is killed. The other sends both, and serves the session."""
    receiver = replicas.receiver
    receiver.answer = lambda path, body: 200 if b"escalation.opened" in body else 503
    escalation = deployment.escalate(tenant, action("nag"))
    refused = wait_until(lambda: next((one for one in receiver.attempts if b".reminder" in one.body), None), 120)
    replicas.processes.pop(refused.path).kill()
    receiver.answer = lambda path, body: 200
    (survivor,) = replicas.processes

    def sent(kind):
        return wait_until(
            lambda: next((one for one in receiver.taken(survivor) if one.json["type"] == kind), None), 120
        )

    handed_over, reminder = sent("escalation.handed_over"), sent("escalation.reminder")
    taken_over_s = time.time() - (time.monotonic() - handed_over.at_s)
    # It is the one that fell due while nobody was sending, and not merely the next.
    assert datetime.fromisoformat(reminder.json["timestamp"]).timestamp() < taken_over_s + 0.25
    assert reminder.json["data"]["url"].startswith(replicas.url)

    page.goto(reminder.json["data"]["url"])
    press(page, "Reject")
    expect(page.locator("#status")).to_have_text("Blocked")
    assert escalation["id"] == reminder.json["data"]["id"]
