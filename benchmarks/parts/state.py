"""What state costs: restoring a lot of it, and whether it stays bounded."""

import asyncio
import statistics
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from benchmarks import seeding
from benchmarks.bench import Bench
from benchmarks.deployment import BenchDeployment
from benchmarks.processor import TENANTS, Process, Processor, processor
from benchmarks.referee import Referee, Wrong
from benchmarks.results import Table, spell
from benchmarks.workload import POLICY, Sent, tenant_names
from supervisor_stream import Worker
from supervisor_stream.protocol import topics

_PERIODS = 10
_SAMPLES_PER_PERIOD = 8
# Kafka compacts by segment and keeps tombstones for a day. These shrink its timescale along with `retention`.
_PROMPT_COMPACTION = {"segment.ms": "1000", "delete.retention.ms": "1000", "min.cleanable.dirty.ratio": "0.05"}


async def restore(bench: Bench) -> None:
    """A new process on a partition that remembers a million proposals: the time until ready, and the memory."""
    tenants = tenant_names(TENANTS, 1)
    state, (tenant, last_id) = seeding.remember(Referee(POLICY), bench.calls, tenants, bench.size.remembered)
    deployment, keys = BenchDeployment(bench, 1), len(state)
    async with deployment.created():
        await seeding.write_state(deployment, state)
        del state
        for _ in range(bench.size.few_rounds):
            began_s = time.perf_counter()
            with Process(deployment) as process:
                await process.wait_for(process.ready)
                took_s = time.perf_counter() - began_s
                key = bench.keyring.issue("worker")
                async with Worker(seeding.AGENT, tenant, connection=deployment.connection, key=key) as worker:
                    reply = await worker.status(last_id, timeout=60)
                if process.metric("restored_keys_total") != keys or reply.state == "not_found":
                    raise Wrong("The processor was ready without all of its state.")
                memory_mb = process.peak_memory_bytes / 1e6
                bench.results.add("restore", proposals=bench.size.remembered, ready_s=took_s, memory_mb=memory_mb)


async def steady(bench: Bench) -> None:
    """Steady load, with outcomes, for ten times a short `retention`: memory and the changelog's size."""
    period_s, per_s = bench.size.retention_s, bench.size.steady_per_s
    policy = f"{POLICY}retention: {period_s}s\nqueues: {{default: {{timeout: {period_s}s}}}}\n"
    settings = {topics.CHANGELOG: _PROMPT_COMPACTION}
    async with processor(bench, policy=policy, referee=Referee(POLICY), settings=settings) as contender:
        start = datetime.now(UTC)
        proposals: list[Sent] = []
        for second in range(_PERIODS * period_s):
            # Dated ahead by more than making them takes, so that none is older than `retention` when it is sent.
            proposals += contender.workload.take(per_s, start + timedelta(seconds=second + period_s))
        await asyncio.sleep(period_s - (datetime.now(UTC) - start).total_seconds())
        pacing = asyncio.create_task(contender.pace(proposals, per_s, executing=True))
        periods = [await _watch(contender, period_s) for _ in range(_PERIODS)]
        await pacing
        await contender.check(proposals)

    for measure in periods[0]:
        series = [period[measure] for period in periods]
        # If nothing were forgotten, the last three periods would be 55% above the three before them.
        rise = statistics.mean(series[-3:]) / statistics.mean(series[-6:-3]) - 1
        bench.results.add("steady", **{measure: series[-1], f"{measure.partition('_')[0]}_rise_percent": 100 * rise})
    rows = [[str(number), *map(spell, period.values())] for number, period in enumerate(periods, 1)]
    title = f"Steady load of {per_s:,} a second, with a retention of {period_s} s"
    bench.results.tables.append(Table(title, ["Period", "Memory, MB", "Changelog, MB", "Entries"], rows))


async def _watch(contender: Processor, period_s: float) -> dict[str, float]:
    process, memory, changelog = contender.processes[0], [], []
    end_s = time.perf_counter() + period_s
    for left in range(_SAMPLES_PER_PERIOD, 0, -1):
        await asyncio.sleep((end_s - time.perf_counter()) / left)
        memory.append(process.process.memory_info().rss)
        changelog.append(_changelog_bytes(contender.deployment))
    return {
        "memory_mb": statistics.mean(memory) / 1e6,
        "changelog_mb": statistics.mean(changelog) / 1e6,
        "entries": await asyncio.to_thread(process.metric, "state_keys"),
    }


def _changelog_bytes(deployment: BenchDeployment) -> int:
    total = 0
    for segment in (deployment.bench.kafka.data_dir / "data").glob(f"{deployment.topic(topics.CHANGELOG)}-*/*.log"):
        with suppress(FileNotFoundError):  # the cleaner has just replaced it
            total += segment.stat().st_size
    return total
