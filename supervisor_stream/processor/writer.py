"""One partition's transactional producer. It needs no Faust, so offline commands write through it too.

`fence`, then `barrier`, then `write` any number of times, then `close`. After any exception the outcome is
unknown: close the writer, and trust nothing but the changelog.

Records carry the broker's time, which `clock` learns from the markers of our own commits, the barrier's first.
"""

import asyncio
import contextlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.errors import KafkaError, NodeNotReadyError
from aiokafka.producer import sender
from aiokafka.protocol.transaction import EndTxnRequest

from supervisor_stream.core.context import Batch, Output
from supervisor_stream.kafka.clock import BrokerClock, steady_ms
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.kafka.markers import marker_time_ms
from supervisor_stream.processor.checkpoint import BARRIER_KEY, BARRIER_VALUE, CHECKPOINT_KEY, Checkpoint
from supervisor_stream.protocol import topics
from supervisor_stream.service.background import without_stray_cancellation

DEADLINE_S = 10.0
"""For a fence or a transaction. Left alone, a producer retries for ever."""
# How long a dead owner's open transaction holds up readers, if nobody takes its partition.
_TRANSACTION_TIMEOUT_MS = 15_000
# Well under a broker's default limit of 1 MiB. A larger record travels alone.
_RECORD_BATCH_BYTES = 512 * 1024
# Sequence numbers overflow at 2^31, and aiokafka does not wrap them.
RENEW_AFTER_RECORDS = 2**30
SET_CLOCK_EVERY_MS = 5_000
# Kafka's own value for a record with no time. A broker accepts it whatever its limits on timestamps.
_NO_TIMESTAMP = -1

# The broker asks a transaction to wait while it finishes the one before. aiokafka's 20 ms would show in p99.
sender.BACKOFF_OVERRIDE = 0.001


class ChangelogMoved(Exception):
    """Our records did not land right after our last ones, so the changelog is not what we take it for."""


class CommitUnanswered(KafkaError):  # type: ignore[misc]
    """A request to commit may still be on its way, and would end whichever transaction is open when it arrives."""


class RecordBatch(NamedTuple):
    topic: str
    partition: int
    builder: Any


