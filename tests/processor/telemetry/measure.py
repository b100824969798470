"""What telemetry costs the processor: `python -m tests.processor.telemetry.measure`. Times are this thread's CPU."""

import asyncio
import os
import time

from supervisor_stream.core import Engine
from supervisor_stream.core.budgets import key_for
from supervisor_stream.core.entries import STATE_FORMAT, BudgetEntry
from supervisor_stream.processor.telemetry import PartitionStatus, Telemetry
from supervisor_stream.protocol.codec import encode
from tests.processor.telemetry.collector import Collector
from tests.processor.telemetry.watched import POLICY
from tests.support.desk import Desk, act

BATCH = 200
KEYS = 1_000_000


def cpu_seconds(work, clock=time.thread_time):
    started = clock()
    work()
    return clock() - started


def per_record(label, clock=time.thread_time):
    telemetry = Telemetry(lambda: [PartitionStatus(0, True, {}, desk.engine)])
    desk = Desk(POLICY, tracer=telemetry.tracer)
    for n in range(BATCH // 2):
        desk.report(desk.propose(act("refund", amount=1), agent=f"a-{n % 10}"), "succeeded")
    records, times_ms = desk.audit[1:], dict.fromkeys(range(BATCH // 2), time.time_ns() // 1_000_000 - 5)
    telemetry.render()

    def report():
        for _ in range(10):
            for record in records if telemetry.tracer else ():
                telemetry.tracer(record)
            telemetry.committed(0, records, times_ms)
        telemetry.shutdown()

    print(f"{label}: {cpu_seconds(report, clock) / (10 * BATCH) * 1e6:.1f} µs a record")


async def scrapes():
    desk, data = Desk(POLICY), {}
    for n in range(KEYS):
        entry = BudgetEntry(v=STATE_FORMAT, tenant="acme", budget="daily", key=[n], limit=KEYS, held=n * 7919 % KEYS)
        data[key_for("acme", "daily", [n])] = encode(entry)
    engine = Engine(data)
    engine.load(desk.engine.policy, desk.now_ms)
    telemetry, started = Telemetry(lambda: [PartitionStatus(0, True, {}, engine)]), time.monotonic()
    print(f"first scrape of {KEYS:,} budget keys: {cpu_seconds(telemetry.render) * 1e3:.1f} ms")
    while b"budget_used_ratio{" not in telemetry.render()[1]:
        await asyncio.sleep(1)
    print(f"budget use known after {time.monotonic() - started:.0f} s")
    print(f"later scrapes: {cpu_seconds(telemetry.render) * 1e3:.1f} ms")


if __name__ == "__main__":
    per_record("metrics")
    with Collector() as collector:
        os.environ.update(collector.environment, OTEL_METRICS_EXPORTER="none", OTEL_TRACES_SAMPLER="always_off")
        per_record("unsampled")
        os.environ["OTEL_TRACES_SAMPLER"] = "always_on"
        per_record("sampled")
        per_record("sampled, with export on all threads", time.process_time)
        os.environ["OTEL_SDK_DISABLED"] = "true"
    asyncio.run(scrapes())
