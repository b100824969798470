"""Committed audit records, sent as spans under the ids that `sampling` gave them."""

from collections.abc import Sequence

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

from supervisor_stream.processor.telemetry.attributes import Attributes, arguments_of, clean, describe, reason_of
from supervisor_stream.processor.telemetry.sampling import is_sampled
from supervisor_stream.protocol.audit import AuditRecord
from supervisor_stream.protocol.times import to_ms
from supervisor_stream.protocol.topics import Names
from supervisor_stream.service.settings import setting

MAX_EVENTS = 8
"""With the limits on text, this keeps a span to about 16,000 characters."""


class _Counted(SpanExporter):
    """Only the exporting thread writes the counts."""

    def __init__(self, exporter: SpanExporter) -> None:
        self._exporter = exporter
        self.exported = self.failed = 0

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        result = SpanExportResult.FAILURE
        try:
            result = self._exporter.export(spans)
        finally:
            if result is SpanExportResult.SUCCESS:
                self.exported += len(spans)
            else:
                self.failed += len(spans)
        return result

    def shutdown(self) -> None:
        self._exporter.shutdown()


class Spans:
    def __init__(self, exporter: SpanExporter, resource: Resource, scope: InstrumentationScope, names: Names) -> None:
        self._resource, self._scope, self._names = resource, scope, names
        self._with_arguments = setting("SUPERVISOR_TRACE_ARGUMENTS", bool, False)
        self._with_reasons = setting("SUPERVISOR_TRACE_REASONS", bool, True)
        self._capacity = setting("OTEL_BSP_MAX_QUEUE_SIZE", int, 2_048, ge=1, le=1_000_000)
        batch_size = min(setting("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", int, 512, ge=1, le=1_000_000), self._capacity)
        self._exporter = _Counted(exporter)
        self._processor = BatchSpanProcessor(self._exporter, self._capacity, max_export_batch_size=batch_size)
        self._queued = self._dropped = 0

    def counts(self) -> dict[str, int]:
        return {"exported": self._exporter.exported, "failed": self._exporter.failed, "dropped": self._dropped}

    def send(self, records: Sequence[AuditRecord], committed_ns: int) -> None:
        # The SDK would bound its queue too, but only after we had paid for the span and it for a warning.
        room = self._capacity - (self._queued - self._exporter.exported - self._exporter.failed)
        for record in records:
            if record.traceparent is None or not is_sampled(record.traceparent):
                continue
            if room <= 0:
                self._dropped += 1
                continue
            self._processor.on_end(self._span(record, record.traceparent, committed_ns))
            self._queued += 1
            room -= 1

    def shutdown(self) -> None:
        self._processor.shutdown()  # type: ignore[no-untyped-call]

    def _span(self, record: AuditRecord, traceparent: str, committed_ns: int) -> ReadableSpan:
        started_ns = to_ms(record.at) * 1_000_000
        attributes = {f"supervisor.{name}": value for name, value in describe(record).items()}
        if self._with_reasons and record.reason:
            attributes["supervisor.reason"] = reason_of(record)
        if self._with_arguments and (arguments := arguments_of(record)):
            attributes["supervisor.actions"] = arguments
        if record.source is None:
            name, kind = "timeout outcome" if record.state == "unknown" else "timeout review", SpanKind.INTERNAL
        else:
            attributes |= self._messaging(record, record.source)
            name, kind = f"process {attributes['messaging.destination.name']}", SpanKind.CONSUMER
        # A refusal is the processor doing its job. Only input that it could not handle is an error.
        if invalid := record.kind == "invalid":
            attributes["error.type"] = attributes.get("supervisor.rule", "invalid")
        return ReadableSpan(
            name,
            context=_context(traceparent, remote=False),
            parent=_context(record.parent, remote=True) if record.parent else None,
            resource=self._resource,
            attributes=attributes,
            events=self._events(record, started_ns) if record.findings or record.shadow else (),
            kind=kind,
            status=Status(StatusCode.ERROR if invalid else StatusCode.UNSET),
            start_time=started_ns,
            end_time=max(started_ns, committed_ns),
            instrumentation_scope=self._scope,
        )

    def _messaging(self, record: AuditRecord, source: str) -> Attributes:
        topic, partition, offset = source.split("/")
        attributes: Attributes = {
            "messaging.system": "kafka",
            "messaging.operation.name": "process",
            "messaging.operation.type": "process",
            "messaging.destination.name": self._names.topic(topic),
            "messaging.destination.partition.id": partition,
            "messaging.consumer.group.name": self._names.processor_group,
            "messaging.kafka.offset": int(offset),
        }
        if message_id := record.command or record.id:
            attributes["messaging.message.id"] = clean(message_id)
        return attributes

    def _events(self, record: AuditRecord, at_ns: int) -> list[Event]:
        findings = [*((f, "enforce") for f in record.findings), *((f, "shadow") for f in record.shadow)]
        events = []
        for finding, mode in findings[:MAX_EVENTS]:
            about: Attributes = {"rule": finding.rule, "verdict": finding.verdict, "mode": mode}
            if finding.step is not None:
                about["step"] = finding.step
            if self._with_reasons:
                about["reason"] = clean(finding.reason)
            events.append(Event("supervisor.finding", {f"supervisor.{k}": v for k, v in about.items()}, at_ns))
        return events


def _context(traceparent: str, *, remote: bool) -> SpanContext:
    _, trace_id, span_id, flags = traceparent.split("-")
    return SpanContext(int(trace_id, 16), int(span_id, 16), remote, TraceFlags(int(flags, 16)))
