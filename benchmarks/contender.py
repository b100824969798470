"""The two ways in which a contender is timed, and how they work for one that runs on Kafka."""

import asyncio
import gc
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import msgspec

from benchmarks.bench import PACE_PER_S
from benchmarks.deployment import BenchDeployment, Offsets
from benchmarks.programs import PATIENCE_S, Program, cpu_s
from benchmarks.referee import COPY, Answer, Wrong, answer_in, compare
from benchmarks.workload import Sent, Workload, success
from supervisor_stream.protocol import topics

T = TypeVar("T")
COPIED_TO = (topics.APPROVED, topics.REPLIES, topics.AUDIT, topics.CHANGELOG)
"""The processor writes a verdict, a reply, an audit record and a state entry for each proposal."""
_POLL_S = 0.02
_QUIET_S = 0.3


class Contender(Protocol):
    """Each method raises `Wrong` unless every answer that it timed is right."""

    async def warm_up(self) -> None: ...

    async def throughput(self) -> dict[str, float]:
        """One round at full speed: `per_s` and `cpu_us`."""

    async def latency(self) -> list[float]:
        """One round at a steady pace: the milliseconds that each call took."""


@dataclass(frozen=True, slots=True)
class Moment:
    at_s: float
    cpu_s: float
    broker_cpu_s: float


class _Reply(msgspec.Struct, gc=False):
    id: str
    tenant: str
    state: str = ""


_read_reply = msgspec.json.Decoder(_Reply).decode


