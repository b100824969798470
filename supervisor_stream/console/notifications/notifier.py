"""Sharing notifications among replicas, and remembering what was sent, with no database.

What to send comes from the console's view of the state. A consumer group on the state changelog, which reads nothing,
gives each partition to one replica. Beside each committed offset it keeps a cursor for each endpoint, and
what must stay true is this: whatever is not yet delivered has its latest record at or after that cursor's offset or,
if it is a reminder or a hand-over, fell due at or after that cursor's time.
"""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

import httpx
import msgspec

from supervisor_stream.console.backend import Console, Task
from supervisor_stream.console.notifications.endpoints import Endpoint
from supervisor_stream.console.notifications.notices import notices_at
from supervisor_stream.console.notifications.outbox import Cursor, Outbox, outboxes_of
from supervisor_stream.console.state import StateView
from supervisor_stream.kafka.errors import GroupNotAuthorized, KafkaFailure, NotOwner
from supervisor_stream.kafka.groups import GroupReader
from supervisor_stream.kafka.reader import Place
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.errors import SupervisorError

log = logging.getLogger(__name__)

_FORMAT = 1
_TICK_S = 0.25
_RETRY_S = 2
# Working out what is due takes a pass over all that waits, so time alone causes one only this often.
_REMIND_STEP_MS = 1_000
_KAFKA_TIMEOUT_S = 30
_LAST_COMMIT_S = 2
_MEMBERSHIP = {"session_timeout_ms": 10_000, "heartbeat_interval_ms": 1_000, "auto_offset_reset": "latest"}

Cursors = dict[str, Cursor]
"""One partition's, by endpoint."""


class _Stored(msgspec.Struct):
    v: int
    cursors: dict[str, int]
    due_ms: list[int] = []
    """In the same order."""


def notifying(endpoints: Sequence[Endpoint]) -> list[Task]:
    """The console's background work for these endpoints."""

    async def task(console: Console) -> None:
        # It logs each request's address.
        logging.getLogger("httpx").setLevel(logging.WARNING)
        while not console.ready:
            await asyncio.sleep(_TICK_S)
        outboxes = outboxes_of(endpoints)
        async with httpx.AsyncClient(timeout=None) as http, asyncio.TaskGroup() as group:
            for outbox in outboxes:
                group.create_task(outbox.deliver(console, http))
            await _Notifier(console, outboxes).run()

    return [task] if endpoints else []


class _Notifier:
    def __init__(self, console: Console, outboxes: list[Outbox]) -> None:
        self._console, self._outboxes = console, outboxes
        self._connection = console.settings.connection
        self._group: GroupReader
        self._committed: dict[int, Cursors] = {}
        """For each partition that is this replica's."""
        self._open: set[int] = set()
        """Those of them on which the view has read as far as their last owner's had."""
        self._assignments = 0
        self._looked_at: tuple[StateView, int] | None = None
        self._look_again_ms = 0.0

    async def run(self) -> NoReturn:
        group, problem = self._connection.names.notifications_group, ""
        while True:
            try:
                await self._share(group)
            except GroupNotAuthorized:
                log.warning(
                    "Kafka does not let the console use the group %s, so every replica sends every notification, "
                    "and again after a restart. Allow it Read on that group, then restart it.",
                    group,
                )
                await self._send_everything()
            except (SupervisorError, TimeoutError) as error:
                if problem != (problem := getattr(error, "message", "Kafka does not answer.")):
                    log.warning("Notifications wait for Kafka: %s", problem)
            await asyncio.sleep(_RETRY_S)

    async def _share(self, group: str) -> NoReturn:
        self._group = GroupReader(self._connection, group, **_MEMBERSHIP)
        self._group.subscribe(topics.CHANGELOG, self._on_assigned, self._on_revoked)
        async with self._group:
            try:
                while True:
                    async with asyncio.timeout(_KAFKA_TIMEOUT_S):
                        await self._group.poll(0)  # keeps the membership alive, and raises its errors
                        await self._take_over()
                        self._look()
                        await self._commit()
                    await asyncio.sleep(_TICK_S)
            finally:
                await self._on_revoked()

    async def _send_everything(self) -> NoReturn:
        self._committed = {partition: {} for partition in range(self._console.state.partitions)}
        while True:
            self._look()
            await asyncio.sleep(_TICK_S)

    def _on_assigned(self, _: list[Place]) -> None:
        self._assignments += 1

    async def _on_revoked(self) -> None:
        with suppress(KafkaFailure, TimeoutError):
            async with asyncio.timeout(_LAST_COMMIT_S):
                await self._commit()
        self._committed, self._open = {}, set()
        self._assignments += 1
        for outbox in self._outboxes:
            outbox.pause()

    async def _take_over(self) -> None:
        new = [place for place in self._group.assigned if place.partition not in self._committed]
        if not new:
            return
        assignment = self._assignments
        stored = await self._group.committed(new)
        ends = await self._group.ends(new)
        if assignment == self._assignments:
            for place in new:
                cursors = _read(stored[place][1]) if place in stored else {}
                # A cursor past the end is from a log that is gone.
                self._committed[place.partition] = {n: at for n, at in cursors.items() if at.offset <= ends[place]}

    def _look(self) -> None:
        state, now_ms = self._console.state, self._console.clock.now_ms()
        opening = {
            partition: cursors
            for partition, cursors in self._committed.items()
            if partition not in self._open and all(state.read_to[partition] >= at.offset for at in cursors.values())
        }
        if opening or self._looked_at != (state, state.revision) or now_ms >= self._look_again_ms:
            self._open |= opening.keys()
            notices, next_ms = notices_at(state, now_ms)
            self._looked_at, self._look_again_ms = (state, state.revision), max(next_ms, now_ms + _REMIND_STEP_MS)
            for outbox in self._outboxes:
                if opening:
                    outbox.resume(notices, {p: at.get(outbox.endpoint.name, Cursor()) for p, at in opening.items()})
                outbox.update(notices, self._open)

    async def _commit(self) -> None:
        self._look()  # with no `await` before the cursors are taken, or they could pass something new
        read_to = {partition: self._console.state.read_to[partition] for partition in self._open}
        reached = {outbox.endpoint.name: outbox.cursors(read_to) for outbox in self._outboxes}
        cursors = {partition: {name: at[partition] for name, at in reached.items()} for partition in self._open}
        moved = {partition: now for partition, now in cursors.items() if now != self._committed[partition]}
        offsets = {Place(topics.CHANGELOG, p): (min(now.values()).offset, _write(now)) for p, now in moved.items()}
        assignment = self._assignments
        if offsets:
            # During a rebalance. The next owner starts from the commit before.
            with suppress(NotOwner):
                await self._group.commit(offsets)
                if assignment == self._assignments:
                    self._committed |= moved


def _write(cursors: Cursors) -> str:
    offsets, times_ms = {name: at.offset for name, at in cursors.items()}, [at.due_ms for at in cursors.values()]
    return msgspec.json.encode(_Stored(_FORMAT, offsets, times_ms)).decode()


def _read(metadata: str) -> Cursors:
    """With no cursors, everything that waits is sent again, which is the safe way to be wrong."""
    try:
        stored = msgspec.json.decode(metadata, type=_Stored)
    except msgspec.DecodeError:
        return {}
    times_ms = dict(zip(stored.cursors, stored.due_ms, strict=False))
    return {n: Cursor(offset, times_ms.get(n, 0)) for n, offset in stored.cursors.items() if stored.v == _FORMAT}
