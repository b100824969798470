"""What commits one partition's outputs and state together. It needs no Faust, so offline commands use it too.

`fence`, then `barrier`, then `write` any number of times, then `close`. After any exception the outcome is
unknown: close the writer, and trust nothing but the changelog.

Records carry the broker's time, which `clock` learns from the markers of our own commits, the barrier's first.
"""

import asyncio
from collections.abc import Iterable, Mapping
from typing import Any

from supervisor_stream.core import Batch, Output
from supervisor_stream.kafka.clock import BrokerClock, steady_ms
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.kafka.errors import KafkaFailure
from supervisor_stream.kafka.producers import RecordBatch, TransactionalProducer
from supervisor_stream.kafka.reader import Place
from supervisor_stream.processor.checkpoint import BARRIER_KEY, BARRIER_VALUE, CHECKPOINT_KEY, Checkpoint
from supervisor_stream.protocol import topics

DEADLINE_S = 10.0
"""For a fence or a transaction. Left alone, a producer retries for ever."""
# Sequence numbers overflow at 2^31, and aiokafka does not wrap them.
RENEW_AFTER_RECORDS = 2**30
SET_CLOCK_EVERY_MS = 5_000


class ChangelogMoved(Exception):
    """Our records did not land right after our last ones, so the changelog is not what we take it for."""


class Writer(TransactionalProducer):
    def __init__(self, connection: Connection, partition: int, clock: BrokerClock | None = None) -> None:
        super().__init__(connection, connection.names.transactional_id(partition), clock or BrokerClock())
        self.partition = partition
        self.last_offset = -1
        """Of the last changelog record that this writer committed."""
        self._changelog = Place(topics.CHANGELOG, partition)

    @property
    def worn_out(self) -> bool:
        return self.records_sent >= RENEW_AFTER_RECORDS

    async def fence(self) -> None:
        async with asyncio.timeout(DEADLINE_S):
            await super().fence()

    async def barrier(self) -> int:
        """Commit a record that changes nothing, and return its offset: all committed state lies before it."""
        await self.transact(self._changelog_records({BARRIER_KEY: BARRIER_VALUE}))
        return self.last_offset

    async def write(self, batch: Batch, checkpoint: Checkpoint) -> None:
        """Commit the outputs, the changes and the checkpoint, all or nothing."""
        if not self.clock.known:
            await self.barrier()
        changes = self._changelog_records(batch.changes | {CHECKPOINT_KEY: checkpoint.encode()})
        await self.transact(batch.outputs + changes)

    async def transact(self, outputs: Iterable[Output]) -> None:
        self.check_commits_answered()
        began_ms = steady_ms()
        async with asyncio.timeout(DEADLINE_S):
            batches = self.pack(outputs)
            await self.begin()
            sends = await self.send(batches)
            answers = await self.await_sends(sends)
            last_offset = await self.check_offsets(batches, answers)
            await self.commit()
        self.last_offset = last_offset
        if not self.clock.heard_within(SET_CLOCK_EVERY_MS):
            await self._set_clock(began_ms)

    async def check_offsets(self, batches: list[RecordBatch], answers: list[Any]) -> int:
        """Returns the offset of the last changelog record."""
        spans = self.offsets_in(self._changelog, batches, answers)
        if self.last_offset >= 0 and not follows(spans[0].start, self.last_offset):
            # Redpanda also marks a transaction's start, and Kafka may write one marker twice.
            gap = range(self.last_offset + 1, spans[0].start)
            if not (gap and await self.holds_only_markers(self._changelog, gap)):
                raise ChangelogMoved(f"offset {spans[0].start} came after {self.last_offset}")
        return spans[-1][-1]

    async def _set_clock(self, began_ms: int) -> None:
        """The commit has succeeded, so this fails only if there is no time at all to go by."""
        try:
            async with asyncio.timeout(DEADLINE_S):
                while True:
                    if (stamped_ms := await self.marker_time_ms(self._changelog, self.last_offset + 1)) is not None:
                        self.clock.observe(stamped_ms, began_ms)
                    if self.clock.known:
                        return
        except (KafkaFailure, OSError):
            if not self.clock.known:
                raise

    def _changelog_records(self, changes: Mapping[bytes, Any]) -> list[Output]:
        return [Output(topics.CHANGELOG, self.partition, key, value, ()) for key, value in changes.items()]


def follows(offset: int, last_offset: int) -> bool:
    """Whether nothing but a commit marker lies between two changelog records."""
    return offset == last_offset + 2
