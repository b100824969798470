"""Which grant starts when.

What must stay true: a grant starts only after a commit that took it is known to have succeeded, and every
grant so taken is started. The first keeps it from running twice, and the second keeps a rebalance or a clean
stop from losing it. So a grant is taken only when it has a free slot and its run is not busy.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import zip_longest

from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.sdk.lane import Lane, Ticket, starting_mark
from supervisor_stream.sdk.runner import Runner
from supervisor_stream.sdk.transport import Commit, Delivery, ExecutorLink, OnFailure

# A rebalance waits this long for running handlers, so that a run stays in order when it moves.
HANDOVER_S = 10.0
_IDLE_COMMIT_S = 1.0
_RETRY_S = 0.2


class Dispatcher:
    def __init__(
        self,
        link: ExecutorLink,
        runner: Runner,
        now_ms: Callable[[], int],
        on_failure: OnFailure,
        *,
        concurrency: int,
        at_least_once: bool,
    ) -> None:
        self._link, self._runner, self._now_ms, self._on_failure = link, runner, now_ms, on_failure
        self._concurrency, self._at_least_once = concurrency, at_least_once
        self._lanes: dict[int, Lane] = {}
        self.running: dict[tuple[str, str], asyncio.Task[None]] = {}
        """By tenant and run."""
        self.stopping = False
        self._revoking = 0
        self._committing = asyncio.Lock()
        self._committed_at = 0.0
        self._wake = asyncio.Event()

    def assign(self, partition: int, committed: Commit | None, start: int, end: int) -> int:
        mark = starting_mark(partition, committed, start, end, self._now_ms())
        lane = self._lanes[partition] = Lane(partition, mark, self._runner.read, at_least_once=self._at_least_once)
        lane.committed = committed
        self._committed_at = 0.0
        self._wake.set()
        return lane.position

    def feed(self, partition: int, deliveries: Sequence[Delivery], position: int) -> None:
        if (lane := self._lanes.get(partition)) is not None:
            lane.feed(deliveries, position)
            self._admit(lane)
            self._wake.set()

    async def revoke(self) -> None:
        self._revoking += 1
        try:
            async with self._committing:  # what a commit in flight takes must still start here
                running = list(self.running.values()) if self._lanes else []
            if running:
                await asyncio.wait(running, timeout=HANDOVER_S)
            async with self._committing:
                with suppress(SupervisorError):  # this commit takes nothing, so nothing is lost without it
                    await self._commit([])
        finally:
            self._lanes.clear()
            self._revoking -= 1

    async def dispatch(self) -> None:
        """Take and start grants until cancelled."""
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_IDLE_COMMIT_S):
                    await self._wake.wait()
            self._wake.clear()
            async with self._committing:
                succeeded = self.stopping or self._revoking or await self._take()
            if not succeeded:
                await asyncio.sleep(_RETRY_S)
                self._wake.set()

    async def _take(self) -> bool:
        for lane in self._lanes.values():
            self._admit(lane)
        chosen = self._choose()
        if not chosen and asyncio.get_running_loop().time() - self._committed_at < _IDLE_COMMIT_S:
            return True
        if not await self._commit([ticket for _, ticket in chosen]):
            return False
        for lane, ticket in chosen:
            ticket.running = True
            if not self._at_least_once:
                del lane.open[ticket.offset]
            self.running[ticket.run] = asyncio.create_task(self._run(lane, ticket))
            self._wake.set()
        return True

    def _admit(self, lane: Lane) -> None:
        lane.admit(self._now_ms())
        if lane.paused != lane.full:
            lane.paused = lane.full
            self._link.pause(lane.partition, lane.paused)

    def _choose(self) -> list[tuple[Lane, Ticket]]:
        """The first waiting grant of each idle run, from each partition in turn, while there are slots."""
        free = self._concurrency - len(self.running)
        if free <= 0:
            return []
        # The partition that has waited longest goes first.
        lanes = [lane for lane in self._lanes.values() if lane.open]
        lanes.sort(key=lambda lane: next(iter(lane.open.values())).grant.decided_at)
        chosen: dict[tuple[str, str], tuple[Lane, Ticket]] = {}
        for row in zip_longest(*(lane.open.values() for lane in lanes)):
            for lane, ticket in zip(lanes, row, strict=True):
                if ticket is not None and not ticket.running and ticket.run not in self.running:
                    chosen.setdefault(ticket.run, (lane, ticket))
                    if len(chosen) == free:
                        return list(chosen.values())
        return list(chosen.values())

    async def _commit(self, taking: list[Ticket]) -> bool:
        taken = set(taking)
        changed = {lane: mark for lane in self._lanes.values() if (mark := lane.mark(taken)) != lane.committed}
        if not changed and not taking:
            return True
        # A ticket that is run again may change no mark, but the commit also proves that we still own it.
        changed = changed or {lane: lane.mark(taken) for lane in self._lanes.values()}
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
            if await self._runner.execute(ticket):
                lane.open.pop(ticket.offset, None)
            else:  # an at-least-once grant that could not be reported is run again
                ticket.running, ticket.redelivered, ticket.doubtful = False, True, True
        except SupervisorError as failure:
            self._on_failure(failure)
        finally:
            del self.running[ticket.run]
            self._wake.set()
