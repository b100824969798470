"""Every private or undocumented part of aiokafka 0.14 that we use, and what for.

Besides `links`, no other module reads an underscored attribute of aiokafka's or imports one of its inner modules.
`tests/kafka/test_hooks.py` holds us to that, and fails when an upgrade changes one of these parts.
"""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, OffsetAndMetadata, TopicPartition, errors
from aiokafka.client import AIOKafkaClient
from aiokafka.consumer import fetcher
from aiokafka.producer import sender
from aiokafka.protocol.admin import ApiVersionRequest, DescribeAclsRequest, DescribeGroupsRequest
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.group import HeartbeatRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.transaction import EndTxnRequest
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord
from aiokafka.record.default_records import _DefaultRecordBatchPy
from aiokafka.record.memory_records import MemoryRecords

from supervisor_stream.kafka.links import Client

# For asking one broker one question, with no client around it.
__all__ = ["ApiVersionRequest", "DescribeAclsRequest", "MetadataRequest"]

# Any client


def _client_of(owner: AIOKafkaConsumer | AIOKafkaProducer) -> AIOKafkaClient:
    return owner.client if isinstance(owner, AIOKafkaProducer) else owner._client


def harden(
    owner: AIOKafkaConsumer | AIOKafkaProducer,
    diagnose: Callable[[], Awaitable[None]],
    sasl_options: Callable[[], dict[str, Any]],
) -> None:
    """Use our links, each with the credentials of its time, and start with `diagnose`, which says why one fails."""
    # Consumers and producers build their own client and take no other, so it is changed in place.
    client = _client_of(owner)
    client.__class__ = Client
    client.diagnose, client.sasl_options = diagnose, sasl_options


async def track_topics(owner: AIOKafkaConsumer | AIOKafkaProducer, topics: Iterable[str]) -> None:
    """Keep the metadata of these topics fresh, and of no others."""
    await _client_of(owner).set_topics(list(topics))


async def stop(owner: AIOKafkaConsumer | AIOKafkaProducer, timeout_s: float) -> None:
    """aiokafka's `stop` waits for a dead broker, or trips over a cancelled fetch and leaves connections retrying."""
    task = asyncio.ensure_future(owner.stop())
    await asyncio.wait([task], timeout=timeout_s)
    if task.cancel() or task.cancelled() or task.exception():
        await asyncio.wait([task], timeout=1)
        await asyncio.gather(_client_of(owner).close(), return_exceptions=True)


def _has_no_credentials(record: logging.LogRecord) -> bool:
    return not any(type(argument).__name__.startswith("SaslAuthenticate") for argument in record.args or ())


# At DEBUG, aiokafka logs every request, and with PLAIN one of them is the password; with OAUTHBEARER, the token.
logging.getLogger("aiokafka.conn").addFilter(_has_no_credentials)


# Fetching


def leader_of(consumer: AIOKafkaConsumer, partition: TopicPartition) -> int | None:
    leader: int | None = consumer._client.cluster.leader_for_partition(partition)
    return leader


def fetch_state(consumer: AIOKafkaConsumer, partition: TopicPartition) -> Any:
    """An assigned partition's live `position` and `highwater`, which can be read without awaiting."""
    return consumer._subscription.subscription.assignment.state_value(partition)


def set_fetch_wait(consumer: AIOKafkaConsumer, wait_ms: int) -> None:
    consumer._fetcher._fetch_max_wait_ms = wait_ms


def check_still_fetching(consumer: AIOKafkaConsumer) -> None:
    """A consumer whose fetching task has died just returns nothing."""
    if (fetching := consumer._fetcher.error_future).done():
        raise RuntimeError("aiokafka has stopped fetching") from fetching.exception()


def filter_fetches(consumer: AIOKafkaConsumer, keep: Callable[[bytes, bool], bytes]) -> None:
    """`keep` is given each partition's fetched bytes before they are unpacked, and whether any records are aborted."""
    client = consumer._client
    send = client.send

    async def send_and_filter(node_id: int, request: Any, **options: Any) -> Any:
        response = await send(node_id, request, **options)
        if type(request) is FetchRequest:
            aborted_at = -3 if response.API_VERSION >= 11 else -2
            for _, answers in response.topics:
                answers[:] = [(*a[:-1], keep(a[-1] or b"", bool(a[aborted_at]))) for a in answers]
        return response

    client.send = send_and_filter


def _is_abort_marker(_: Any, batch: Any) -> bool:
    marker = next(batch, None)
    return marker is not None and bool(ControlRecord.parse(marker.key) == ABORT_MARKER)


