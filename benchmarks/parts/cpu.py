"""Where the processor's time goes: in the real process under load, and in the core alone."""

import itertools
import re
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import FrameType

from benchmarks import areas
from benchmarks.areas import Stack
from benchmarks.bench import Bench
from benchmarks.contender import undisturbed
from benchmarks.processor import TENANTS, processor
from benchmarks.programs import PATIENCE_S, Missing
from benchmarks.referee import Referee, Wrong, answer_in, compare, now_ms
from benchmarks.workload import POLICY, Workload, tenant_names
from supervisor_stream.core import Engine, Input, Vault
from supervisor_stream.policy import parse_policy
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.records import Action, Proposal
from supervisor_stream.protocol.signatures import Notary, sign_input

_SPY_PER_S = 250
# `Class.function (path:line)`, of which the function and the path are kept.
_SPY_FRAME = re.compile(r"(?:\S*\.)?(\S+) \((.*?)(?::\d+)?\)")
_SAMPLE_EVERY_S = 0.0003
# What the processor hands its engine at a time, under load.
_SLICE_INPUTS = 75


async def profile(bench: Bench) -> None:
    """py-spy's view of the processor while a backlog drains."""
    if not (py_spy := shutil.which("py-spy") or shutil.which(Path(sys.executable).with_name("py-spy"))):
        raise Missing("It needs py-spy: `pip install py-spy`.")
    async with processor(bench) as contender:
        await contender.warm_up()
        cpu_us = (await contender.throughput())["cpu_us"]
        output = contender.deployment.directory / "stacks.txt"
        options = ["--format=raw", "--full-filenames", "--nonblocking", f"--rate={_SPY_PER_S}", f"--output={output}"]
        command = [py_spy, "record", *options, f"--pid={contender.processes[0].process.pid}"]
        proposals = contender.workload.take(2 * bench.size.backlog)
        # It samples only threads that are running, so the wait for the backlog adds next to nothing.
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as spy:
            try:
                await contender.drain(proposals)
            finally:
                spy.send_signal(signal.SIGINT)
                complaint = spy.communicate(timeout=PATIENCE_S)[1].strip().partition("\n")[0]
        await contender.check(proposals)
    if not output.exists() or not (samples := _read_stacks(output)):
        raise Missing(f"py-spy could not watch the processor, which on most systems takes root: {complaint}")
    bench.results.add("profile", cpu_us=cpu_us)
    bench.results.tables += areas.tables("The processor under load", samples, cpu_us)


def _read_stacks(file: Path) -> Counter[Stack]:
    samples: Counter[Stack] = Counter()
    for line in file.read_text().splitlines():
        frames, _, count = line.rpartition(" ")
        matches = map(_SPY_FRAME.fullmatch, reversed(frames.split(";")))
        if stack := tuple(f"{found[2]}:{found[1]}" for found in matches if found):
            samples[stack] += int(count)
    return samples


async def core(bench: Bench) -> None:
    """The CPU path of a proposal with no broker: from its signature to its signed outputs and changelog entries."""
    proposals = Workload(bench.calls, tenant_names(TENANTS, 1)).take(bench.size.backlog)
    key, expected = bench.keyring.issue("worker"), Referee(POLICY).judge(proposals)
    inputs = [
        Input(topics.PROPOSALS, proposal.value, sign_input(key, topics.PROPOSALS, "", proposal.value), offset)
        for offset, proposal in enumerate(proposals)
    ]
    samples: Counter[Stack] = Counter()
    for number in range(1 + bench.size.rounds):
        engine = Engine(notary=Notary(bench.keyring, ""), vault=Vault(bench.keyring.state_secret))
        engine.load(parse_policy(POLICY), now_ms())
        # The first round warms up, so it is the one that can bear the sampler.
        with nullcontext() if number else _sampling(samples):
            took_s, verdicts, size_bytes = _run(engine, inputs)
        compare("The core", expected, map(answer_in, verdicts))
        if number:
            bench.results.add("core", cpu_us=1e6 * took_s / len(inputs), written_bytes=size_bytes / len(inputs))
    results = bench.results
    in_core = {stack: count for stack, count in samples.items() if any("/core/" in frame for frame in stack)}
    results.tables += areas.tables("The core alone", in_core, results.median("core.cpu_us"))
    results.note(
        f"The core alone takes {results.spread('core.cpu_us')} µs a proposal, "
        f"and writes {results.median('core.written_bytes'):,.0f} bytes."
    )


