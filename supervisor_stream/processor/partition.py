"""One partition, from assignment to revocation: fence, barrier, restore, check, open; and again after any failure.

A partition fences only once the group has confirmed that it is ours. So an owner that was replaced while it was
paused cannot take the partition back, and the rightful owner recovers if a stale one gets a fence in.
"""

import asyncio
import logging
import time

from supervisor_stream.core.engine import Engine
from supervisor_stream.kafka.errors import (
    KafkaFailure,
    without_stray_cancellation,
)
from supervisor_stream.kafka.feed import Route
from supervisor_stream.kafka.reader import KafkaRecord, Place
from supervisor_stream.processor.checkpoint import Checkpoint
from supervisor_stream.processor.metadata import group_offsets
from supervisor_stream.processor.restore import (
    Loss,
    PastProgress,
    Restored,
    check_inputs,
    check_partition_counts,
    check_state,
)
from supervisor_stream.processor.session import Pending, Resources, Session
from supervisor_stream.processor.writer import DEADLINE_S, ChangelogMoved, Writer, follows
from supervisor_stream.protocol import topics
from supervisor_stream.service.background import cancel, off_loop, wait_for_event

log = logging.getLogger(__name__)

_FIRST_RETRY_S = 0.2
_LAST_RETRY_S = 3.0
# A restore that gets no record for this long starts again: its barrier may be gone with its topic.
_RESTORE_SILENCE_S = 30.0


