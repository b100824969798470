"""What each partition has stored, read as a processor would read it, but from outside the group."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from supervisor_stream.core.entries import PARTITION_KEY
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.kafka.groups import GroupReader
from supervisor_stream.kafka.reader import KafkaRecord, Place, Reader, reading
from supervisor_stream.processor.checkpoint import BARRIER_KEY
from supervisor_stream.processor.metadata import Metadata, TopicFacts, describe_topics, group_offsets
from supervisor_stream.processor.restore import (
    History,
    Loss,
    Restored,
    check_inputs,
    check_partition_counts,
    check_state,
)
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.errors import SupervisorError


@dataclass(slots=True)
class StoredPartition:
    partition: int
    state: Restored
    history: History
    starts: dict[str, int]
    ends: dict[str, int]
    state_loss: Loss | None = None
    input_loss: Loss | None = None

    @property
    def used(self) -> bool:
        """Whether anything shows that a processor has been here."""
        lineages = (lineage for _, lineage in self.history.group_offsets.values())
        return bool(self.history.audit_end) or any(lineages) or PARTITION_KEY in self.state.data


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
        history = History(audit_end, await group_offsets(self._group, partition))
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

    async def last_audit_record(self, partition: int) -> bytes | None:
        place, offsets = await self._committed(topics.AUDIT, partition)
        back = 16  # markers and aborted records may lie after it
        while True:
            tail = offsets[-back:]
            found: list[KafkaRecord] = []
            async for records, _ in self._reader.read(place, tail):
                found = records or found
            if found or tail == offsets:
                return found[-1].value if found else None
            back *= 8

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