@contextmanager
def undisturbed() -> Iterator[None]:
    """A collection in the harness must not count against a contender."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def turns(players: Mapping[str, T], rounds: int) -> Iterator[tuple[str, T]]:
    """Each round starts one further on, so that nobody always has the same place."""
    order = list(players.items())
    for number in range(rounds if order else 0):
        first = number % len(order)
        yield from order[first:] + order[:first]


async def schedule(how_many: int, per_s: float) -> AsyncIterator[tuple[int, float]]:
    """Each number, with the time at which it is due. Falling behind does not move the later times."""
    start_s = time.perf_counter()
    for number in range(how_many):
        due_s = start_s + number / per_s
        await asyncio.sleep(max(0, due_s - time.perf_counter()))
        yield number, due_s


class OnKafka:
    """Running programs that answer proposals. Unless a subclass knows better, the right answer is a copy."""

    def __init__(self, deployment: BenchDeployment, programs: list[Program], workload: Workload, backlog: int) -> None:
        self.deployment, self.programs, self.workload, self.backlog = deployment, programs, workload, backlog
        self._name = programs[0].name
        self._checked: Offsets = {}
        self._answered = 0

    async def warm_up(self) -> None:
        await self.throughput()

    async def throughput(self) -> dict[str, float]:
        proposals = self.workload.take(self.backlog)
        began, ended = await self.drain(proposals)
        await self.check(proposals)
        return {
            "per_s": len(proposals) / (ended.at_s - began.at_s),
            "cpu_us": 1e6 * (ended.cpu_s - began.cpu_s) / len(proposals),
            "broker_cpu_us": 1e6 * (ended.broker_cpu_s - began.broker_cpu_s) / len(proposals),
        }

    async def latency(self) -> list[float]:
        proposals = self.workload.take(int(PACE_PER_S * self.deployment.bench.size.seconds))
        timings = await self.pace(proposals, PACE_PER_S)
        await self.check(proposals)
        return [took_ms for _, took_ms in timings]

    async def drain(
        self, proposals: Sequence[Sent], on_release: Callable[[], object] = lambda: None
    ) -> tuple[Moment, Moment]:
        """When a backlog became visible, and when its last reply was committed. Only offsets are read meanwhile."""
        deployment = self.deployment
        homes = {deployment.home(proposal.tenant) for proposal in proposals}
        starts = await deployment.ends([topics.REPLIES], homes)
        async with deployment.backlog(proposals) as producer:
            with undisturbed():
                began = self._moment()
                await producer.commit_transaction()
                on_release()
                ends, ended = await self._wait_until_quiet(starts, len(proposals))
        replies = await deployment.read(starts, len(proposals))
        if len(replies) != len(proposals):
            raise Wrong(f"{self._name} sent {len(replies):,} replies to {len(proposals):,} proposals.")
        # Offsets that moved again mean that the quiet was a stall just short of the end.
        return began, ended if starts == ends else self._moment()

    async def _wait_until_quiet(self, starts: Offsets, how_many: int) -> tuple[Offsets, Moment]:
        ends, moved = starts, self._moment()
        while True:
            await asyncio.sleep(_POLL_S)
            now = await self.deployment.ends([topics.REPLIES], [place.partition for place in starts])
            if now != ends:
                ends, moved = now, self._moment()
                continue
            quiet_s = time.perf_counter() - moved.at_s
            if quiet_s >= _QUIET_S and sum(ends.values()) - sum(starts.values()) >= how_many:
                return ends, moved
            self._require_life(quiet_s)

    async def pace(
        self, proposals: Sequence[Sent], per_s: float, *, executing: bool = False
    ) -> list[tuple[float, float]]:
        """For each proposal, when it was due, and the milliseconds from then until its committed reply was read.

        With `executing`, every approval is reported as done.
        """
        deployment = self.deployment
        waiting: dict[str, float] = {}
        timings: list[tuple[float, float]] = []
        receipts: list[Awaitable[Any]] = []

        async def send() -> None:
            async for number, due_s in schedule(len(proposals), per_s):
                waiting[proposals[number].id] = due_s
                receipts.append(await deployment.send(proposals[number]))

        starts = await deployment.ends([topics.REPLIES], {deployment.home(proposal.tenant) for proposal in proposals})
        async with deployment.reader(starts) as consumer:
            await consumer.getmany(timeout_ms=50)  # so that it is connected before the first is due
            sending, heard_s = asyncio.create_task(send()), time.perf_counter()
            with undisturbed():
                while len(timings) < len(proposals):
                    fetched = await consumer.getmany(timeout_ms=500)
                    now_s = time.perf_counter()
                    for reply in [_read_reply(record.value) for batch in fetched.values() for record in batch]:
                        if (due_s := waiting.pop(reply.id, None)) is not None:
                            timings.append((due_s, 1_000 * (now_s - due_s)))
                            heard_s = now_s
                            if executing and reply.state == "approved":
                                receipts.append(await deployment.send(success(reply.id, reply.tenant), topics.OUTCOMES))
                    if not fetched:
                        self._require_life(now_s - heard_s)
            await sending
        for receipt in receipts:
            await receipt
        return timings

    async def check(self, proposals: Sequence[Sent]) -> None:
        """Compare what the verdict topics have gained since the last check with what these proposals should get."""
        deployment = self.deployment
        self._checked = self._checked or dict.fromkeys(await deployment.ends(topics.VERDICTS), 0)
        records = await deployment.read(self._checked, len(proposals))
        answers = (answer_in(record.value) for record in records)
        # An escalation that times out gets a second decision, which answers no proposal.
        compare(self._name, self.expected(proposals), (a for a in answers if a[1].rules != ("review.timeout",)))
        self._answered += len(proposals)
        for name in (topics.AUDIT, topics.CHANGELOG):
            if sum((await deployment.ends([name])).values()) < self._answered:
                raise Wrong(f"{self._name} wrote fewer records to `{name}` than it was given proposals.")
        self.inspect(records)

    def expected(self, proposals: Sequence[Sent]) -> dict[str, Answer]:
        return {proposal.id: COPY for proposal in proposals}

    def inspect(self, verdicts: Sequence[Any]) -> None:
        """Any further check of records whose verdicts are right."""

    def _moment(self) -> Moment:
        used_s = sum(cpu_s(program.process) for program in self.programs)
        return Moment(time.perf_counter(), used_s, cpu_s(self.deployment.bench.broker_process))

    def _require_life(self, silent_s: float) -> None:
        for program in self.programs:
            program.require_running()
        if silent_s > PATIENCE_S:
            raise Wrong(f"{self._name} left proposals unanswered for {PATIENCE_S} s.")