# Compaction can leave a marker's batch with no record in it, and aiokafka raises on that at every fetch.
fetcher.PartitionRecords._contains_abort_marker = _is_abort_marker


# Header names that are not UTF-8. A broker accepts them, and aiokafka raises on one at every fetch, for good.

# A record batch starts with its offset (8 bytes) and the length of the rest (4).
_LENGTH = slice(8, 12)


class _Forgiving(bytearray):
    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return _Forgiving(found) if isinstance(index, slice) else found

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


class _ForgivingBatch(_DefaultRecordBatchPy):  # type: ignore[misc]
    def _maybe_uncompress(self) -> None:
        super()._maybe_uncompress()
        if not isinstance(self.__dict__["_buffer"], _Forgiving):
            self._buffer = _Forgiving(self.__dict__["_buffer"])


class _KeptRecords:
    """aiokafka's quick reader of one partition's share of a fetch, keeping the bytes for a second reading."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        quick = MemoryRecords(data)
        self.has_next, self.next_batch, self.size_in_bytes = quick.has_next, quick.next_batch, quick.size_in_bytes


class _Reread:
    def __init__(self, data: bytes) -> None:
        self._rest = memoryview(data)

    def _next_size(self) -> int:
        return _LENGTH.stop + int.from_bytes(self._rest[_LENGTH])

    def has_next(self) -> bool:
        return self._next_size() <= len(self._rest)

    def next_batch(self) -> _ForgivingBatch:
        size = self._next_size()
        batch, self._rest = self._rest[:size], self._rest[size:]
        return _ForgivingBatch(bytes(batch))


class _LightRecord(msgspec.Struct, gc=False):
    """What we use of a `ConsumerRecord`, which takes several times as long to make."""

    topic: str
    partition: int
    offset: int
    timestamp: int
    timestamp_type: int
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes]]


class _PartitionRecords(fetcher.PartitionRecords):  # type: ignore[misc]
    def _consumer_record(self, partition: TopicPartition, r: Any) -> Any:
        if self._key_deserializer or self._value_deserializer:
            return super()._consumer_record(partition, r)
        return _LightRecord(
            partition.topic, partition.partition, r.offset, r.timestamp, r.timestamp_type, r.key, r.value, r.headers
        )

    def _unpack_records(self) -> Iterator[Any]:
        aborted = list(self._aborted_transactions)  # type: ignore[has-type]
        try:
            yield from super()._unpack_records()
        except UnicodeDecodeError:
            resume_at = self.next_fetch_offset
            self._records = _Reread(self._records.data)  # type: ignore[has-type]
            self._aborted_transactions = aborted
            self._aborted_producers.clear()
            yield from (record for record in super()._unpack_records() if record.offset >= resume_at)


def forgive_header_names() -> None:
    """For every consumer in this process. What is not UTF-8 in a name reads as U+FFFD, and records are lighter."""
    fetcher.MemoryRecords, fetcher.PartitionRecords = _KeptRecords, _PartitionRecords


# Groups


def knows_coordinator(consumer: AIOKafkaConsumer) -> bool:
    return consumer._coordinator.coordinator_id is not None


async def find_coordinator(consumer: AIOKafkaConsumer) -> None:
    await consumer._coordinator.ensure_coordinator_known()


def forget_coordinator(consumer: AIOKafkaConsumer) -> None:
    consumer._coordinator.coordinator_dead()


def membership(consumer: AIOKafkaConsumer) -> tuple[int, str]:
    """The group's generation and our member id."""
    return consumer._coordinator.generation, consumer._coordinator.member_id


def can_rejoin(consumer: AIOKafkaConsumer) -> bool:
    return not consumer._coordinator._coordination_task.done()


def rejoin(consumer: AIOKafkaConsumer) -> None:
    consumer._coordinator.request_rejoin()


async def heartbeat(consumer: AIOKafkaConsumer) -> int:
    """Send one now, and return the answer's error code."""
    group = consumer._coordinator
    return int((await group._send_req(HeartbeatRequest(group.group_id, *membership(consumer)))).error_code)


async def count_members(consumer: AIOKafkaConsumer) -> int:
    group = consumer._coordinator
    code, _, _, _, _, members, *_ = (await group._send_req(DescribeGroupsRequest([group.group_id]))).groups[0]
    if code:
        raise errors.for_code(code)(group.group_id)
    return len(members)


