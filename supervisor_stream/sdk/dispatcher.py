"""Which grant starts when.

What must stay true: a grant starts only after a commit that took it is known to have succeeded, and every
grant so taken is started or reported. The first keeps it from running twice, and the second keeps a rebalance or
a clean stop from losing it. So a grant is taken only when it has a free slot and its run is not busy. One that
will never start needs no slot, but is taken too, since only its owner can know that it has not started.
"""

import asyncio
import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice, zip_longest

from supervisor_stream.kafka.errors import BrokerUnreachable
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import Outcome
from supervisor_stream.protocol.times import to_ms
from supervisor_stream.sdk.joins import Joins
from supervisor_stream.sdk.lane import Lane, Run, Ticket
from supervisor_stream.sdk.marks import starting_mark
from supervisor_stream.sdk.runner import Postponed, Runner, not_started
from supervisor_stream.sdk.transport import Commit, Delivery, ExecutorLink, OnFailure, Starts

# A rebalance waits this long for running handlers, so that a run stays in order when it moves.
HANDOVER_S = 10.0
# Of the records of waiting grants, on all partitions together.
MAX_WAITING_BYTES = 32 * 1024 * 1024
_MAX_WITHDRAWING = 500
_IDLE_COMMIT_S = 1.0
_RETRY_S = 0.2
_CATCH_UP_S = 0.02
_GROUP_DELETED = "The executor's consumer group was deleted after this was granted."

