"""The refund story with every part in a process of its own: `play` runs it, and this module is also its programs."""

import asyncio
import os
import subprocess
import sys
from contextlib import contextmanager
from datetime import UTC, datetime

from supervisor_stream.protocol import topics
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.keys import Keyring, save
from supervisor_stream.protocol.signatures import sign_input

CARD = "4111-hunter2"
POLICY = """
version: 1
actions:
  refund: {executor: payments, sensitive: [card]}
  send_email: {executor: payments}
rules:
  - id: auto-refund-limit
    action: refund
    when: args.amount > 1000
    then: escalate
    reason: A refund of ${args.amount} USD is over the automatic limit.
budgets:
  - {id: daily-refunds, action: refund, cost: args.amount, limit: 10000, window: 24h}
"""
# Each span under its parent: (depth, service, operation, what it says).
EXPECTED = [
    (0, "support-agent", "handle ticket", None),
    (1, "support-agent", "send proposals", "escalated"),
    (2, "supervisor-stream", "process proposals", "escalated"),
    (3, "supervisor-stream", "process commands", "approved"),
    (4, "payments", "execute_tool refund", None),
    (5, "supervisor-stream", "process outcomes", "approved"),
    (6, "payments", "execute_tool send_email", None),
    (7, "supervisor-stream", "process outcomes", "succeeded"),
    (1, "support-agent", "send proposals", "succeeded"),
]
# On a busy machine, the last export may need more than the second that a stop allows it.
_PATIENT = "from supervisor_stream.processor.telemetry import reporter; reporter.SHUTDOWN_SECONDS = 30"


def orphans(spans):
    return [span for span in spans if span.parent_id not in {"", *(other.span_id for other in spans)}]


def outline(spans, prefix, parent_id="", depth=0):
    """Spans, in order of their start, in the shape of `EXPECTED`."""
    rows = []
    for span in spans:
        # How often a worker resends or asks again depends on timing.
        asked_again = span.attributes.get("supervisor.kind") == "status" or "supervisor.repeated" in span.attributes
        if span.parent_id == parent_id and not asked_again:
            name = span.name.replace(f" {prefix}", " ")
            state = None if name.startswith("execute_tool") else span.attributes.get("supervisor.state")
            rows += [(depth, span.service, name, state), *outline(spans, prefix, span.span_id, depth + 1)]
    return rows


def play(connection, directory, otel_environment):
    """A refund of 5000 and an email, approved by a reviewer at 800. Returns the trace's id and each part's log."""
    from tests.support.processor import Processor

    keyring, environment = Keyring.create(), otel_environment | {"SUPERVISOR_LOG_LEVEL": "debug"}

    @contextmanager
    def program(role, service):
        save(keyring.issue(role), key := directory / f"{role}.key")
        with (directory / f"{role}.log").open("w") as log:
            process = subprocess.Popen(
                [sys.executable, __file__, role, key],
                env=os.environ | connection.env() | environment | {"OTEL_SERVICE_NAME": service},
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        with process:
            try:
                yield process
            finally:
                process.kill()
                print((directory / f"{role}.log").read_text(), end="", file=sys.stderr)

    with (
        program("executor", "payments") as executor,
        Processor(connection, POLICY, directory, keyring=keyring, env=environment, prelude=_PATIENT) as processor,
    ):
        assert executor.stdout.readline() == "ready\n"
        with program("worker", "support-agent") as worker:
            _review(connection, keyring.issue("console"))
            trace_id = worker.communicate(timeout=120)[0].strip()
        executor.terminate()
        assert (worker.returncode, executor.wait(60), processor.stop()) == (0, 0, 0)
    return trace_id, {"processor": processor.log} | {path.stem: path.read_text() for path in directory.glob("*.log")}


def _review(connection, key):
    from tests.support.kafka import produce, read

    shown = read(connection, topics.ESCALATIONS, count=1)[0].json
    shown["actions"][0]["args"]["amount"] = 800
    command = {"id": "c-1", "type": "review", "tenant": "acme", "by": "ana@example.com", "decision": "approve"}
    about = {"proposal": shown["id"], "digest": shown["digest"], "actions": shown["actions"]}
    value = encode(command | about | {"created_at": datetime.now(UTC)})
    headers = sign_input(key, topics.COMMANDS, connection.names.prefix, value)
    produce(connection, topics.COMMANDS, value, key="acme", headers=headers)


def _start_tracing():
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    if os.environ["OTEL_EXPORTER_OTLP_PROTOCOL"] == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
    else:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    return provider.get_tracer("story")


async def _worker(key, tracer):
    from supervisor_stream.sdk.worker import Worker

    plan = [("refund", {"customer": "c-9", "amount": 5000, "card": CARD}), ("send_email", {"to": "c-9@example.com"})]
    async with Worker("support-7", "acme", key=key, patience=100) as worker:
        with tracer.start_as_current_span("handle ticket") as span:
            await worker.propose(plan, id="refund-4411", run="ticket-4411")
            assert (await worker.wait("refund-4411")).ok
    print(f"{span.get_span_context().trace_id:032x}")


async def _executor(key, _tracer):
    from supervisor_stream.sdk.executor import Executor

    executor = Executor("payments", key=key)

    @executor.fallback
    async def act(grant):
        assert grant.args in ({"customer": "c-9", "amount": 800, "card": CARD}, {"to": "c-9@example.com"})
        await asyncio.sleep(0.1)
        return {"done": True}

    running = asyncio.create_task(executor.run())
    while not (running.done() or executor.ready):
        await asyncio.sleep(0.05)
    print("ready", flush=True)
    await running


if __name__ == "__main__":
    asyncio.run({"worker": _worker, "executor": _executor}[sys.argv[1]](sys.argv[2], _start_tracing()))
