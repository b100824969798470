"""Which grant starts when.

What must stay true: a grant starts only after a commit that took it is known to have succeeded, and every
grant so taken is started or reported. The first keeps it from running twice, and the second keeps a rebalance or
a clean stop from losing it. So a grant is taken only when it has a free slot and its run is not busy. One that
will never start needs no slot, but is taken too, since only its owner can know that it has not started.
"""

import asyncio
import secrets
import uuid
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice, zip_longest

from supervisor_stream.kafka.errors import BrokerUnreachable
from supervisor_stream.protocol import codec, headers, topics
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.keys import KeyName
from supervisor_stream.protocol.records import DEFAULT_TENANT, Join, Outcome
from supervisor_stream.protocol.times import to_ms
from supervisor_stream.sdk.credentials import Credentials
from supervisor_stream.sdk.executor.commits import starting_mark
from supervisor_stream.sdk.executor.queue import GrantQueue, QueuedGrant, Run
from supervisor_stream.sdk.executor.runner import Postponed, Runner, not_started
from supervisor_stream.sdk.transport import Commit, Delivery, ExecutorLink, Link, OnFailure, Starts

# A rebalance waits this long for running handlers, so that a run stays in order when it moves.
HANDOVER_S = 10.0
# Of the records of waiting grants, on all partitions together.
MAX_WAITING_BYTES = 32 * 1024 * 1024
_MAX_WITHDRAWING = 500
_IDLE_COMMIT_S = 1.0
_RETRY_S = 0.2
_CATCH_UP_S = 0.02
_GROUP_DELETED = "The executor's consumer group was deleted after this was granted."

Chosen = list[tuple[GrantQueue, QueuedGrant]]
# Far under any sound retention of `approved`, so that an echo outlasts the grants that it speaks for.
RENEW_MS = 600_000
# A processor that was being upgraded may have ignored the last one.
UNANSWERED_MS = 5_000


class Joins:
    """Sends the executor's joins, whose echoes on `approved` show a later executor that its group was deleted.

    What must stay true: a group, each time it is created, has sent its join before it starts a grant, and all the
    joins of one executor name go to one partition. So a deleted group's echo always comes before our own.
    """

    def __init__(self, name: str, credentials: Credentials, link: Link, now_ms: Callable[[], int]) -> None:
        self._name, self._credentials, self._link, self._now_ms = name, credentials, link, now_ms

    def due(self, queue: GrantQueue) -> bool:
        if queue.joined_ms is None:
            return True
        lasts_ms = UNANSWERED_MS if queue.expects_echo and not queue.echoed else RENEW_MS
        return bool(queue.open) and self._now_ms() - queue.joined_ms >= lasts_ms

    async def send(self, queues: Collection[GrantQueue]) -> None:
        """Their marks must be committed, or a crash would make this group look like one that was deleted."""
        for group in {queue.group for queue in queues}:
            await self._send(group, [queue.partition for queue in queues if queue.group == group])
        for queue in queues:
            queue.joined_ms = self._now_ms()

    async def ask_the_time(self) -> None:
        """A join of no partition has no effect, but the broker's answer carries its time."""
        await self._send("clock", [])

    async def _send(self, group: str, partitions: list[int]) -> None:
        join = Join(executor=self._name, group=group, partitions=partitions)
        value = codec.encode(Outcome(id=str(uuid.uuid4()), tenant=self._tenant(), step=0, status="unknown", join=join))
        await self._link.send(topics.OUTCOMES, self._name, value, self._credentials.sign(topics.OUTCOMES, value, None))

    def _tenant(self) -> str:
        """Any that our key covers."""
        if self._credentials.covers_tenant(DEFAULT_TENANT):
            return DEFAULT_TENANT
        key_name = dict(self._credentials.sign(topics.OUTCOMES, b"", None))[headers.KEY].decode()
        return KeyName.parse(key_name).tenants[0].replace("*", "-")


