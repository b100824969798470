"""The OTLP exporters. They read their endpoint, headers, TLS and timeout from the standard variables themselves."""

import socket
import time
from collections.abc import Callable, Iterator
from importlib import import_module
from importlib.metadata import version
from typing import Any

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics import export as sdk
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from supervisor_stream.processor.telemetry import catalog
from supervisor_stream.processor.telemetry.catalog import Snapshot
from supervisor_stream.processor.telemetry.spans import Spans
from supervisor_stream.protocol.topics import Names
from supervisor_stream.service.settings import setting

_SCOPE = InstrumentationScope("supervisor_stream", version("supervisor-stream"))
_CUMULATIVE = sdk.AggregationTemporality.CUMULATIVE


def resource() -> Resource:
    ours = {"service.name": "supervisor-stream", "service.version": _SCOPE.version, "host.name": socket.gethostname()}
    return Resource.create(ours).merge(OTELResourceDetector().detect())


def start_spans(protocol: str, resource: Resource, names: Names) -> Spans:
    return Spans(_exporters(protocol, "trace").OTLPSpanExporter(), resource, _SCOPE, names)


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
