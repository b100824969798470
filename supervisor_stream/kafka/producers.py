"""Writing records: one at a time with `Sender`, or all or nothing with `TransactionalProducer`."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from supervisor_stream.kafka import hooks
from supervisor_stream.kafka.clock import BrokerClock
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.kafka.errors import without_stray_cancellation
from supervisor_stream.kafka.reader import CLOSE_TIMEOUT_S, LOG_APPEND_TIME, Place
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.headers import Headers

# Well under a broker's default limit of 1 MiB. A larger record travels alone.
# aiokafka wakes every waiting sender for each batch that leaves, so small batches would make a burst quadratic.
_RECORD_BATCH_BYTES = 512 * 1024
# How long a dead producer's open transaction holds up readers, if nobody takes its transactional id.
TRANSACTION_TIMEOUT_MS = 15_000
# Kafka's own value for a record with no time. A broker accepts it whatever its limits on timestamps.
_NO_TIMESTAMP = -1


class Receipt(NamedTuple):
    partition: int
    offset: int
    stamped_ms: int | None
    """The broker's time, if the topic is set to stamp its records."""


class Sender:
    """For records whose copies do no harm. It gives up in time, where an idempotent producer would retry for ever."""

    def __init__(self, connection: Connection, *, timeout_ms: int = 40_000) -> None:
        self._connection = connection
        self._producer = connection.producer(
            acks="all", enable_idempotence=False, request_timeout_ms=timeout_ms, max_batch_size=_RECORD_BATCH_BYTES
        )

    async def start(self) -> None:
        with self._connection.translating():
            await self._producer.start()

    async def close(self) -> None:
        """Ends within seconds, even if the start failed or the broker is gone."""
        await asyncio.shield(hooks.stop(self._producer, CLOSE_TIMEOUT_S))

    async def send(self, place: Place, key: bytes, value: bytes, headers: Headers) -> Receipt:
        """Returns once all in-sync replicas have the record."""
        topic = self._connection.prefix + place.topic
        try:
            answer = await self._producer.send_and_wait(topic, value, key, place.partition, headers=list(headers))
        except (KafkaError, OSError) as error:
            # aiokafka does not say which topic refused a write.
            error.args = error.args or (topic,)
            raise self._connection.explain(error) from error
        stamped_ms = answer.timestamp if answer.timestamp_type == LOG_APPEND_TIME else None
        return Receipt(place.partition, answer.offset, stamped_ms)


class Outgoing(Protocol):
    @property
    def topic(self) -> str: ...
    @property
    def partition(self) -> int: ...
    @property
    def key(self) -> bytes | None: ...
    @property
    def value(self) -> bytes | None: ...
    @property
    def headers(self) -> Headers: ...


class RecordBatch(NamedTuple):
    topic: str
    partition: int
    builder: Any


class CommitUnanswered(KafkaError):  # type: ignore[misc]
    """A request to commit may still be on its way, and would end whichever transaction is open when it arrives."""


class TransactionalProducer:
    """The steps of a transaction, in the order in which they are taken. After any exception, close it."""

    def __init__(self, connection: Connection, transactional_id: str, clock: BrokerClock) -> None:
        self.clock = clock
        """Records carry its time, once that is known."""
        self.records_sent = 0
        self._connection, self._translating = connection, connection.translating
        self._producer = connection.producer(
            transactional_id=transactional_id,
            transaction_timeout_ms=TRANSACTION_TIMEOUT_MS,
            max_batch_size=_RECORD_BATCH_BYTES,
            retry_backoff_ms=10,
        )
        self._commit_unanswered = False
        hooks.watch_commits(self._producer, self._note_unanswered_commit)
        hooks.shorten_transaction_backoff()

    async def fence(self) -> None:
        """Take the transactional id. Its last holder can commit no more; what it left open is aborted."""
        with self._translating():
            await self._producer.start()
            await hooks.track_topics(self._producer, map(self._connection.names.topic, topics.ALL))

    def check_commits_answered(self) -> None:
        # A commit names the producer's epoch but no transaction (KIP-890), and aiokafka resends one in silence.
        # The first copy could then publish half of a later transaction. Only a new fence makes it harmless.
        if self._commit_unanswered:
            raise self._connection.explain(
                CommitUnanswered("a commit had to be sent again, so this producer is replaced")
            )

    def pack(self, outputs: Iterable[Outgoing]) -> list[RecordBatch]:
        """Each partition's first batch comes first, so that the broker hears of all the partitions in one request."""
        by_place: defaultdict[tuple[str, int], list[Outgoing]] = defaultdict(list)
        for output in outputs:
            by_place[output.topic, output.partition].append(output)
        first: list[RecordBatch] = []
        further: list[RecordBatch] = []
        at_ms = self.clock.now_ms() if self.clock.known else _NO_TIMESTAMP
        for (topic, partition), records in by_place.items():
            start = 0
            while start < len(records):
                builder = self._producer.create_batch()
                (further if start else first).append(RecordBatch(self._connection.prefix + topic, partition, builder))
                start = hooks.fill(builder, records, start, at_ms)
                if not builder.record_count():
                    raise RuntimeError("an empty batch refused a record")
        return first + further

    async def begin(self) -> None:
        with self._translating():
            await self._producer.begin_transaction()

    async def send(self, batches: list[RecordBatch]) -> list[asyncio.Future[Any]]:
        self.records_sent += sum(batch.builder.record_count() for batch in batches)
        with self._translating():
            return [await self._producer.send_batch(b.builder, b.topic, partition=b.partition) for b in batches]

    async def await_sends(self, sends: list[asyncio.Future[Any]]) -> list[Any]:
        # aiokafka commits even when a send was rejected, which could publish a grant without its charge.
        with self._translating():
            return await asyncio.gather(*sends)

    def offsets_in(self, place: Place, batches: Sequence[RecordBatch], answers: Sequence[Any]) -> list[range]:
        """Where each of one partition's batches landed, given what `await_sends` returned."""
        partition = self._partition(place)
        return [
            range(answer.offset, answer.offset + batch.builder.record_count())
            for batch, answer in zip(batches, answers, strict=True)
            if answer.topic_partition == partition
        ]

    async def commit(self) -> None:
        with self._translating():
            await self._producer.commit_transaction()

    async def marker_time_ms(self, place: Place, offset: int) -> int | None:
        """Of the first marker from `offset` on, if there is one yet. The broker stamps it whatever the topic says."""
        with self._translating():
            return await without_stray_cancellation(
                hooks.marker_time_ms(self._producer, self._partition(place), offset)
            )

    async def holds_only_markers(self, place: Place, offsets: range) -> bool:
        """Whether nobody wrote a record at `offsets`. The record after them must be in the log."""
        with self._translating():
            return await without_stray_cancellation(
                hooks.holds_only_markers(self._producer, self._partition(place), offsets)
            )

    async def close(self) -> None:
        """At once: nothing unsent is retried, and an open transaction is aborted if that is quick."""
        await hooks.abandon(self._producer)

    def _note_unanswered_commit(self) -> None:
        self._commit_unanswered = True

    def _partition(self, place: Place) -> TopicPartition:
        return TopicPartition(self._connection.names.topic(place.topic), place.partition)
