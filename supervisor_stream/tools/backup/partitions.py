"""Reading and replacing partitions' state as a processor would, but from outside its group."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from msgspec.structs import replace

from supervisor_stream.core import Batch, Engine
from supervisor_stream.kafka.clock import BrokerClock
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.kafka.groups import GroupReader
from supervisor_stream.kafka.reader import Place, Reader, reading
from supervisor_stream.processor.checkpoint import BARRIER_KEY, IMPORTING, Checkpoint, Revocations
from supervisor_stream.processor.metadata import Metadata, TopicFacts, describe_topics, group_offsets
from supervisor_stream.processor.restore import (
    Loss,
    PastProgress,
    Restored,
    check_inputs,
    check_partition_counts,
    check_state,
)
from supervisor_stream.processor.writer import Writer
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.errors import SupervisorError

_TRANSACTION_BYTES = 4 * 1024 * 1024


@dataclass(slots=True)
class StoredPartition:
    partition: int
    state: Restored
    history: PastProgress
    starts: dict[str, int]
    ends: dict[str, int]
    state_loss: Loss | None = None
    input_loss: Loss | None = None


class StateReader:
    def __init__(
        self,
        connection: Connection,
        reader: Reader,
        group: GroupReader,
        metadata: Metadata,
        facts: dict[str, TopicFacts],
    ) -> None:
        self.connection, self.facts = connection, facts
        self.partitions = facts[topics.CHANGELOG].partitions
        self._reader, self._group, self._metadata = reader, group, metadata
        self._read_up_to: dict[int, int] = {}

    async def processors(self) -> int:
        return await self._group.count_members()

    async def require_no_processors(self) -> None:
        if count := await self.processors():
            raise SupervisorError(
                f"The group `{self.connection.names.processor_group}` still has processors ({count}).",
                fix="stop every processor; one that was killed leaves the group after a few seconds",
            )

    async def require_unchanged(self, partition: int) -> None:
        """For after the fence. A processor that keeps restarting, or was paused, may have come by since `read`."""
        place, offsets = await self._committed(topics.CHANGELOG, partition)
        since = range(max(offsets.start, self._read_up_to[partition]), offsets.stop)
        async for records, _ in self._reader.read(place, since):
            if any(record.key != BARRIER_KEY for record in records):
                raise SupervisorError(
                    f"A processor changed partition {partition} while it was being read. Nothing was written.",
                    fix="stop every processor, and whatever restarts them, then try again",
                )

    async def read(self, partition: int) -> StoredPartition:
        """With no search for losses, so that even a state which cannot be understood can be replaced."""
        metadata = self._metadata
        # First, so that with processors running it cannot be ahead of the state.
        audit_end = (await metadata.ends([topics.AUDIT], partition))[topics.AUDIT]
        history = PastProgress(audit_end, await group_offsets(self._group, partition))
        state = Restored()
        place, offsets = await self._committed(topics.CHANGELOG, partition)
        async for records, _ in self._reader.read(place, offsets):
            state.apply(records, offsets.stop)
        starts, ends = await metadata.starts(topics.INPUTS, partition), await metadata.ends(topics.INPUTS, partition)
        self._read_up_to[partition] = offsets.stop
        return StoredPartition(partition, state, history, starts, ends)

    async def read_and_check(self, partition: int) -> StoredPartition:
        found = await self.read(partition)
        names, state = self.connection.names, found.state
        try:
            check_state(names, partition, state.checkpoint, len(state.data), found.history)
        except Loss as loss:
            found.state_loss = loss
        try:
            if state.checkpoint is not None and partition < state.checkpoint.partitions:
                check_inputs(names, partition, state.checkpoint, self.facts, found.starts, found.ends)
        except Loss as loss:
            found.input_loss = loss
        return found

    def require_equal_partition_counts(self) -> None:
        check_partition_counts(self.connection.names, self.facts, self.partitions)

    async def _committed(self, topic: str, partition: int) -> tuple[Place, range]:
        place = Place(topic, partition)
        return place, (await self._reader.offsets([place]))[place]


@asynccontextmanager
async def reading_state(connection: Connection) -> AsyncIterator[StateReader]:
    facts = await asyncio.to_thread(describe_topics, connection, as_processor=False)
    metadata = Metadata(connection)
    # It reads the group's offsets and never joins. confluent-kafka returns their metadata garbled.
    group = GroupReader(connection, connection.names.processor_group)
    async with reading(connection) as records, group:
        try:
            await metadata.start()
            yield StateReader(connection, records, group, metadata, facts)
        finally:
            await metadata.stop()


@dataclass(slots=True)
class Rewrite:
    engine: Engine
    """With the new state, and the note that it has yet to hand over."""
    stored: Mapping[bytes, bytes]
    """What the changelog has now."""
    offsets: dict[str, int]
    """Where judging goes on."""
    revocations: Revocations | None
    replaces: bool = True
    """If not, the entries stay as they are, and one transaction does it all."""


async def rewrite(reader: StateReader, partitions: Sequence[int], prepare: Callable[[int], list[Rewrite]]) -> None:
    """`prepare` is given the broker's time, and returns each partition's change before any is written.

    A large state takes many transactions. So a partition whose entries are replaced first gets a checkpoint that says
    it is unfinished, which stops a processor, and only its last transaction writes the real one.
    """
    if not partitions:
        return
    topic_ids = {topic: reader.facts[topic].id for topic in topics.INPUTS}
    async with AsyncExitStack() as stack:
        clock, writers = BrokerClock(), []
        for partition in partitions:
            writers.append(writer := Writer(reader.connection, partition, clock))
            stack.push_async_callback(writer.close)
            await writer.fence()
            await reader.require_unchanged(partition)
        await writers[0].barrier()
        rewrites = await asyncio.to_thread(prepare, clock.now_ms())
        checkpoints = [
            replace(
                Checkpoint.fresh(reader.partitions, each.offsets, topic_ids, IMPORTING), revocations=each.revocations
            )
            for each in rewrites
        ]
        for change, writer, unfinished in zip(rewrites, writers, checkpoints, strict=True):
            if change.replaces:
                await writer.write(Batch({}, [], [], []), unfinished)
        for change, writer, unfinished in zip(rewrites, writers, checkpoints, strict=True):
            last = change.engine.take()
            for changes in _differences(change, last):
                await writer.write(Batch(changes, [], [], []), unfinished)
            await writer.write(last, unfinished.moved(change.offsets, len(change.engine.state.data)))


def _differences(change: Rewrite, last: Batch) -> Iterator[dict[bytes, bytes | None]]:
    before, after = change.stored, change.engine.state.data
    changes: dict[bytes, bytes | None] = {}
    size_bytes = 0
    for key in (before.keys() | after.keys()) - last.changes.keys():
        if (value := after.get(key)) != before.get(key):
            changes[key] = value
            size_bytes += len(key) + len(value or b"")
            if size_bytes >= _TRANSACTION_BYTES:
                yield changes
                changes, size_bytes = {}, 0
    if changes:
        yield changes
