"""Whole calls: workers, the processor and an executor together."""

import itertools
import signal
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.commits import Commit
from benchmarks.contender import turns, undisturbed
from benchmarks.deployment import BenchDeployment
from benchmarks.peers.copying import limit
from benchmarks.processor import processor
from benchmarks.programs import Program, cpu_s, python
from benchmarks.referee import Referee, Wrong
from benchmarks.results import Table, percentiles
from benchmarks.workload import POLICY, RULES_ONLY, Workload, tenant_names
from supervisor_stream import Worker
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.records import Action
from supervisor_stream.tools.dev.kafka import HOST, free_port

SCRIPTS = Path(__file__).parents[1]
NOOP_EXECUTOR = SCRIPTS / "noop_executor.py"
_OPEN_CALLS = 32
_MEASURES = {
    "per_s": "Calls a second",
    "cpu_us": "CPU µs a call, all three",
    "processor_us": "The processor",
    "executor_us": "The executor",
    "workers_us": "The workers",
    "broker_us": "The broker, besides",
}
_WITH_A_FACT = POLICY.replace(
    '  "*": {}\n\nrules:\n',
    '  "*": {}\n  look: {read_only: true}\n  checked: {facts: {id: {action: look}}}\n\n'
    "rules:\n  - {id: looked, action: checked, when: \"facts.id == ''\", then: block}\n",
)


class Fleet:
    def __init__(self, bench: Bench, programs: dict[str, Program], size: int) -> None:
        self._bench, self._programs, self._size, self._rounds = bench, programs, size, 0

    async def round(self) -> dict[str, float]:
        workers = self._programs["workers"]
        processes = {name: each.process for name, each in self._programs.items()}
        processes["broker"] = self._bench.broker_process
        before, began_s = {name: cpu_s(process) for name, process in processes.items()}, time.perf_counter()
        self._rounds += 1
        workers.process.send_signal(signal.SIGUSR1)
        await workers.wait_to_say(f"done {self._rounds}")
        used = {f"{name}_us": 1e6 * (cpu_s(each) - before[name]) / self._size for name, each in processes.items()}
        cpu_us = sum(used.values()) - used["broker_us"]
        return used | {"per_s": self._size / (time.perf_counter() - began_s), "cpu_us": cpu_us}


@asynccontextmanager
async def _fleet(bench: Bench, commit: Commit | None) -> AsyncIterator[Fleet]:
    async with AsyncExitStack() as stack:
        contender = await stack.enter_async_context(processor(bench, commit=commit))
        deployment, size = contender.deployment, bench.size.backlog // 2
        run = commit.python if commit else python
        (file := deployment.directory / "calls.json").write_bytes(encode(always_approved(bench)))
        command = run(SCRIPTS / "caller.py", file, size, _OPEN_CALLS, *tenant_names(bench.partitions, bench.partitions))
        workers = Program("The workers", command, deployment.directory / "workers.log", deployment.env())
        executor = await executor_beside(run(NOOP_EXECUTOR), deployment, stack)
        await stack.enter_context(workers).wait_to_say("done 0")
        yield Fleet(bench, {"processor": contender.processes[0], "executor": executor, "workers": workers}, size)


async def calls(bench: Bench) -> None:
    """Whole calls a second, and each program's CPU for one."""
    results = bench.results
    async with AsyncExitStack() as stack:
        commits = {"calls": None} | {f"calls.{commit.name}": commit for commit in bench.against}
        fleets = {name: await stack.enter_async_context(_fleet(bench, commit)) for name, commit in commits.items()}
        for fleet in fleets.values():  # to warm up
            await fleet.round()
        for name, fleet in turns(fleets, bench.size.rounds):
            results.add(name, **await fleet.round())
    header, rows = ["", "This checkout"], [[label, results.spread(f"calls.{m}")] for m, label in _MEASURES.items()]
    for commit in bench.against:
        header += [commit.name, "Ratio, round by round"]
        for row, measure in zip(rows, _MEASURES, strict=True):
            theirs = f"calls.{commit.name}.{measure}"
            row += [results.spread(theirs), results.ratio_spread(f"calls.{measure}", theirs)]
    results.tables.append(Table("Whole calls", header, rows))


async def roundtrip(bench: Bench) -> None:
    """`Worker.call` through a no-op executor, in turns with the limit's latency."""
    async with AsyncExitStack() as stack:
        deployment = (await stack.enter_async_context(processor(bench))).deployment
        copier = await stack.enter_async_context(limit(bench))
        worker = await worker_beside(python(NOOP_EXECUTOR), deployment, stack)

        calls = itertools.cycle(always_approved(bench))
        for number in range(1 + bench.size.few_rounds):
            ours, theirs = await _call_for(worker, calls, bench.size.seconds), await copier.latency()
            if number:  # the first round warms up
                bench.results.add("roundtrip", **percentiles(ours), limit_p50_ms=percentiles(theirs)["p50_ms"])


async def fact(bench: Bench) -> None:
    """`Worker.call` of an action with one fact, in turns with one that has none."""
    async with AsyncExitStack() as stack:
        deployment = (await stack.enter_async_context(processor(bench, policy=_WITH_A_FACT))).deployment
        worker = await worker_beside(python(NOOP_EXECUTOR), deployment, stack)
        kinds = {"fact": itertools.repeat(Action(name="checked")), "fact_plain": itertools.repeat(Action(name="plain"))}
        for _, calls in turns(kinds, 1):  # to warm up
            await _call_for(worker, calls, bench.size.seconds)
        for name, calls in turns(kinds, bench.size.rounds):
            bench.results.add(name, **percentiles(await _call_for(worker, calls, bench.size.seconds)))


async def http(bench: Bench) -> None:
    """`Worker.call` through the HTTP executor and a no-op service, in turns with a no-op executor."""
    async with AsyncExitStack() as stack:
        command = python(SCRIPTS / "noop_service.py", port := free_port())
        service = stack.enter_context(Program("The service", command, bench.new_directory() / "service.log"))
        await service.wait_to_say("serving")
        over_http = python("-m", "supervisor_stream", "executor", "--name=default", f"--to=http://{HOST}:{port}")
        workers = {}
        for name, executor in {"http": over_http, "http_plain": python(NOOP_EXECUTOR)}.items():
            deployment = (await stack.enter_async_context(processor(bench))).deployment
            workers[name] = await worker_beside(executor, deployment, stack)

        calls = itertools.cycle(always_approved(bench))
        for _, worker in turns(workers, 1):  # to warm up
            await _call_for(worker, calls, bench.size.seconds)
        for name, worker in turns(workers, bench.size.rounds):
            bench.results.add(name, **percentiles(await _call_for(worker, calls, bench.size.seconds)))


async def executor_beside(command: list[object], deployment: BenchDeployment, stack: AsyncExitStack) -> Program:
    log = deployment.directory / "executor.log"
    program = stack.enter_context(Program("The executor", command, log, deployment.env()))
    await program.wait_for(lambda: "is ready" in log.read_text(errors="replace"))
    return program


async def worker_beside(executor: list[object], deployment: BenchDeployment, stack: AsyncExitStack) -> Worker:
    await executor_beside(executor, deployment, stack)
    worker = Worker("agent-0", "tenant-0", connection=deployment.connection, key=deployment.keys["worker"])
    return await stack.enter_async_context(worker)


def always_approved(bench: Bench) -> list[Action]:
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
