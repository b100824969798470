"""What a processor costs those who ask little of it: beside a flood, and with nothing to do."""

import asyncio
import time

from benchmarks.bench import PACE_PER_S, Bench
from benchmarks.processor import TENANTS, Processor, processor
from benchmarks.programs import cpu_s
from benchmarks.results import percentiles
from benchmarks.workload import Sent, Workload, tenant_names

_PARTITIONS = 12


async def flood(bench: Bench) -> None:
    """Latency on the other partitions, while one tenant's backlog drains."""
    tenants = tenant_names(TENANTS, _PARTITIONS)
    loud = Workload(bench.calls, tenants[:1], label="loud")
    quiet = Workload(bench.calls, [tenant for n, tenant in enumerate(tenants) if n % _PARTITIONS], label="quiet")
    async with processor(bench, partitions=_PARTITIONS) as contender:
        await contender.warm_up()
        # A backlog does not warm the broker's JVM up for many small transactions.
        contender.workload = quiet
        await contender.latency()
        for _ in range(bench.size.few_rounds):
            paced = quiet.take(int(PACE_PER_S * bench.size.seconds))
            bench.results.add("flood", **await _beside(contender, loud.take(bench.size.backlog * 3 // 2), paced))


async def _beside(contender: Processor, backlog: list[Sent], paced: list[Sent]) -> dict[str, float]:
    pacing = []
    began, ended = await contender.drain(
        backlog, lambda: pacing.append(asyncio.create_task(contender.pace(paced, PACE_PER_S)))
    )
    timings = await pacing[0]
    await contender.check(backlog + paced)
    during = [took_ms for due_s, took_ms in timings if due_s < ended.at_s]
    return percentiles(during) | {"samples": len(during), "per_s": len(backlog) / (ended.at_s - began.at_s)}


async def idle(bench: Bench) -> None:
    """CPU with 12 partitions that have been used, and no input."""
    async with processor(bench, partitions=_PARTITIONS) as contender:
        await contender.warm_up()
        await asyncio.sleep(bench.size.seconds)
        process = contender.processes[0].process
        for _ in range(bench.size.few_rounds):
            began_s, before_s = time.perf_counter(), cpu_s(process)
            await asyncio.sleep(bench.size.seconds)
            bench.results.add("idle", cpu_percent=100 * (cpu_s(process) - before_s) / (time.perf_counter() - began_s))