class Dispatcher:
    def __init__(
        self,
        link: ExecutorLink,
        runner: Runner,
        joins: Joins,
        now_ms: Callable[[], int],
        on_failure: OnFailure,
        *,
        concurrency: int,
        at_least_once: bool,
    ) -> None:
        self._link, self._runner, self._joins, self._now_ms, self._on_failure = link, runner, joins, now_ms, on_failure
        self._concurrency, self._at_least_once = concurrency, at_least_once
        self._queues: dict[int, GrantQueue] = {}
        self._running: dict[Run, asyncio.Task[None]] = {}
        self._withdrawing: set[asyncio.Task[None]] = set()
        self.stopping = False
        self._new_name = secrets.token_hex(8)
        self._revoking = 0
        self._committing = asyncio.Lock()
        self._committed_at = 0.0
        self._behind = False
        self._wake = asyncio.Event()

    @property
    def tasks(self) -> list[asyncio.Task[None]]:
        """One for each grant that was taken and is not reported yet."""
        return [*self._running.values(), *self._withdrawing]

    def assign(self, partition: int, committed: Commit | None, start: int, end: int) -> Starts:
        mark = starting_mark(partition, committed, start, end, self._now_ms(), self._new_name)
        queue = self._queues[partition] = GrantQueue(
            partition, mark, self._runner.read, at_least_once=self._at_least_once
        )
        queue.committed = committed
        self._committed_at = 0.0
        self._wake.set()
        if mark.offset >= mark.doubt and mark.past == "asking":
            queue.past = "unasked"  # no grant is left that the answer would bear on
        # A recall follows its grants, but a deleted group's echo may be anywhere.
        return Starts(queue.position, start if queue.past == "asking" else max(start, mark.offset))

    def feed(self, partition: int, deliveries: Sequence[Delivery], position: int) -> None:
        if (queue := self._queues.get(partition)) is not None:
            queue.feed(deliveries, position)
            self._admit([queue])
            self._wake.set()

    def look_ahead(self, partition: int, deliveries: Sequence[Delivery]) -> None:
        if (queue := self._queues.get(partition)) is not None:
            for notice in self._runner.notices(partition, deliveries):
                queue.notice(notice, self._now_ms())
                self._wake.set()

    async def revoke(self) -> None:
        self._revoking += 1
        try:
            async with self._committing:  # what a commit in flight takes must still start here
                running = list(self._running.values()) if self._queues else []
            if running:
                await asyncio.wait(running, timeout=HANDOVER_S)
            async with self._committing:
                with suppress(SupervisorError):  # this commit takes nothing, so nothing is lost without it
                    await self._commit([])
        finally:
            self._queues.clear()
            self._new_name = secrets.token_hex(8)  # the group may be deleted before we are back in it
            self._revoking -= 1

    async def dispatch(self) -> None:
        """Take and start grants until cancelled."""
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_CATCH_UP_S if self._behind else _IDLE_COMMIT_S):
                    await self._wake.wait()
            self._wake.clear()
            async with self._committing:
                succeeded = self.stopping or self._revoking or (await self._join() and await self._take())
            if not succeeded:
                await asyncio.sleep(_RETRY_S)
                self._wake.set()

    async def _join(self) -> bool:
        self._admit(list(self._queues.values()))
        while any(map(self._joins.due, queues := list(self._queues.values()))):
            if not await self._commit([]):
                return False
            try:
                await self._joins.send(queues)
            except BrokerUnreachable:
                return False
        return True

    async def _take(self) -> bool:
        waiting = [queue for queue in self._queues.values() if queue.open and queue.restored]
        queues = [queue for queue in waiting if self._link.is_current(queue.partition)]
        self._behind = len(queues) < len(waiting)
        refused = ((queue, each) for queue in queues for each in queue.refused if not queue.awaits_echo(each))
        withdrawn, chosen = list(islice(refused, _MAX_WITHDRAWING - len(self._withdrawing))), self._choose(queues)
        if not chosen and not withdrawn and asyncio.get_running_loop().time() - self._committed_at < _IDLE_COMMIT_S:
            return True
        if not await self._commit(chosen + withdrawn):
            return False
        for queue, entry in chosen + withdrawn:
            queue.take(entry)
            self._wake.set()
        for queue, entry in chosen:
            self._running[entry.run] = task = asyncio.create_task(self._run(queue, entry))
            task.add_done_callback(partial(self._free_slot, entry.run))
        for queue, entry in withdrawn:
            self._withdrawing.add(task := asyncio.create_task(self._withdraw(queue, entry)))
            task.add_done_callback(self._withdrawing.discard)
        return True

    def _admit(self, queues: list[GrantQueue]) -> None:
        spare_bytes, now_ms = (
            MAX_WAITING_BYTES - sum(queue.open_bytes for queue in self._queues.values()),
            self._now_ms(),
        )
        for queue in queues:
            before = queue.open_bytes
            queue.admit(now_ms, spare_bytes)
            spare_bytes -= queue.open_bytes - before
            if queue.paused != queue.full:
                queue.paused = queue.full
                self._link.pause(queue.partition, queue.paused)

    def _choose(self, queues: list[GrantQueue]) -> Chosen:
        """The first waiting grant of each idle run, from each partition in turn, while there are slots."""
        free = self._concurrency - len(self._running)
        if free <= 0 or self._runner.exhausted:
            return []
        # The partition that has waited longest goes first.
        queues = sorted(queues, key=lambda queue: next(iter(queue.open.values())).grant.decided_at)
        chosen: dict[Run, tuple[GrantQueue, QueuedGrant]] = {}
        for row in zip_longest(*(queue.ready() for queue in queues)):
            for queue, entry in zip(queues, row, strict=True):
                if entry is not None and entry.run not in self._running:
                    chosen.setdefault(entry.run, (queue, entry))
                    if len(chosen) == free:
                        return list(chosen.values())
        return list(chosen.values())

    async def _commit(self, taking: Chosen) -> bool:
        taken: dict[GrantQueue, set[QueuedGrant]] = {queue: set() for queue in self._queues.values()}
        for queue, entry in taking:
            taken[queue].add(entry)
        # A grant that is run again may change no mark, but the commit also proves that we still own it.
        marks = {queue: queue.mark(entries) for queue, entries in taken.items()}
        changed = {queue: mark for queue, mark in marks.items() if mark != queue.committed or taken[queue]}
        if not changed:
            return True
        for queue in changed:
            queue.committed = None  # not known, until the broker says
        if not await self._link.commit({queue.partition: mark for queue, mark in changed.items()}):
            return False
        for queue, mark in changed.items():
            queue.committed = mark
        self._committed_at = asyncio.get_running_loop().time()
        return True

    async def _run(self, queue: GrantQueue, entry: QueuedGrant) -> None:
        try:
            if await self._runner.execute(entry, partial(self._objection, queue, entry)):
                queue.close(entry)
                return
            entry.redelivered = entry.doubtful = True  # if it is at-least-once, it is run again
        except Postponed:
            pass
        except SupervisorError as failure:
            self._on_failure(failure)
            return
        queue.put_back(entry)

    def _free_slot(self, run: Run, _: object) -> None:
        del self._running[run]
        self._wake.set()

    async def _objection(self, queue: GrantQueue, entry: QueuedGrant) -> Outcome | None:
        """What to report in place of starting. When it gives None, it has not yielded since it last looked."""
        while True:
            owned = self._queues.get(queue.partition) is queue
            recall, expired = queue.recall_of(entry), to_ms(entry.grant.expires_at) <= self._now_ms()
            if expired or recall:
                return not_started(entry.grant, recall.reason if recall else None, certain=queue.never_started(entry))
            if owned and self._link.is_current(queue.partition):
                return None
            if self._at_least_once:  # were we to wait, the partition's next owner might start it meanwhile
                raise Postponed
            if not owned:
                reason = "The executor lost touch with Kafka, and could not tell whether the grant was recalled."
                return not_started(entry.grant, reason, certain=queue.never_started(entry))
            await asyncio.sleep(_CATCH_UP_S)

    async def _withdraw(self, queue: GrantQueue, entry: QueuedGrant) -> None:
        recall = queue.recall_of(entry)
        reason = recall.reason if recall else _GROUP_DELETED
        try:
            await self._runner.report(
                not_started(entry.grant, reason, certain=queue.never_started(entry)), entry.grant, entry.traceparent
            )
        except SupervisorError as failure:
            self._on_failure(failure)
        finally:
            self._wake.set()
