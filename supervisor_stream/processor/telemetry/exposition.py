"""A snapshot in Prometheus's text format."""

from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, PROCESS_COLLECTOR, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from supervisor_stream.processor.telemetry import catalog
from supervisor_stream.processor.telemetry.catalog import Snapshot

CONTENT_TYPE = CONTENT_TYPE_PLAIN_0_0_4


class _Families(Collector):
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def collect(self) -> Iterator[Metric]:
        snapshot = self._snapshot
        for metric in catalog.ALL:
            if metric.kind == "histogram":
                bounds = [*(str(bound_ms / 1000) for bound_ms in catalog.LATENCY_BOUNDS_MS), "+Inf"]
                buckets = list(zip(bounds, accumulate(snapshot.latency_counts), strict=True))
                yield HistogramMetricFamily(metric.name, metric.help, buckets, snapshot.latency_sum_ms / 1000)
                continue
            kind = CounterMetricFamily if metric.kind == "counter" else GaugeMetricFamily
            family = kind(metric.name, metric.help, labels=metric.labels)
            for labels, value in sorted(snapshot.values.get(metric, {}).items()):
                family.add_metric(labels, value)
            yield family
        yield from PROCESS_COLLECTOR.collect()


def render(snapshot: Snapshot) -> bytes:
    return generate_latest(_Families(snapshot))
