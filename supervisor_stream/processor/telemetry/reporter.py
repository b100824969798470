"""All that the processor knows of telemetry.

Everything here runs on the processor's event loop. The one exception is OTLP's metric reader, whose thread asks
that loop for a snapshot. A slow partition's engine may be at work on another thread meanwhile, so whatever walks
one of its dicts does so in one call, which the interpreter does not interrupt.
"""

import asyncio
import functools
import logging
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Literal

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from supervisor_stream.core.engine import Tracer
from supervisor_stream.kafka.clock import BrokerClock
from supervisor_stream.processor.telemetry import catalog
from supervisor_stream.processor.telemetry.catalog import Labels, Metric, Snapshot
from supervisor_stream.processor.telemetry.counters import Counters, verdict_starts_ms
from supervisor_stream.processor.telemetry.gauges import Gauges, PartitionStatus
from supervisor_stream.processor.telemetry.traces import Sampler, describe
from supervisor_stream.protocol.audit import AuditRecord
from supervisor_stream.protocol.topics import Names
from supervisor_stream.service.settings import setting

if TYPE_CHECKING:
    from supervisor_stream.processor.telemetry.otlp import Spans

SHUTDOWN_SECONDS = 1.0
_SNAPSHOT_WAIT_SECONDS = 10.0
_SCAN_PAUSE_SECONDS = 0.01
_COMPLAINT_PAUSE_SECONDS = 60

_log = logging.getLogger(__name__)
_decisions = logging.getLogger("supervisor_stream.decisions")


class Telemetry:
    """No method raises, and only `shutdown` waits for anything."""

    def __init__(
        self, status: Callable[[], Iterable[PartitionStatus]], *, prefix: str = "", clock: BrokerClock | None = None
    ) -> None:
        self.tracer: Tracer | None = None
        """For `Engine`. None unless an endpoint for traces is configured."""
        self._status, self._clock = status, clock or BrokerClock()
        self._counters, self._gauges = Counters(), Gauges()
        self._spans: Spans | None = None
        self._closers: list[Callable[[], object]] = []
        self._loop: asyncio.AbstractEventLoop | None = None
        self._last_snapshot: Snapshot | None = None
        self._scan: asyncio.TimerHandle | None = None
        self._complained_at = -float("inf")
        with self._guard():
            self._start_exporters(prefix)

    def committed(self, partition: int, records: Sequence[AuditRecord], input_times_ms: Mapping[int, int]) -> None:
        """Report a batch once its transaction has committed, with its proposals' broker timestamps by offset."""
        with self._guard():
            now_ms = self._now_ms()
            self._counters.count(records)
            self._counters.time(verdict_starts_ms(records, input_times_ms), now_ms)
            self._gauges.note(partition, records)
            _log_decisions(records)
            if self._spans is not None:
                self._spans.send(records, now_ms * 1_000_000)

    def restored(self, partition: int, seconds: float, keys: int) -> None:
        with self._guard():
            self._counters.add(catalog.RESTORES)
            self._counters.add(catalog.RESTORED_KEYS, (), keys)
            self._counters.add(catalog.TRANSACTION_FAILURES, (str(partition),), 0)
            self._gauges.restored(partition, seconds)

    def transaction_failed(self, partition: int) -> None:
        with self._guard():
            self._counters.add(catalog.TRANSACTION_FAILURES, (str(partition),))

    def reloaded(self, what: Literal["policy", "keyring"], ok: bool) -> None:
        with self._guard():
            self._counters.add(catalog.RELOADS, (what, "ok" if ok else "failed"))
            self._counters.values[catalog.RELOAD_OK][what,] = int(ok)

    def reload_waits(self, what: Literal["policy", "keyring"]) -> None:
        """The file has changed, and its writer has not closed it."""
        self._counters.values[catalog.RELOAD_OK][what,] = 0

    def render(self) -> tuple[str, bytes]:
        """The content type and body of `/metrics`."""
        body = b""
        with self._guard():
            body = catalog.render(self._snapshot())
        return CONTENT_TYPE_PLAIN_0_0_4, body

    def shutdown(self) -> None:
        """Send what is waiting, for up to a second."""
        with self._guard():
            closers, self._closers = self._closers, []
            self._last_snapshot = self._snapshot() if closers else None
            if self._scan is not None:
                self._scan.cancel()
            # The exporters' own timeouts do not cover a collector that accepts and then says nothing.
            threads = [threading.Thread(target=close, name="telemetry-shutdown", daemon=True) for close in closers]
            deadline = time.monotonic() + SHUTDOWN_SECONDS
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join(max(0, deadline - time.monotonic()))
            for handler in logging.getLogger().handlers:
                handler.flush()

    def _now_ms(self) -> int:
        return self._clock.now_ms() if self._clock.known else time.time_ns() // 1_000_000

    def _start_exporters(self, prefix: str) -> None:
        traces, metrics = _protocol_of("TRACES"), _protocol_of("METRICS")
        if not (traces or metrics):
            return
        from supervisor_stream.processor.telemetry import otlp

        resource = otlp.resource()
        if traces:
            with self._guard():
                self._spans = otlp.Spans(traces, resource, Names(prefix))
                self._closers.append(self._spans.shutdown)
                self.tracer = functools.partial(self._trace, Sampler.from_environment())
        if metrics:
            self._closers.append(otlp.start_metrics(metrics, resource, self._snapshot_for_reader).shutdown)

    def _trace(self, sampler: Sampler, record: AuditRecord) -> str | None:
        try:
            return sampler(record)
        except Exception:  # inside the core, it would refuse the input
            self._complain()
            return None

    def _snapshot(self) -> Snapshot:
        values: dict[Metric, dict[Labels, float]] = {}
        with self._guard():  # the counters are worth having without the gauges
            values.update(self._gauges.read(self._status(), self._now_ms()))
            if self._scan is None and self._loop is not None:
                self._scan = self._loop.call_later(_SCAN_PAUSE_SECONDS, self._continue_scan)
        counters = self._counters
        values |= {metric: values.get(metric, {}) | series for metric, series in counters.values.items()}
        if self._spans is not None:
            values[catalog.SPANS] = {(result,): count for result, count in self._spans.counts().items()}
        return Snapshot(values, list(counters.latency_counts), counters.latency_sum_ms)

    def _continue_scan(self) -> None:
        self._scan = None
        with self._guard():
            if self._gauges.scan(self._now_ms()) and self._loop is not None:
                self._scan = self._loop.call_later(_SCAN_PAUSE_SECONDS, self._continue_scan)

    def _snapshot_for_reader(self) -> Snapshot | None:
        """None if the loop does not answer: a stuck processor should go quiet, not repeat its last good numbers."""
        if self._last_snapshot is not None or self._loop is None:
            return self._last_snapshot
        answer: Future[Snapshot] = Future()
        deadline = time.monotonic() + _SNAPSHOT_WAIT_SECONDS
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(lambda: answer.set_result(self._snapshot()))
            # `shutdown` keeps the loop busy while it waits for this thread.
            while self._last_snapshot is None and time.monotonic() < deadline:
                with suppress(TimeoutError):
                    return answer.result(0.05)
        return self._last_snapshot

    @contextmanager
    def _guard(self) -> Iterator[None]:
        if self._loop is None:
            with suppress(RuntimeError):
                self._loop = asyncio.get_running_loop()
        try:
            yield
        except Exception:
            self._complain()

    def _complain(self) -> None:
        self._counters.add(catalog.TELEMETRY_ERRORS)
        if time.monotonic() - self._complained_at >= _COMPLAINT_PAUSE_SECONDS:
            self._complained_at = time.monotonic()
            _log.warning("Telemetry failed. Verdicts are not affected.", exc_info=True)


