"""Spans and metrics, sent over OTLP. Imported only when an endpoint is set.

The exporters read their endpoint, headers, TLS and timeout from the standard variables themselves.
"""

import socket
import time
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from importlib.metadata import version
from typing import Any

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics import export as sdk
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

from supervisor_stream.processor.telemetry import catalog
from supervisor_stream.processor.telemetry.catalog import Snapshot
from supervisor_stream.processor.telemetry.traces import (
    Attributes,
    arguments_of,
    as_traced,
    clean,
    describe,
    is_sampled,
    reason_of,
    timer_name,
)
from supervisor_stream.protocol.audit import AuditRecord
from supervisor_stream.protocol.times import to_ms
from supervisor_stream.protocol.topics import Names
from supervisor_stream.service.settings import setting

_SCOPE = InstrumentationScope("supervisor_stream", version("supervisor-stream"))
_CUMULATIVE = sdk.AggregationTemporality.CUMULATIVE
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
    """Committed audit records, sent as spans under the ids that the `Sampler` gave them."""

    def __init__(self, protocol: str, resource: Resource, names: Names) -> None:
        self._resource, self._names = resource, names
        self._with_arguments = setting("SUPERVISOR_TRACE_ARGUMENTS", bool, False)
        self._with_reasons = setting("SUPERVISOR_TRACE_REASONS", bool, True)
        self._capacity = setting("OTEL_BSP_MAX_QUEUE_SIZE", int, 2_048, ge=1, le=1_000_000)
        batch_size = min(setting("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", int, 512, ge=1, le=1_000_000), self._capacity)
        self._exporter = _Counted(_exporters(protocol, "trace").OTLPSpanExporter())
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
            name, kind = timer_name(record), SpanKind.INTERNAL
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
            instrumentation_scope=_SCOPE,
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
                about["reason"] = clean(as_traced(finding, record).reason)
            events.append(Event("supervisor.finding", {f"supervisor.{k}": v for k, v in about.items()}, at_ns))
        return events


def _context(traceparent: str, *, remote: bool) -> SpanContext:
    _, trace_id, span_id, flags = traceparent.split("-")
    return SpanContext(int(trace_id, 16), int(span_id, 16), remote, TraceFlags(int(flags, 16)))


def resource() -> Resource:
    ours = {"service.name": "supervisor-stream", "service.version": _SCOPE.version, "host.name": socket.gethostname()}
    return Resource.create(ours).merge(OTELResourceDetector().detect())


def start_metrics(protocol: str, resource: Resource, snapshot: Callable[[], Snapshot | None]) -> MeterProvider:
    """`snapshot` is called on the reader's own thread."""
    exporter = _exporters(protocol, "metric").OTLPMetricExporter()
    interval_ms = setting("OTEL_METRIC_EXPORT_INTERVAL", float, 60_000, ge=1, le=86_400_000)
    reader = sdk.PeriodicExportingMetricReader(exporter, interval_ms, metric_producers=[_Producer(snapshot)])
    return MeterProvider([reader], resource, shutdown_on_exit=False)


def _exporters(protocol: str, signal: str) -> Any:
    # Imported on demand, because gRPC is large and starts threads of its own.
    return import_module(f"opentelemetry.exporter.otlp.proto.{protocol.partition('/')[0]}.{signal}_exporter")


class _Producer(sdk.MetricProducer):
    def __init__(self, snapshot: Callable[[], Snapshot | None]) -> None:
        self._snapshot = snapshot
        self._started_ns = time.time_ns()

    def produce(self, timeout_millis: float = 10_000) -> list[sdk.ScopeMetrics]:
        snapshot = self._snapshot()
        return [] if snapshot is None else [sdk.ScopeMetrics(_SCOPE, list(self._metrics(snapshot)), "")]

    def _metrics(self, snapshot: Snapshot) -> Iterator[sdk.Metric]:
        times_ns = self._started_ns, time.time_ns()
        for metric in catalog.ALL:
            data: sdk.Sum | sdk.Gauge | sdk.Histogram
            points = [
                sdk.NumberDataPoint(dict(zip(metric.labels, labels, strict=True)), *times_ns, float(value))
                for labels, value in snapshot.values.get(metric, {}).items()
            ]
            if metric.kind == "histogram":
                counts, total = snapshot.latency_counts, snapshot.latency_sum_ms / 1000
                bounds = [bound_ms / 1000 for bound_ms in catalog.LATENCY_BOUNDS_MS]
                point = sdk.HistogramDataPoint({}, *times_ns, sum(counts), total, counts, bounds, None, None)
                data = sdk.Histogram([point], _CUMULATIVE)
            elif points:
                data = sdk.Sum(points, _CUMULATIVE, True) if metric.kind == "counter" else sdk.Gauge(points)
            else:
                continue
            # The unit is in the name. Given here too, it could be appended again on the way to Prometheus.
            yield sdk.Metric(metric.name, metric.help, "", data)
