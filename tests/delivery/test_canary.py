"""Made-up secrets go in by every route. The agent and the tool get them whole, and nothing else has them."""

import asyncio
import base64
import json
import logging
import re
from urllib.parse import quote

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from supervisor_stream import Failed
from supervisor_stream.console import api
from supervisor_stream.console.notifications import load_endpoints, notifying
from supervisor_stream.console.pages.routes import MENU
from supervisor_stream.protocol import topics
from supervisor_stream.sdk import tracing
from tests.console.receiver import Receiver
from tests.support.kafka import read, wait_until
from tests.support.programs import COMMAND, run

MARK = "Kanarienvogel"
PASSWORD = f'{MARK} "&" ünd 7'
KEY, TOKEN = (f"ghp_{MARK}{digit * 23}" for digit in "12")
"""The agent has the first, and a tool hands out the second."""
ECHO = {"said": f"Hello, {PASSWORD}", "link": f"/?p={quote(PASSWORD, safe='')}", TOKEN: [TOKEN]}


def has_canary(data):
    """As it is, or inside base64 at any of its three alignments."""
    data = data.encode() if isinstance(data, str) else data
    return any(each in data for each in (MARK.encode(), *(base64.b64encode(MARK[n:].encode())[:12] for n in range(3))))


def tool(grant):
    if grant.args.get("user") == "locked":
        raise Failed(f"{grant.args['password']} and {TOKEN} are revoked")
    if grant.args.get("user") == "broken":
        raise RuntimeError(grant.args["password"])
    return ECHO | {"padding": "x" * grant.args["size"]} if "password" in grant.args else {"token": TOKEN}


async def send_by_every_route(deployment, worker, show):
    """Returns the arguments that the tool must have had."""
    about = {"intent": f"Use {KEY}", "context": {"key": KEY, KEY: 1}, "task": f"Mail ana@example.com my key {KEY}"}
    with_password = {
        name: value | {"p": PASSWORD} if name == "context" else f"{value} {PASSWORD}" for name, value in about.items()
    }
    asked = []

    async def call(id, action, args, decision=None, **changes):
        options = with_password if "password" in args else about
        reply = await worker.propose([(action, args)], id=id, run="canary", **options)
        if decision:
            assert reply.state == "escalated"
            await asyncio.to_thread(show, id, escalated=True)
            assert (await asyncio.to_thread(deployment.review, id, decision, **changes)).result == "applied"
        reply = await worker.wait(id)
        if reply.results:
            asked.append(args | changes)
        await asyncio.to_thread(show, id)
        return reply

    # In the state, on audit alone, and too large for either.
    for size in (0, 10_000, 600_000):
        reply = await call(f"size-{size}", "log_in", {"password": PASSWORD, "size": size, "key": KEY})
        assert reply.results[0].result == ECHO | {"padding": "x" * size}
        assert reply.actions[0].args["key"] == KEY
    reply = await call("locked", "log_in", {"password": PASSWORD, "user": "locked"})
    assert reply.results[0].error == f"{PASSWORD} and {TOKEN} are revoked"
    assert (await call("broken", "log_in", {"password": PASSWORD, "user": "broken"})).state == "unknown"
    reply = await call("root", "log_in_as_root", {"password": PASSWORD, "size": 1, "key": KEY}, "approve", size=2)
    assert reply.results[0].result == ECHO | {"padding": "xx"}
    assert (await call("no-root", "log_in_as_root", {"password": PASSWORD}, "reject")).state == "blocked"
    assert (await call("known", "send", {"to": "ana@example.com", "body": KEY})).results[0].result == {"token": TOKEN}
    assert (await call("stranger", "send", {"to": f"{KEY}@example.org", "body": KEY}, "approve")).ok
    assert (await call("sent-back", "send", {"to": "bo@example.org", "body": KEY}, "revise")).state == "revise"
    assert (await call("post", "post", {"body": KEY})).reason == f"Not {KEY}, for Use {KEY}."
    assert (await call("unlisted", "unlisted", {KEY: KEY})).state == "blocked"
    # The tool's answer is no order, so the rule's error could quote it.
    assert (await call("fact", "refund", {"order": KEY, "amount": 1})).state == "blocked"
    assert not (await worker.call("log_in", {"password": PASSWORD}, id="post", **with_password)).ok
    return [*asked, {"id": KEY}]