Chosen = list[tuple[Lane, Ticket]]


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
        self._lanes: dict[int, Lane] = {}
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
        lane = self._lanes[partition] = Lane(partition, mark, self._runner.read, at_least_once=self._at_least_once)
        lane.committed = committed
        self._committed_at = 0.0
        self._wake.set()
        if mark.offset >= mark.doubt and mark.past == "asking":
            lane.past = "unasked"  # no grant is left that the answer would bear on
        # A recall follows its grants, but an earlier life's echo may be anywhere.
        return Starts(lane.position, start if lane.past == "asking" else max(start, mark.offset))

    def feed(self, partition: int, deliveries: Sequence[Delivery], position: int) -> None:
        if (lane := self._lanes.get(partition)) is not None:
            lane.feed(deliveries, position)
            self._admit([lane])
            self._wake.set()

    def look_ahead(self, partition: int, deliveries: Sequence[Delivery]) -> None:
        if (lane := self._lanes.get(partition)) is not None:
            for notice in self._runner.notices(partition, deliveries):
                lane.notice(notice, self._now_ms())
                self._wake.set()

    async def revoke(self) -> None:
        self._revoking += 1
        try:
            async with self._committing:  # what a commit in flight takes must still start here
                running = list(self._running.values()) if self._lanes else []
            if running:
                await asyncio.wait(running, timeout=HANDOVER_S)
            async with self._committing:
                with suppress(SupervisorError):  # this commit takes nothing, so nothing is lost without it
                    await self._commit([])
        finally:
            self._lanes.clear()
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
        self._admit(list(self._lanes.values()))
        while any(map(self._joins.due, lanes := list(self._lanes.values()))):
            if not await self._commit([]):
                return False
            try:
                await self._joins.send(lanes)
            except BrokerUnreachable:
                return False
        return True

    async def _take(self) -> bool:
        waiting = [lane for lane in self._lanes.values() if lane.open and lane.restored]
        lanes = [lane for lane in waiting if self._link.is_current(lane.partition)]
        self._behind = len(lanes) < len(waiting)
        barred = ((lane, each) for lane in lanes for each in lane.barred if not lane.awaits_echo(each))
        withdrawn, chosen = list(islice(barred, _MAX_WITHDRAWING - len(self._withdrawing))), self._choose(lanes)
        if not chosen and not withdrawn and asyncio.get_running_loop().time() - self._committed_at < _IDLE_COMMIT_S:
            return True
        if not await self._commit(chosen + withdrawn):
            return False
        for lane, ticket in chosen + withdrawn:
            lane.take(ticket)
            self._wake.set()
        for lane, ticket in chosen:
            self._running[ticket.run] = task = asyncio.create_task(self._run(lane, ticket))
            task.add_done_callback(partial(self._free_slot, ticket.run))
        for lane, ticket in withdrawn:
            self._withdrawing.add(task := asyncio.create_task(self._withdraw(lane, ticket)))
            task.add_done_callback(self._withdrawing.discard)
        return True

    def _admit(self, lanes: list[Lane]) -> None:
        spare_bytes, now_ms = MAX_WAITING_BYTES - sum(lane.open_bytes for lane in self._lanes.values()), self._now_ms()
        for lane in lanes:
            before = lane.open_bytes
            lane.admit(now_ms, spare_bytes)
            spare_bytes -= lane.open_bytes - before
            if lane.paused != lane.full:
                lane.paused = lane.full
                self._link.pause(lane.partition, lane.paused)

    def _choose(self, lanes: list[Lane]) -> Chosen:
        """The first waiting grant of each idle run, from each partition in turn, while there are slots."""
        free = self._concurrency - len(self._running)
        if free <= 0 or self._runner.exhausted:
            return []
        # The partition that has waited longest goes first.
        lanes = sorted(lanes, key=lambda lane: next(iter(lane.open.values())).grant.decided_at)
        chosen: dict[Run, tuple[Lane, Ticket]] = {}
        for row in zip_longest(*(lane.ready() for lane in lanes)):
            for lane, ticket in zip(lanes, row, strict=True):
                if ticket is not None and ticket.run not in self._running:
                    chosen.setdefault(ticket.run, (lane, ticket))
                    if len(chosen) == free:
                        return list(chosen.values())
        return list(chosen.values())

    async def _commit(self, taking: Chosen) -> bool:
        taken: dict[Lane, set[Ticket]] = {lane: set() for lane in self._lanes.values()}
        for lane, ticket in taking:
            taken[lane].add(ticket)
        # A ticket that is run again may change no mark, but the commit also proves that we still own it.
        marks = {lane: lane.mark(tickets) for lane, tickets in taken.items()}
        changed = {lane: mark for lane, mark in marks.items() if mark != lane.committed or taken[lane]}
        if not changed:
            return True
        for lane in changed:
            lane.committed = None  # not known, until the broker says
        if not await self._link.commit({lane.partition: mark for lane, mark in changed.items()}):
            return False
        for lane, mark in changed.items():
            lane.committed = mark
        self._committed_at = asyncio.get_running_loop().time()
        return True

    async def _run(self, lane: Lane, ticket: Ticket) -> None:
        try:
            if await self._runner.execute(ticket, partial(self._objection, lane, ticket)):
                lane.close(ticket)
                return
            ticket.redelivered = ticket.doubtful = True  # if it is at-least-once, it is run again
        except Postponed:
            pass
        except SupervisorError as failure:
            self._on_failure(failure)
            return
        lane.put_back(ticket)

    def _free_slot(self, run: Run, _: object) -> None:
        del self._running[run]
        self._wake.set()

    async def _objection(self, lane: Lane, ticket: Ticket) -> Outcome | None:
        """What to report in place of starting. When it gives None, it has not yielded since it last looked."""
        while True:
            owned = self._lanes.get(lane.partition) is lane
            recall, expired = lane.recall_of(ticket), to_ms(ticket.grant.expires_at) <= self._now_ms()
            if expired or recall:
                return not_started(ticket.grant, recall and recall.reason, certain=lane.never_started(ticket))
            if owned and self._link.is_current(lane.partition):
                return None
            if self._at_least_once:  # were we to wait, the partition's next owner might start it meanwhile
                raise Postponed
            if not owned:
                reason = "The executor lost touch with Kafka, and could not tell whether the grant was recalled."
                return not_started(ticket.grant, reason, certain=lane.never_started(ticket))
            await asyncio.sleep(_CATCH_UP_S)

    async def _withdraw(self, lane: Lane, ticket: Ticket) -> None:
        recall = lane.recall_of(ticket)
        reason = recall.reason if recall else _GROUP_DELETED
        try:
            await self._runner.report(
                not_started(ticket.grant, reason, certain=lane.never_started(ticket)), ticket.traceparent
            )
        except SupervisorError as failure:
            self._on_failure(failure)
        finally:
            self._wake.set()
