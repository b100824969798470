"""A deployment with ways to write and read that are quick enough to be timed."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from benchmarks.bench import Bench
from benchmarks.workload import Sent
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.protocol import topics
from tests.support.deployment import Deployment

Offsets = dict[TopicPartition, int]
TopicSettings = Mapping[str, Mapping[str, str]]
# Small, since a fetch returns whole record batches, and workers do not send large ones.
_RECORD_BATCH_BYTES = 64 * 1024
_LOADING_TIMEOUT_MS = 600_000


class BenchDeployment(Deployment):
    def __init__(self, bench: Bench, partitions: int) -> None:
        self.bench, self.directory = bench, bench.new_directory()
        super().__init__(Connection(bench.kafka.start().broker, f"{self.directory.name}."), partitions, bench.keyring)
        self._watcher = self.connection.consumer()
        self._sender = self.connection.producer()

    @asynccontextmanager
    async def created(self, settings: TopicSettings | None = None) -> AsyncIterator[None]:
        self.create_topics(settings)
        try:
            async with self._watcher, self._sender:
                yield
        finally:
            self.delete_topics()

    async def ends(self, names: Iterable[str], partitions: Iterable[int] | None = None) -> Offsets:
        """How far these topics are committed. Offsets count commit markers too."""
        numbers = sorted(range(self.partitions) if partitions is None else partitions)
        places = [TopicPartition(self.topic(name), number) for name in names for number in numbers]
        return dict(await self._watcher.end_offsets(places))

    @asynccontextmanager
    async def reader(self, starts: Offsets) -> AsyncIterator[AIOKafkaConsumer]:
        async with self.connection.consumer(fetch_max_wait_ms=100) as consumer:
            consumer.assign(list(starts))
            for place, offset in starts.items():
                consumer.seek(place, offset)
            yield consumer

    async def read(self, starts: Offsets, at_least: int, patience_s: float = 5) -> list[Any]:
        """The committed records from `starts` to the end, which `starts` is moved to. Waits a while for too few."""
        records: list[Any] = []
        async with self.reader(starts) as consumer:
            deadline = time.monotonic() + patience_s
            while True:
                ends = await self._watcher.end_offsets(list(starts))
                while any([await consumer.position(place) < end for place, end in ends.items()]):
                    for batch in (await consumer.getmany(timeout_ms=20)).values():
                        records += batch
                        deadline = time.monotonic() + patience_s
                if len(records) >= at_least or time.monotonic() > deadline:
                    starts.update({place: await consumer.position(place) for place in starts})
                    return records
                await asyncio.sleep(0.05)

    async def send(self, sent: Sent, topic: str = topics.PROPOSALS) -> asyncio.Future[Any]:
        """As a worker or an executor would. The future is the broker's receipt."""
        receipt: asyncio.Future[Any] = await self._sender.send(
            self.topic(topic),
            sent.value,
            sent.tenant.encode(),
            self.home(sent.tenant),
            headers=self.sign(topic, sent.value),
        )
        return receipt

    @asynccontextmanager
    async def backlog(self, proposals: Sequence[Sent]) -> AsyncIterator[AIOKafkaProducer]:
        """Write proposals in a transaction, and leave it open: committing it shows them all at once."""
        async with self.connection.producer(
            transactional_id=self.topic("backlog"),
            transaction_timeout_ms=_LOADING_TIMEOUT_MS,
            max_batch_size=_RECORD_BATCH_BYTES,
            linger_ms=20,
        ) as producer:
            await producer.begin_transaction()
            name = self.topic(topics.PROPOSALS)
            receipts = [
                await producer.send(
                    name, p.value, p.tenant.encode(), self.home(p.tenant), headers=self.sign(topics.PROPOSALS, p.value)
                )
                for p in proposals
            ]
            for receipt in receipts:
                await receipt
            yield producer
