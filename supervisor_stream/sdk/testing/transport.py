"""Topics in memory, with the real core between them. Any thread and any event loop may use them."""

import asyncio
import itertools
import json
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from supervisor_stream.core import Batch
from supervisor_stream.core.replay import Simulation
from supervisor_stream.policy import Policy
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.audit import AuditRecord
from supervisor_stream.protocol.codec import decoder, encode
from supervisor_stream.protocol.headers import Headers
from supervisor_stream.protocol.records import Decision, Grant, Outcome, ReplyPart, ReplyParts
from supervisor_stream.sdk.transport import Commit, Delivery, GrantSink, OnFailure

_read_grant = decoder(Grant).decode
_read_part = decoder(ReplyPart).decode
_read_decision = decoder(Decision).decode


class MemoryTransport:
    prefix = ""
    knows_time = True

    def __init__(self, policy: Policy, start_ms: int, on_escalation: Callable[[Decision], None]) -> None:
        self.changed = threading.Condition()
        """Guards everything here, and is notified after each input."""
        self.grants: list[Grant] = []
        self.look_ups: list[Grant] = []
        self.decisions: list[Decision] = []
        self.executors: set[str] = set()
        """The names of those that are running."""
        self.approved: list[Delivery] = []
        self.parts: defaultdict[str, dict[int, bytes]] = defaultdict(dict)
        self.links: list[_Link] = []
        self._simulation = Simulation(policy, start_ms)
        self._on_escalation = on_escalation
        self._offsets = itertools.count()

    def now_ms(self) -> int:
        return self._simulation.now_ms

    async def open_worker(self, tenant: str, on_reply: Callable[[bytes], None], on_failure: OnFailure) -> "_Link":
        return self._open(_Link(self, asyncio.get_running_loop(), on_reply))

    async def open_executor(self, name: str, on_failure: OnFailure) -> "_Link":
        return self._open(_Link(self, asyncio.get_running_loop()))

    def send(self, topic: str, value: bytes) -> list[AuditRecord]:
        """What it left on audit, which for a part of a result is nothing."""
        with self.changed:
            batch = self._simulation.send(topic, value, next(self._offsets))
            published = self._publish([batch])
        self._react(published)
        return batch.records

    def advance(self, by_ms: int) -> None:
        with self.changed:
            published = self._publish(self._simulation.advance(self.now_ms() + by_ms))
        self._react(published)

    def is_settled(self) -> bool:
        """Whether no running executor has a grant or a look-up to report on."""
        with self.changed:
            state = self._simulation.engine.state
            entries = list(state.approved())
            state.rollback()
        steps = (entry.executor for entry in entries if entry.state == "approved")
        look_ups = (each.executor for entry in entries for each in entry.look_ups if each.is_out)
        return self.executors.isdisjoint([*steps, *look_ups])

    def _react(self, published: list[Decision | Grant]) -> None:
        for each in published:
            if isinstance(each, Decision):
                if each.verdict == "escalate":
                    self._on_escalation(each)
            elif each.fact is not None and each.executor not in self.executors:
                # The clock stands still, so it would never time out.
                error = f"the test has no executor `{each.executor}`"
                failed = Outcome(
                    id=each.id, tenant=each.tenant, step=each.step, fact=each.fact, status="failed", error=error
                )
                self.send(topics.OUTCOMES, encode(failed))

    def _open(self, link: "_Link") -> "_Link":
        with self.changed:
            self.links.append(link)
        return link

    def _publish(self, batches: Iterable[Batch]) -> list[Decision | Grant]:
        published: list[Decision | Grant] = []
        for batch in batches:
            if batch.errors:
                raise batch.errors[0]
            for output in batch.outputs:
                if output.topic == topics.APPROVED:
                    if json.loads(output.value)["executor"]:  # recalls and echoes name none
                        published.append(grant := _read_grant(output.value))
                        (self.grants if grant.fact is None else self.look_ups).append(grant)
                    self.approved.append(Delivery(len(self.approved), output.value, output.headers))
                elif output.topic in topics.VERDICTS:
                    self.decisions.append(_read_decision(output.value))
                    published.append(self.decisions[-1])
                elif output.topic == topics.REPLIES and "part_of" in json.loads(output.value):
                    part = _read_part(output.value)
                    self.parts[part.part_of][part.part] = part.data
                for link in self.links:
                    link.hear(output.topic, output.value)
        self.changed.notify_all()
        return published


@dataclass(eq=False)
class _Link:
    """A worker's link if it has `on_reply`, else an executor's, on the one partition there is."""

    transport: MemoryTransport
    loop: asyncio.AbstractEventLoop
    on_reply: Callable[[bytes], None] | None = None
    sink: GrantSink | None = None
    position: int = 0
    partitions: int = 1
    connected: bool = True
    reply_to: int = 0

    def hear(self, topic: str, value: bytes) -> None:
        with suppress(RuntimeError):  # a worker whose loop has ended without closing it
            if topic == topics.REPLIES and self.on_reply:
                self.loop.call_soon_threadsafe(self.on_reply, value)
            elif topic == topics.APPROVED and self.sink:
                self.loop.call_soon_threadsafe(self._feed)

    def _feed(self) -> None:
        if self.sink is not None:
            deliveries = self.transport.approved[self.position :]
            self.position += len(deliveries)
            self.sink.look_ahead(0, deliveries)
            self.sink.feed(0, deliveries, self.position)

    async def send(self, topic: str, tenant: str, value: bytes, headers: Headers) -> None:
        self.transport.send(topic, value)

    def rest(self) -> None:
        """Nothing is fetched either way."""

    async def fetch(self, where: ReplyParts) -> dict[int, bytes]:
        return self.transport.parts[where.name]

    async def join(self, sink: GrantSink) -> None:
        self.position, self.sink = sink.assign(0, None, 0, 0).feed, sink
        self._feed()

    async def commit(self, commits: Mapping[int, Commit]) -> bool:
        return True

    def is_current(self, partition: int) -> bool:
        return self.position == len(self.transport.approved)

    def pause(self, partition: int, paused: bool) -> None:
        """The grants are in memory either way."""

    async def leave(self) -> None:
        self.sink = None

    async def close(self) -> None:
        with self.transport.changed:
            self.transport.links.remove(self)
