"""Reading the audit topic: committed records only, and with no consumer group."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import OffsetOutOfRangeError

from supervisor_stream.kafka.connection import Connection
from supervisor_stream.protocol import headers, topics
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.tools.audit.log import Extent, Progress, Stored
from supervisor_stream.tools.audit.sieve import fit_sieve

PATIENCE_S = 30


@asynccontextmanager
async def consuming(connection: Connection, **options: Any) -> AsyncIterator[AIOKafkaConsumer]:
    # A fetch that waits at one partition's end delays the next request on its connection.
    consumer = connection.consumer(**{"auto_offset_reset": "none", "fetch_max_wait_ms": 5} | options)
    async with connection.explaining():
        try:
            await consumer.start()
            # Stopping a consumer whose tasks have not yet begun raises their cancellation.
            await asyncio.sleep(0)
            yield consumer
        except OffsetOutOfRangeError:
            raise SupervisorError("Records expired while they were being read.", fix="try again") from None
        finally:
            await consumer.stop()


async def audit_partitions(connection: Connection) -> list[TopicPartition]:
    count = await connection.partition_count([topics.AUDIT])
    return [TopicPartition(connection.names.topic(topics.AUDIT), number) for number in range(count)]


class Watchdog:
    """aiokafka retries a lost broker for ever, and in silence."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._position = -1
        self._since = time.monotonic()

    async def expect_more_than(self, position: int) -> None:
        if position != self._position:
            self._position, self._since = position, time.monotonic()
        elif time.monotonic() - self._since > PATIENCE_S:
            await self._connection.check()
            raise SupervisorError(
                f"Kafka has sent nothing for {PATIENCE_S} s, though there is more to read.",
                fix="run `supervisor-stream doctor`: a partition may have no leader",
            )


async def fetch(
    connection: Connection, consumer: AIOKafkaConsumer, partition: TopicPartition, offsets: range
) -> AsyncIterator[tuple[list[ConsumerRecord], int]]:
    """The committed records at `offsets`, a batch at a time, each with the position after it."""
    consumer.assign([partition])
    consumer.seek(partition, position := offsets.start)
    watchdog = Watchdog(connection)
    while position < offsets.stop:
        # The wait is short since a fetch of nothing but transaction markers does not end it.
        records = (await consumer.getmany(timeout_ms=10)).get(partition, [])
        position = await consumer.position(partition)
        await watchdog.expect_more_than(position)
        yield records if position <= offsets.stop else [r for r in records if r.offset < offsets.stop], position


class Topic:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._offsets: dict[TopicPartition, range] = {}
        self.name = f"the topic {connection.names.topic(topics.AUDIT)}"

    async def extent(self) -> Extent:
        if not self._offsets:
            partitions = await audit_partitions(self._connection)
            async with consuming(self._connection) as consumer:
                starts, ends = await consumer.beginning_offsets(partitions), await consumer.end_offsets(partitions)
            self._offsets = {partition: range(starts[partition], ends[partition]) for partition in partitions}
        expired = [partition.partition for partition, offsets in self._offsets.items() if offsets.start]
        return Extent(prefix=self._connection.prefix, partitions=len(self._offsets), expired=expired)

    async def read(
        self, partitions: Sequence[int] | None = None, *, containing: bytes = b"", progress: Progress | None = None
    ) -> AsyncGenerator[list[Stored], None]:
        await self.extent()
        wanted = {p: span for p, span in self._offsets.items() if span and (partitions is None or p[1] in partitions)}
        total, done, count = sum(map(len, wanted.values())), 0, 0
        async with consuming(self._connection) as consumer:
            if containing:
                fit_sieve(consumer, containing)
            for partition, offsets in wanted.items():
                async for records, position in fetch(self._connection, consumer, partition, offsets):
                    found = [_stored(r) for r in records if containing in (r.value or b"")]
                    if found:
                        yield found
                    count += len(found)
                    if progress:
                        progress((done + min(position, offsets.stop) - offsets.start) / total, count)
                done += len(offsets)


def _stored(record: ConsumerRecord) -> Stored:
    stored = Stored(record.partition, record.offset, record.value or b"")
    for name, value in record.headers:
        if name == headers.SIGNATURE:
            stored.signature = value
        elif name == headers.KEY:
            stored.generation = value
    return stored