async def test_secrets_are_only_where_they_must_be(
    deployment, tenant, new_worker, executor, tmp_path, monkeypatch, caplog
):
    caplog.set_level(logging.DEBUG, "supervisor_stream")
    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    monkeypatch.setattr(tracing, "_tracer", provider.get_tracer("test"))
    monkeypatch.setenv("HOOK_SECRET", "whsec_" + "c2VjcmV0" * 4)
    receiver, seen, given = deployment.enter_context(Receiver()), {}, []
    hook = {"name": "hook", "type": "webhook", "url": f"{receiver.url}/hook", "secret_env": "HOOK_SECRET"}
    slack = {"name": "slack", "type": "slack", "url": f"{receiver.url}/slack"}
    (path := tmp_path / "notifications.yaml").write_text(json.dumps({"version": 1, "endpoints": [hook, slack]}))
    deployment.serve(tasks=notifying(load_endpoints(path)))
    browser, pages = deployment.browser_as(), []

    def notified(path):
        return b"".join(delivery.body for delivery in receiver.taken(path)).decode()

    def show(id, escalated=False):
        about = {"tenant": tenant, "id": id}
        wait_until(lambda: not escalated or all(f"id={id}" in notified(path) for path in ("/hook", "/slack")), 30)
        wait_until(lambda: deployment.api.http.get("/proposal", params=about).status_code == 200)
        pages.extend(http.get("/proposal", params=about).text for http in (browser.http, deployment.api.http))
        pages.extend(browser.http.get(page.path, params={"tenant": tenant}).text for page in MENU)
        pages.extend(deployment.api.http.get(route.path).text for route in api.ROUTES)

    executor.fallback(lambda grant: (given.append(grant.args), tool(grant))[1])
    async with executor, new_worker() as worker:
        assert await send_by_every_route(deployment, worker, show) == given

    for topic in topics.ALL:
        records = read(deployment.connection, topic, isolation_level="read_uncommitted")
        seen[topic] = b"".join(part or b"" for r in records for part in (r.key, r.value, *r.headers.values()))
    assert has_canary(seen.pop(topics.PROPOSALS)) and has_canary(seen.pop(topics.OUTCOMES))

    wait_until(lambda: sum("post" in span.attributes.values() for span in deployment.collector.spans) >= 2)
    commands = {
        "audit as JSON": ("audit", "export", "--tenant", tenant),
        "audit as CSV": ("audit", "export", "--tenant", tenant, "--format", "csv"),
        "state": ("state", "export"),
        "explain": ("explain", "root", "--tenant", tenant),
    }
    with_masks = {name: run(*COMMAND, *words, env=deployment.connection.env()) for name, words in commands.items()} | {
        "pages": "".join(pages),
        "webhooks": notified("/hook"),
        "Slack": notified("/slack"),
        "the processor's spans": b"".join(deployment.collector.bodies["traces"]).decode(errors="replace"),
    }
    seen |= with_masks | {
        "the processor's log": deployment.processor.log,
        "its metrics": deployment.processor.get("/metrics")[1],
        "the other logs": caplog.text,
        "the SDK's spans": "".join(span.to_json() for span in spans.get_finished_spans()),
    }
    assert [place for place, data in seen.items() if has_canary(data)] == []
    assert [place for place, text in with_masks.items() if not re.search(r"\[(api_key:|hidden API key)", text)] == []
    assert "is unknown" in caplog.text and spans.get_finished_spans()
