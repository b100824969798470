"""What it costs to remember undated ids past `retention`."""

import asyncio
from collections.abc import Sequence

from benchmarks.bench import Bench
from benchmarks.contender import OnKafka
from benchmarks.deployment import BenchDeployment
from benchmarks.processor import TENANTS, Process
from benchmarks.referee import Answer, Wrong
from benchmarks.workload import Sent, Workload, tenant_names
from supervisor_stream import Worker

_AGENT = "agent-0"
_SETTLED_WITHIN_S = 120


class _Refusing(OnKafka):
    """A refusal ends at once, with no executor, and its ending is the larger kind, since it names a rule."""

    def expected(self, proposals: Sequence[Sent]) -> dict[str, Answer]:
        return {proposal.id: Answer("block", ("action.unknown",)) for proposal in proposals}


async def ids(bench: Bench) -> None:
    """A million undated ids past `retention`: the memory of the process that judged them, and of one that restores."""
    size, deployment = bench.size, BenchDeployment(bench, 1)
    policy = f"retention: {size.retention_s}s\nactions: {{never_proposed: {{}}}}\n"
    workload = Workload(bench.calls, tenant_names(TENANTS, 1), agents=1, undated=True)
    sample: list[Sent] = []
    async with deployment.created():
        with Process(deployment, policy) as process:
            await process.wait_for(process.ready)
            # Few at a time, so that none is older than `retention` before it is judged.
            contender = _Refusing(deployment, [process], workload, size.backlog // 4)
            for judged in range(0, size.remembered, contender.backlog):
                proposals = workload.take(min(contender.backlog, size.remembered - judged))
                await contender.drain(proposals)
                await contender.check(proposals)
                sample += proposals[:: TENANTS * 10]
            await _require_endings(deployment, [*sample, proposals[-1]])
            judging_mb = process.process.memory_info().rss / 1e6
        with Process(deployment, policy) as process:
            await process.wait_for(process.ready)
            await _require_endings(deployment, sample)
            restored_mb = process.peak_memory_bytes / 1e6
    bench.results.add("ids", proposals=size.remembered, memory_mb=judging_mb, restored_mb=restored_mb)


async def _require_endings(deployment: BenchDeployment, sample: Sequence[Sent]) -> None:
    """Wait until only the ending of each is left, and raise `Wrong` if that is gone too."""
    key = deployment.bench.keyring.issue("worker")
    for tenant in {sent.tenant for sent in sample}:
        async with (
            asyncio.timeout(_SETTLED_WITHIN_S),
            Worker(_AGENT, tenant, connection=deployment.connection, key=key) as worker,
        ):
            for id in [sent.id for sent in sample if sent.tenant == tenant]:
                while (reply := await worker.status(id, timeout=60)).actions:
                    await asyncio.sleep(0.5)
                if reply.state != "blocked":
                    raise Wrong(f"{id} should have been remembered as blocked, and is {reply.state}.")