class Writer:
    def __init__(self, connection: Connection, partition: int, clock: BrokerClock | None = None) -> None:
        self.partition = partition
        self.clock = clock or BrokerClock()
        """Known once there has been a barrier."""
        self.last_offset = -1
        """Of the last changelog record that this writer committed."""
        self._connection = connection
        self._changelog = TopicPartition(connection.names.topic(topics.CHANGELOG), partition)
        self._records_sent = 0
        self._producer: AIOKafkaProducer = connection.producer(
            transactional_id=connection.names.transactional_id(partition),
            transaction_timeout_ms=_TRANSACTION_TIMEOUT_MS,
            max_batch_size=_RECORD_BATCH_BYTES,
            retry_backoff_ms=10,
        )
        self._commit_unanswered = False
        self._send_request = self._producer.client.send
        self._producer.client.send = self._send_watching_commits

    @property
    def worn_out(self) -> bool:
        return self._records_sent >= RENEW_AFTER_RECORDS

    async def fence(self) -> None:
        """Take the partition's transactional id. Its last holder can commit no more; what it left open is aborted."""
        async with asyncio.timeout(DEADLINE_S):
            await self._producer.start()
            await self._producer.client.set_topics([self._connection.names.topic(name) for name in topics.ALL])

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
            receipts = await self.await_sends(sends)
            last_offset = self.check_offsets(batches, receipts)
            await self.commit()
        self.last_offset = last_offset
        if not self.clock.heard_within(SET_CLOCK_EVERY_MS):
            await self._set_clock(began_ms)

    def check_commits_answered(self) -> None:
        # A commit names the producer's epoch but no transaction (KIP-890), and aiokafka resends one in silence.
        # The first copy could then publish half of a later transaction. Only a new fence makes it harmless.
        if self._commit_unanswered:
            raise CommitUnanswered("a commit had to be sent again, so this producer is replaced")

    def pack(self, outputs: Iterable[Output]) -> list[RecordBatch]:
        """Each partition's first batch comes first, so that the broker hears of all the partitions in one request."""
        filling: dict[tuple[str, int], Any] = {}
        first: list[RecordBatch] = []
        further: list[RecordBatch] = []
        at_ms = self.clock.now_ms() if self.clock.known else _NO_TIMESTAMP
        for output in outputs:
            place = (output.topic, output.partition)
            key, value, headers = output.key, output.value, list(output.headers)
            builder = filling.get(place)
            if builder is None or builder.append(timestamp=at_ms, key=key, value=value, headers=headers) is None:
                batches = first if builder is None else further
                builder = filling[place] = self._producer.create_batch()
                if builder.append(timestamp=at_ms, key=key, value=value, headers=headers) is None:
                    raise RuntimeError("an empty batch refused a record")
                batches.append(RecordBatch(self._connection.names.topic(output.topic), output.partition, builder))
        return first + further

    async def begin(self) -> None:
        await self._producer.begin_transaction()

    async def send(self, batches: list[RecordBatch]) -> list[asyncio.Future[Any]]:
        self._records_sent += sum(batch.builder.record_count() for batch in batches)
        return [
            await self._producer.send_batch(batch.builder, batch.topic, partition=batch.partition) for batch in batches
        ]

    async def await_sends(self, sends: list[asyncio.Future[Any]]) -> list[Any]:
        # aiokafka commits even when a send was rejected, which could publish a grant without its charge.
        return await asyncio.gather(*sends)

    def check_offsets(self, batches: list[RecordBatch], receipts: list[Any]) -> int:
        """Returns the offset of the last changelog record."""
        spans = [
            (receipt.offset, receipt.offset + batch.builder.record_count() - 1)
            for batch, receipt in zip(batches, receipts, strict=True)
            if receipt.topic_partition == self._changelog
        ]
        if self.last_offset >= 0 and not follows(spans[0][0], self.last_offset):
            raise ChangelogMoved(f"offset {spans[0][0]} came after {self.last_offset}")
        return int(spans[-1][1])

    async def commit(self) -> None:
        await self._producer.commit_transaction()

    async def close(self) -> None:
        """Let go at once. `producer.stop()` would first retry every unsent record, for ever if the broker is gone."""
        producer = self._producer
        task = producer._sender.sender_task
        if task is not None and not task.done() and producer._txn_manager.is_in_transaction():
            # Readers wait behind an open transaction, so end it if that is quick.
            with contextlib.suppress(Exception):
                await asyncio.wait_for(producer.abort_transaction(), 0.5)
        producer._closed = True
        producer.client._get_conn = _no_connection
        await producer.client.close()
        while task is not None and not task.done():
            task.cancel()
            await asyncio.wait([task], timeout=0.05)

    async def _set_clock(self, began_ms: int) -> None:
        """The commit has succeeded, so this fails only if there is no time at all to go by."""
        try:
            async with asyncio.timeout(DEADLINE_S):
                while True:
                    reading = marker_time_ms(self._producer.client, self._changelog, self.last_offset + 1)
                    if (stamped_ms := await without_stray_cancellation(reading)) is not None:
                        self.clock.observe(stamped_ms, began_ms)
                    if self.clock.known:
                        return
        except (KafkaError, OSError):
            if not self.clock.known:
                raise

    async def _send_watching_commits(self, node_id: int, request: Any, **options: Any) -> Any:
        try:
            return await self._send_request(node_id, request, **options)
        except NodeNotReadyError:
            raise  # it never left
        except BaseException:
            self._commit_unanswered |= isinstance(request, EndTxnRequest)
            raise

    def _changelog_records(self, changes: Mapping[bytes, Any]) -> list[Output]:
        return [Output(topics.CHANGELOG, self.partition, key, value, ()) for key, value in changes.items()]


def follows(offset: int, last_offset: int) -> bool:
    """Whether nothing but a commit marker lies between two changelog records."""
    return offset == last_offset + 2


async def _no_connection(*_: Any, **__: Any) -> None:
    """Ends whichever of a closed producer's tasks tries to reconnect."""
    raise asyncio.CancelledError
