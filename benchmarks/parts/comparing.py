"""The processor beside its peers. All stay running, and take turns."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack

from benchmarks.bench import CONTENDERS, Bench
from benchmarks.contender import Contender, turns
from benchmarks.peers.copying import limit, streams
from benchmarks.peers.opa import opa
from benchmarks.processor import processor
from benchmarks.programs import Missing
from benchmarks.results import percentiles

_STARTERS: dict[str, Callable[[Bench], AbstractAsyncContextManager[Contender]]] = {
    "processor": processor,
    "limit": limit,
    "streams": streams,
    "opa": opa,
}


async def _warm_contenders(bench: Bench, stack: AsyncExitStack) -> dict[str, Contender]:
    started = {}
    for name in bench.contenders:
        try:
            started[name] = await stack.enter_async_context(_STARTERS[name](bench))
        except Missing as missing:
            bench.results.note(f"Left out: {CONTENDERS[name]}. {missing}")
    for commit in bench.against:
        started[commit.name] = await stack.enter_async_context(processor(bench, commit=commit))
    for contender in started.values():
        await contender.warm_up()
    return started


async def throughput(bench: Bench) -> None:
    """Verdicts a second, and CPU for each, while a backlog drains."""
    async with AsyncExitStack() as stack:
        for name, contender in turns(await _warm_contenders(bench, stack), bench.size.rounds):
            bench.results.add(name, **await contender.throughput())


async def latency(bench: Bench) -> None:
    """From the intended send time to the committed verdict, at 200 a second."""
    async with AsyncExitStack() as stack:
        contenders = await _warm_contenders(bench, stack)
        # Small transactions take other paths through the broker than a backlog does, and those must be warm too.
        # Its JVM goes on compiling them for some thousands of transactions, on a core that the contender needs.
        for _, contender in turns(contenders, bench.size.few_rounds):
            await contender.latency()
        for name, contender in turns(contenders, bench.size.few_rounds):
            bench.results.add(name, **percentiles(await contender.latency()))
