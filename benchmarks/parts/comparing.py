"""The processor beside its peers. All stay running, and take turns."""

import itertools
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from pathlib import Path
from typing import TypeVar

from benchmarks.bench import CONTENDERS, Bench
from benchmarks.contender import Contender, undisturbed
from benchmarks.deployment import BenchDeployment
from benchmarks.peers.copying import limit, streams
from benchmarks.peers.opa import opa
from benchmarks.processor import processor
from benchmarks.programs import Missing, Program, python
from benchmarks.referee import Referee, Wrong
from benchmarks.results import percentiles
from benchmarks.workload import RULES_ONLY, Workload
from supervisor_stream import Worker
from supervisor_stream.protocol.keys import save
from supervisor_stream.protocol.records import Action
from supervisor_stream.tools.dev.kafka import HOST, free_port

T = TypeVar("T")
_NOOP_EXECUTOR = Path(__file__).parent.with_name("noop_executor.py")
_STARTERS: dict[str, Callable[[Bench], AbstractAsyncContextManager[Contender]]] = {
    "processor": processor,
    "limit": limit,
    "streams": streams,
    "opa": opa,
}


def turns(players: Mapping[str, T], rounds: int) -> Iterator[tuple[str, T]]:
    """Each round starts one further on, so that nobody always has the same place."""
    order = list(players.items())
    for number in range(rounds if order else 0):
        first = number % len(order)
        yield from order[first:] + order[:first]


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


async def roundtrip(bench: Bench) -> None:
    """`Worker.call` through a no-op executor, in turns with the limit's latency."""
    async with AsyncExitStack() as stack:
        deployment = (await stack.enter_async_context(processor(bench))).deployment
        copier = await stack.enter_async_context(limit(bench))
        worker = await _worker_beside(python(_NOOP_EXECUTOR), deployment, stack)

        calls = itertools.cycle(_always_approved(bench))
        for number in range(1 + bench.size.few_rounds):
            ours, theirs = await _call_for(worker, calls, bench.size.seconds), await copier.latency()
            if number:  # the first round warms up
                bench.results.add("roundtrip", **percentiles(ours), limit_p50_ms=percentiles(theirs)["p50_ms"])


async def http(bench: Bench) -> None:
    """`Worker.call` through the HTTP executor and a no-op service, in turns with a no-op executor."""
    async with AsyncExitStack() as stack:
        command = python(_NOOP_EXECUTOR.with_name("noop_service.py"), port := free_port())
        service = stack.enter_context(Program("The service", command, bench.new_directory() / "service.log"))
        await service.wait_to_say("serving")
        over_http = python("-m", "supervisor_stream", "executor", "--name=default", f"--to=http://{HOST}:{port}")
        workers = {}
        for name, executor in {"http": over_http, "http_plain": python(_NOOP_EXECUTOR)}.items():
            deployment = (await stack.enter_async_context(processor(bench))).deployment
            workers[name] = await _worker_beside(executor, deployment, stack)

        calls = itertools.cycle(_always_approved(bench))
        for _, worker in turns(workers, 1):  # to warm up
            await _call_for(worker, calls, bench.size.seconds)
        for name, worker in turns(workers, bench.size.rounds):
            bench.results.add(name, **percentiles(await _call_for(worker, calls, bench.size.seconds)))


async def _worker_beside(executor: list[object], deployment: BenchDeployment, stack: AsyncExitStack) -> Worker:
    keyring, log = deployment.bench.keyring, deployment.directory / "executor.log"
    save(keyring.issue("executor"), key_file := deployment.directory / "executor.json")
    env = deployment.connection.env() | {"SUPERVISOR_EXECUTOR_KEY": str(key_file)}
    program = stack.enter_context(Program("The executor", executor, log, env))
    await program.wait_for(lambda: "is ready" in log.read_text(errors="replace"))
    worker = Worker("agent-0", "tenant-0", connection=deployment.connection, key=keyring.issue("worker"))
    return await stack.enter_async_context(worker)


def _always_approved(bench: Bench) -> list[Action]:
    calls = [call for call in bench.calls[:2_000] if "amount" not in call.args]
    answers = Referee(RULES_ONLY).judge(Workload(calls, ["tenant-0"]).take(len(calls))).values()
    if approved := [call for call, answer in zip(calls, answers, strict=True) if answer.verdict == "approve"]:
        return approved
    raise Wrong("The policy approves none of these calls, so none would reach an executor.")


async def _call_for(worker: Worker, calls: Iterator[Action], seconds: float) -> list[float]:
    latencies_ms, end_s = [], time.perf_counter() + seconds
    with undisturbed():
        while (began_s := time.perf_counter()) < end_s:
            call = next(calls)
            reply = await worker.call(call.name, call.args, timeout=60)
            latencies_ms.append(1_000 * (time.perf_counter() - began_s))
            if not reply.ok or reply.result != reply.id:
                raise Wrong(f"A call of {call.name} should have been executed, and ended as {reply.state}.")
    return latencies_ms
