"""What large results cost: the bytes that a fleet fetches, and the processor's memory."""

import asyncio
import re
from contextlib import AsyncExitStack

from benchmarks.bench import Bench
from benchmarks.commits import Commit
from benchmarks.parts.calls import NOOP_EXECUTOR, SCRIPTS, executor_beside, worker_beside
from benchmarks.processor import processor
from benchmarks.programs import Program, python
from benchmarks.referee import Wrong

_LARGE_BYTES = 200_000
_OPEN_CALLS = 8


async def fleet(bench: Bench) -> None:
    """The bytes that 300 workers of one tenant fetch, to get three results of 5 KB each."""
    for commit in (None, *bench.against):
        bench.results.add(f"fleet.{commit.name}" if commit else "fleet", fetched_mb=await _fetched_mb(bench, commit))
    bench.results.note(f"A fleet of {bench.size.fleet} workers fetched {bench.results.spread('fleet.fetched_mb')} MB.")


async def _fetched_mb(bench: Bench, commit: Commit | None) -> float:
    async with AsyncExitStack() as stack:
        deployment = (await stack.enter_async_context(processor(bench, partitions=12, commit=commit))).deployment
        run, log = commit.python if commit else python, deployment.directory / "fleet.log"
        await executor_beside(run(NOOP_EXECUTOR), deployment, stack)
        command = run(SCRIPTS / "fleet.py", bench.size.fleet)
        program = stack.enter_context(Program("The fleet", command, log, deployment.env()))
        found = await program.wait_for(lambda: re.search(r"fetched (\d+)\n", log.read_text(errors="replace")), "finish")
        return int(found[1]) / 1e6


async def large(bench: Bench) -> None:
    """The processor's peak memory, after 2,000 calls that return 200 KB each."""
    async with AsyncExitStack() as stack:
        contender = await stack.enter_async_context(processor(bench))
        worker = await worker_beside(python(NOOP_EXECUTOR), contender.deployment, stack)
        left = iter(range(bench.size.large_results))

        async def keep_calling() -> None:
            for _ in left:
                reply = await worker.call("read", {"result_bytes": _LARGE_BYTES}, timeout=120)
                if reply.result != reply.id.ljust(_LARGE_BYTES):
                    raise Wrong(f"A large result did not arrive whole. The call ended as {reply.state}.")

        await asyncio.gather(*(keep_calling() for _ in range(_OPEN_CALLS)))
        memory_mb = contender.processes[0].peak_memory_bytes / 1e6
        bench.results.add("large", results=bench.size.large_results, memory_mb=memory_mb)