async def targets(bench: Bench) -> None:
    """What three targets add to a proposal's CPU in the core, if its task of 2 KB mentions each near its end."""
    args = {"to": "ana.lima@example.com", "account": "DE89370400440532013000", "url": "https://example.com/bills/7"}
    task = "Go through this month's bills, and tell me which are overdue. " * 31
    task += "Pay {account} what {url} says, then write to {to}.".format(**args)
    action = Action(name="pay", args=args)
    proposals = (Proposal(id=f"p-{n}", agent="a", task=task, actions=[action]) for n in range(bench.size.backlog // 4))
    inputs = [Input(topics.PROPOSALS, encode(proposal)) for proposal in proposals]
    # A rule that names `task` has it stored too, so the difference is the targets' alone.
    plain = "version: 1\nrules: [{id: r, when: \"task == ''\", then: block}]\nactions:\n  pay: "
    policies = {"plain": plain + "{}", "three": plain + "{targets: {a: args.to, b: args.account, c: args.url}}"}
    for _ in range(bench.size.rounds):
        engines, took_us = {name: Engine() for name in policies}, dict.fromkeys(policies, 0.0)
        for name, text in policies.items():
            engines[name].load(parse_policy(text), now_ms())
        # They take turns slice by slice, since the machine drifts by more than the difference.
        for start, name in itertools.product(range(0, len(inputs), _SLICE_INPUTS), policies):
            with undisturbed():
                took_s, verdicts, _ = _run(engines[name], inputs[start : start + _SLICE_INPUTS])
            if {answer_in(verdict)[1].verdict for verdict in verdicts} != {"approve"}:
                raise Wrong("A target that the task mentions was not approved.")
            took_us[name] += 1e6 * took_s / len(inputs)
        bench.results.add("targets", added_us=took_us["three"] - took_us["plain"])


def _run(engine: Engine, inputs: list[Input]) -> tuple[float, list[bytes], int]:
    """The CPU time, the verdicts, and the size of all that would be written."""
    took_s, verdicts, size_bytes = 0.0, [], 0
    for start in range(0, len(inputs), _SLICE_INPUTS):
        began_s = time.process_time()
        engine.handle(inputs[start : start + _SLICE_INPUTS], now_ms())
        batch = engine.take()
        took_s += time.process_time() - began_s
        if batch.errors:
            raise Wrong(f"The core failed on an input: {batch.errors[0]!r}")
        verdicts += [output.value for output in batch.outputs if output.topic in topics.VERDICTS]
        size_bytes += sum(len(output.value) for output in batch.outputs)
        size_bytes += sum(len(key) + len(value or b"") for key, value in batch.changes.items())
    return took_s, verdicts, size_bytes


@contextmanager
def _sampling(samples: Counter[Stack]) -> Iterator[None]:
    """Unlike a tracing profiler, a timer does not make short functions look slow."""

    def sample(_: int, frame: FrameType | None) -> None:
        stack = []
        while frame is not None and frame.f_code is not _run.__code__:
            stack.append(f"{frame.f_code.co_filename}:{frame.f_code.co_name}")
            frame = frame.f_back
        samples[tuple(stack)] += 1
        signal.setitimer(signal.ITIMER_REAL, _SAMPLE_EVERY_S)

    handler = signal.signal(signal.SIGALRM, sample)
    timer = signal.setitimer(signal.ITIMER_REAL, _SAMPLE_EVERY_S)
    try:
        yield
    finally:
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler)