async def committed(consumer: AIOKafkaConsumer, partitions: list[TopicPartition]) -> dict[TopicPartition, Any]:
    """With their metadata, which the public `committed` leaves out."""
    return dict(await consumer._coordinator.fetch_committed_offsets(partitions))


async def commit_once(consumer: AIOKafkaConsumer, offsets: Mapping[TopicPartition, OffsetAndMetadata]) -> None:
    """The public `commit` tries again, by which time the partitions may be another member's."""
    await consumer._coordinator._do_commit_offsets(None, offsets)


def _is_news(record: logging.LogRecord) -> bool:
    return not any(isinstance(argument, errors.GroupCoordinatorNotAvailableError) for argument in record.args or ())


def hide_missing_coordinator() -> None:
    """A new cluster has no coordinator until someone asks for one, and aiokafka logs that as an error."""
    logging.getLogger("aiokafka.consumer.group_coordinator").addFilter(_is_news)


# Transactions

# A marker is written just after the commit has been answered.
_MARKER_WAIT_MS = 500
_MARKER_FETCH_BYTES = 4_096
_READ_UNCOMMITTED = 0


def shorten_transaction_backoff() -> None:
    """The broker asks a transaction to wait while it finishes the one before. aiokafka's 20 ms would show in p99."""
    sender.BACKOFF_OVERRIDE = 0.001


def fill(builder: Any, records: Sequence[Any], start: int, at_ms: int) -> int:
    """Put records into a new batch while they fit, past two layers of Python. Returns the first that is left."""
    append = builder._builder.append
    for index in range(start, len(records)):
        record = records[index]
        if append(index - start, at_ms, record.key, record.value, list(record.headers)) is None:
            break
    else:
        index = len(records)
    builder._relative_offset = index - start
    return index


def watch_commits(producer: AIOKafkaProducer, on_unanswered: Callable[[], None]) -> None:
    """Tell of a request to end a transaction that left and got no answer. aiokafka sends it again in silence."""
    send = producer.client.send

    async def send_and_watch(node_id: int, request: Any, **options: Any) -> Any:
        try:
            return await send(node_id, request, **options)
        except errors.NodeNotReadyError:
            raise  # it never left
        except BaseException:
            if isinstance(request, EndTxnRequest):
                on_unanswered()
            raise

    producer.client.send = send_and_watch


async def marker_time_ms(producer: AIOKafkaProducer, partition: TopicPartition, offset: int) -> int | None:
    """Of the first transaction marker from `offset` on, or None if there is none yet. A consumer would not show it."""
    for batch in await _batches_from(producer, partition, offset):
        if batch.is_control_batch and (marker := next(iter(batch), None)):
            return int(marker.timestamp)
    return None


async def holds_only_markers(producer: AIOKafkaProducer, partition: TopicPartition, offsets: range) -> bool:
    """Whether nobody wrote a record at `offsets`. The record after them must be in the log."""
    offset = offsets.start
    while offset < offsets.stop:
        for batch in await _batches_from(producer, partition, offset):
            if batch.base_offset < offsets.stop and not batch.is_control_batch:
                return False
            offset = batch.next_offset
    return True


async def _batches_from(producer: AIOKafkaProducer, partition: TopicPartition, offset: int) -> list[Any]:
    leader = producer.client.cluster.leader_for_partition(partition)
    if leader in (None, -1):
        raise errors.LeaderNotAvailableError
    wanted = [(partition.topic, [(partition.partition, offset, _MARKER_FETCH_BYTES)])]
    request = FetchRequest(_MARKER_WAIT_MS, 1, _MARKER_FETCH_BYTES, _READ_UNCOMMITTED, wanted)
    _, code, *_, data = (await producer.client.send(leader, request)).topics[0][1][0]
    if code == errors.TopicAuthorizationFailedError.errno:
        raise errors.TopicAuthorizationFailedError(partition.topic)
    if code:
        raise errors.for_code(code)
    return list(iter(MemoryRecords(data).next_batch, None))


def _is_no_lapse(record: logging.LogRecord) -> bool:
    return not (record.exc_info and isinstance(record.exc_info[1], errors.InvalidProducerIdMapping))


# A broker drops a transactional id that has been idle for long. aiokafka logs that as a bug, with its stack.
logging.getLogger(sender.__name__).addFilter(_is_no_lapse)


async def abandon(producer: AIOKafkaProducer) -> None:
    """Let go at once. `producer.stop()` would first retry every unsent record, for ever if the broker is gone."""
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


async def _no_connection(*_: Any, **__: Any) -> None:
    """Ends whichever of a closed producer's tasks tries to reconnect."""
    raise asyncio.CancelledError
