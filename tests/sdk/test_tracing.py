import asyncio

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from supervisor_stream import BlockingWorker, Executor, Worker
from supervisor_stream.protocol.times import from_ms
from supervisor_stream.sdk import tracing
from tests.sdk.grants import grant
from tests.sdk.scripted import Script

PARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


@pytest.fixture
def spans(monkeypatch):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(tracing, "_tracer", provider.get_tracer("test"))
    return exporter


def header_of(span):
    return f"00-{span.context.trace_id:032x}-{span.context.span_id:016x}-01".encode()


def test_a_call_is_a_producer_span_under_the_callers_own_even_from_a_blocking_worker(spans):
    script, sent = Script(), []

    async def answer(topic, tenant, value, headers):
        await Script.send(script, topic, tenant, value, headers)
        sent.append(script.sent.get_nowait())
        script.reply(sent[-1], "blocked", reason="hunter2")

    script.send = answer
    with BlockingWorker("support-7", unsigned=True, _transport=script) as worker, tracing.continuing(PARENT):
        worker.call("set_password", {"password": "hunter2"})

    [span] = spans.get_finished_spans()
    assert (span.name, span.kind) == ("send proposals", trace.SpanKind.PRODUCER)
    assert f"{span.parent.span_id:016x}" in PARENT and sent[0]["headers"]["traceparent"] == header_of(span)
    assert (span.attributes["messaging.system"], span.attributes["supervisor.state"]) == ("kafka", "blocked")
    assert "hunter2" not in span.to_json()


async def test_an_execution_continues_the_grants_trace_and_hands_it_to_the_outcome(spans):
    script, inside = Script(), []
    executor = Executor("payments", unsigned=True, _transport=script)

    @executor.action("refund")
    def refund(grant):
        inside.append(tracing.traceparent().encode())
        raise KeyError(grant.args["password"])

    async with executor:
        granted = grant("g", args={"password": "hunter2"}, at=from_ms(script.time_ms))
        script.issue(granted, [("traceparent", PARENT.encode())])
        outcome = await script.next()

    [span] = spans.get_finished_spans()
    assert (span.name, span.attributes["gen_ai.operation.name"]) == ("execute_tool refund", "execute_tool")
    assert f"{span.parent.span_id:016x}" in PARENT and [outcome["headers"]["traceparent"]] == inside == [
        header_of(span)
    ]
    assert span.status.status_code is trace.StatusCode.ERROR and "hunter2" not in span.to_json()


async def test_without_a_tracer_the_callers_context_passes_through_unchanged(monkeypatch):
    monkeypatch.setattr(tracing, "_tracer", trace.NoOpTracer())
    script = Script()
    with tracing.continuing(PARENT):
        call = asyncio.create_task(Worker("a", unsigned=True, _transport=script).call("refund"))
    assert (await script.next())["headers"] == {"traceparent": PARENT.encode()}
    call.cancel()