class Partition:
    def __init__(self, number: int, resources: Resources) -> None:
        self.number = number
        self.session: Session | None = None
        """Set while the partition is open."""
        self.checkpoint: Checkpoint | None = None
        """As of the last restore or clean close."""
        self.steps = 0
        """Grows while a restore gets on."""
        self._resources = resources
        self._engine: Engine | None = None
        self._engine_offset = -1
        self._failures = 0
        self._earlier_commits = 0
        self._closing = False
        self._task: asyncio.Task[None] | None = None

    @property
    def commits(self) -> int:
        return self._earlier_commits + (self.session.commits if self.session else 0)

    def start(self) -> asyncio.Task[None]:
        """The task fails only with what must stop the processor."""
        self._closing = False
        self._task = asyncio.create_task(self._own())
        return self._task

    async def stop(self, timeout_s: float) -> None:
        """If the last commit ends in time, the state is kept, in case the partition comes back to us."""
        self._closing = True
        if self._task is None:
            return
        if self.session is not None:
            self.session.close()
            await asyncio.wait([self._task], timeout=timeout_s)
        await cancel(self._task)

    async def _own(self) -> None:
        while not self._closing:
            try:
                await without_stray_cancellation(self._serve())
            except (KafkaFailure, OSError, ChangelogMoved) as error:
                failure = self._resources.connection.explain(error)
                if not failure.may_pass:
                    raise
                await self._back_off(failure)

    async def _back_off(self, failure: KafkaFailure) -> None:
        details = {"partition": self.number, "error": failure.code, "cause": failure.detail}
        log.log(logging.INFO if failure.routine else logging.WARNING, "The partition is closed for now", extra=details)
        self._failures += 1
        if not self._closing:
            await asyncio.sleep(min(_LAST_RETRY_S, _FIRST_RETRY_S * 2 ** min(self._failures - 1, 10)))

    async def _serve(self) -> None:
        resources = self._resources
        writer = Writer(resources.connection, self.number, resources.clock)
        try:
            resources.feed.hurry(self, True)
            engine, checkpoint = await self.open(writer)
            resources.feed.hurry(self, False)
            await self._run(Session(resources, writer, engine, checkpoint))
            self._engine, self._engine_offset = engine, writer.last_offset
        finally:
            resources.feed.hurry(self, False)
            await asyncio.shield(writer.close())

    async def _run(self, session: Session) -> None:
        self.session = session
        try:
            await session.run()
        finally:
            self.session, self.checkpoint = None, session.checkpoint
            self._earlier_commits += session.commits
            if session.commits:
                self._failures = 0

    async def open(self, writer: Writer) -> tuple[Engine, Checkpoint]:
        resources, began = self._resources, time.monotonic()
        history = await self.read_past_progress()
        barrier = await self.fence(writer)
        # If anyone has written since our last commit, a tombstone of theirs may already be compacted away.
        if self._engine is not None and follows(barrier, self._engine_offset):
            engine, data, checkpoint = self._engine, self._engine.state.data, self.checkpoint
            self._engine_offset = barrier
        else:
            self._engine = engine = None
            restored = await self.restore(barrier)
            data, checkpoint = restored.data, restored.checkpoint
        checkpoint = await self.check(writer, checkpoint, len(data), history)
        if engine is None:
            engine = await self.index(data)
            resources.telemetry.restored(self.number, time.monotonic() - began, len(data))
        details = {"partition": self.number, "keys": len(data), "restored": engine is not self._engine}
        self._engine = None  # from here on it may be ahead of the log
        await resources.policies.load_first(engine, self.number)
        log.info("The partition is open", extra=details)
        return engine, checkpoint

    async def read_past_progress(self) -> PastProgress:
        async with asyncio.timeout(DEADLINE_S):
            await self._resources.feed.confirm_membership()
            facts = await self._resources.metadata.facts()
            check_partition_counts(self._resources.connection.names, facts, self._resources.partitions)
            ends = await self._resources.metadata.ends([topics.AUDIT], self.number)
            return PastProgress(ends[topics.AUDIT], await group_offsets(self._resources.feed, self.number))

    async def fence(self, writer: Writer) -> int:
        """Returns the barrier's offset."""
        async with asyncio.timeout(DEADLINE_S):
            await self._resources.feed.confirm_membership()
        await writer.fence()
        return await writer.barrier()

    async def restore(self, barrier: int) -> Restored:
        feed, restored, arrived = self._resources.feed, Restored.packing(), asyncio.Event()
        failures: list[Exception] = []

        def deliver(records: list[KafkaRecord]) -> None:
            if restored.offset < barrier:
                restored.apply(records, barrier)
                self.steps += not self._failures
                arrived.set()

        def fail(error: Exception) -> None:
            failures.append(error)
            arrived.set()

        place = Place(topics.CHANGELOG, self.number)
        starts = await self._resources.metadata.starts([topics.CHANGELOG], self.number)
        feed.follow(place, starts[topics.CHANGELOG], Route(deliver, fail))
        try:
            while restored.offset < barrier:
                await wait_for_event(arrived, _RESTORE_SILENCE_S)
                if failures or not arrived.is_set():
                    raise failures[0] if failures else TimeoutError()
                arrived.clear()
        finally:
            feed.park([place])
        return restored

    async def check(
        self, writer: Writer, checkpoint: Checkpoint | None, keys: int, history: PastProgress
    ) -> Checkpoint:
        """Raises `Loss`. A partition that has never been used gets its first checkpoint."""
        resources, names = self._resources, self._resources.connection.names
        facts = await resources.metadata.facts()
        starts = await resources.metadata.starts(topics.INPUTS, self.number)
        ends = await resources.metadata.ends(topics.INPUTS, self.number)
        try:
            check_state(names, self.number, checkpoint, keys, history)
            if checkpoint is not None:
                check_partition_counts(names, facts, checkpoint.partitions)
                check_inputs(names, self.number, checkpoint, facts, starts, ends)
                return checkpoint
        except Loss:
            # To an owner that has been replaced, ordinary compaction and retention look like a loss.
            await writer.barrier()
            raise
        checkpoint = Checkpoint.fresh(resources.partitions, starts, {topic: facts[topic].id for topic in topics.INPUTS})
        await writer.write(Pending().batch, checkpoint)
        return checkpoint

    async def index(self, data: dict[bytes, bytes]) -> Engine:
        resources = self._resources
        return await off_loop(
            lambda: Engine(
                data,
                partition=self.number,
                partitions=resources.partitions,
                vault=resources.keys.vault,
                tracer=resources.telemetry.tracer,
                packs=True,
            )
        )
