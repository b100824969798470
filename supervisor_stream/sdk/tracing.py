"""Spans, through OpenTelemetry's API alone. They hold names and states, never arguments, results or messages."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext

from opentelemetry import context, trace
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from supervisor_stream.protocol.headers import TRACEPARENT
from supervisor_stream.protocol.records import Grant

_tracer = trace.get_tracer("supervisor_stream")
_w3c = TraceContextTextMapPropagator()


def is_off() -> bool:
    """Whether no span would be recorded or passed on. Making none saves a twentieth of a call."""
    unset = type(trace.get_tracer_provider()) is trace.ProxyTracerProvider
    return unset and trace.get_current_span() is trace.INVALID_SPAN


def sending(topic: str, id: str, tenant: str, agent: str, op: str) -> AbstractContextManager[Span]:
    """A worker's request, from its first send to its answer."""
    if is_off():
        return nullcontext(trace.INVALID_SPAN)
    attributes = {
        "messaging.system": "kafka",
        "messaging.operation.name": "send",
        "messaging.operation.type": "send",
        "messaging.destination.name": topic,
        "messaging.message.id": id,
        "messaging.kafka.message.key": tenant,
        "supervisor.op": op,
        "supervisor.id": id,
        "supervisor.tenant": tenant,
        "supervisor.agent": agent,
    }
    return _span(f"send {topic}", SpanKind.PRODUCER, attributes)


def executing(grant: Grant) -> AbstractContextManager[Span]:
    attributes: dict[str, str | int] = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": grant.action.name,
        "gen_ai.tool.call.id": grant.id,
        "gen_ai.agent.name": grant.agent,
        "supervisor.id": grant.id,
        "supervisor.tenant": grant.tenant,
        "supervisor.agent": grant.agent,
        "supervisor.run": grant.run,
        "supervisor.step": grant.step,
        "supervisor.executor": grant.executor,
    }
    if grant.fact is not None:
        attributes["supervisor.fact"] = grant.fact
    return _span(f"execute_tool {grant.action.name}", SpanKind.INTERNAL, attributes)


@contextmanager
def continuing(parent: str | None) -> Iterator[None]:
    """Work inside the trace that `parent` names, or else outside any trace."""
    token = context.attach(_w3c.extract({TRACEPARENT: parent} if parent else {}, context.Context()))
    try:
        yield
    finally:
        context.detach(token)


def traceparent() -> str | None:
    """The header for the current span."""
    carrier: dict[str, str] = {}
    _w3c.inject(carrier)
    return carrier.get(TRACEPARENT)


def mark_error(span: Span, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)


@contextmanager
def _span(name: str, kind: SpanKind, attributes: Mapping[str, str | int]) -> Iterator[Span]:
    span = _tracer.start_span(name, kind=kind, attributes=attributes)
    if not span.get_span_context().is_valid:  # nobody is tracing here, so the caller's context passes through
        yield span
        return
    # An exception's text may quote an argument.
    with trace.use_span(span, end_on_exit=True, record_exception=False, set_status_on_exception=False):
        try:
            yield span
        except Exception as error:
            mark_error(span, type(error).__name__)
            raise