def _protocol_of(signal: Literal["TRACES", "METRICS"]) -> str | None:
    """How to export a signal. None unless an endpoint is named: OpenTelemetry's default of localhost is not used."""
    if setting("OTEL_SDK_DISABLED", bool, False):
        return None
    if setting(f"OTEL_{signal}_EXPORTER", Literal["otlp", "none"], "otlp") == "none":
        return None
    own, common = f"OTEL_EXPORTER_OTLP_{signal}_", "OTEL_EXPORTER_OTLP_"
    if not any(os.environ.get(f"{prefix}ENDPOINT", "").strip() for prefix in (own, common)):
        return None
    prefix = own if os.environ.get(f"{own}PROTOCOL", "").strip() else common
    return setting(f"{prefix}PROTOCOL", Literal["http/protobuf", "grpc"], "http/protobuf")


def _log_decisions(records: Sequence[AuditRecord]) -> None:
    """What people did, and what they must look into. Everything else only at DEBUG, since audit has it all."""
    everything = _decisions.isEnabledFor(logging.DEBUG)
    for record in records:
        if record.kind == "command":
            level, message = logging.INFO, f"A command was {record.result}."
        elif record.state == "unknown" and record.kind in ("outcome", "timer") and record.result == "applied":
            level, message = logging.WARNING, "Whether a step had an effect is not known."
        elif everything:
            level, message = logging.DEBUG, "A record was committed."
        else:
            continue
        _decisions.log(level, message, extra={**describe(record), "traceparent": record.traceparent or record.parent})
