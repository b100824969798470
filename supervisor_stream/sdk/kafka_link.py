"""One producer and one consumer, opened, read and closed within bounds even when the broker is gone."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import ConsumerRecord, TopicPartition
from aiokafka.errors import KafkaError
from aiokafka.structs import RecordMetadata

from supervisor_stream.kafka.clock import BrokerClock, steady_ms
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.kafka.errors import BrokerUnreachable
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.headers import Headers
from supervisor_stream.protocol.topics import home_partition
from supervisor_stream.sdk.transport import OnFailure

Fetched = dict[TopicPartition, list[ConsumerRecord]]

RETRY_S = 0.25
_OPEN_TIMEOUT_S = 30
_SEND_TIMEOUT_MS = 10_000
_CLOSE_TIMEOUT_S = 3
# aiokafka wakes every waiting sender for each batch that leaves, so small batches make a burst quadratic.
_BATCH_BYTES = 512 * 1024
_LOG_APPEND_TIME = 1

log = logging.getLogger(__name__)


class LinkClock:
    """The broker's time, as its answers to our sends give it. Until one does, the machine's own."""

    def __init__(self) -> None:
        self.settled = False
        """A send was answered, so another would teach nothing more."""
        self._broker = BrokerClock()

    def hear(self, answer: RecordMetadata, sent_ms: int) -> None:
        if answer.timestamp_type == _LOG_APPEND_TIME:
            self._broker.observe(answer.timestamp, sent_ms)
        elif not self.settled:
            log.warning(
                "The broker does not stamp the records of `%s`, so this machine's clock is used. "
                "`supervisor-stream doctor` gives the setting.",
                answer.topic,
            )
        self.settled = True

    def now_ms(self) -> int:
        return self._broker.now_ms() if self._broker.known else time.time_ns() // 1_000_000


class KafkaLink:
    def __init__(
        self, connection: Connection, partitions: int, clock: LinkClock, on_failure: OnFailure, **reading: Any
    ) -> None:
        self.connection, self.partitions, self._clock, self._on_failure = connection, partitions, clock, on_failure
        self.consumer = connection.consumer(**reading)
        # The processor ignores copies of anything sent here, and an idempotent producer would retry forever.
        self._producer = connection.producer(
            acks="all", enable_idempotence=False, request_timeout_ms=_SEND_TIMEOUT_MS, max_batch_size=_BATCH_BYTES
        )
        self._reader: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def opening(self) -> AsyncIterator[None]:
        """Start both clients, and close them again unless the block succeeds."""
        try:
            try:
                async with self.connection.explaining(), asyncio.timeout(_OPEN_TIMEOUT_S):
                    await self._producer.start()
                    await self.consumer.start()
                    yield
            except OSError as error:
                raise self.connection.explain(error) from error
        except BaseException:
            await self.close()
            raise

    def start_reading(self, deliver: Callable[[Fetched], Awaitable[None]]) -> None:
        async def read() -> None:
            await deliver(await self.consumer.getmany(timeout_ms=1_000))
            await asyncio.sleep(0)  # a backlog must not starve the other tasks

        async def keep_reading() -> None:
            while await self.persist(read):
                pass

        self._reader = asyncio.create_task(keep_reading())

    async def persist(self, attempt: Callable[[], Awaitable[None]]) -> bool:
        """Try until the broker is back. Any other failure is reported, and gives False."""
        while True:
            try:
                await attempt()
            except Exception as error:
                if not isinstance(cause := self.connection.explain(error), BrokerUnreachable):
                    self._on_failure(cause)
                    return False
                log.warning("%s Trying again.", cause.message)
                await asyncio.sleep(RETRY_S)
            else:
                return True

    async def send(self, topic: str, tenant: str, value: bytes, headers: Headers) -> None:
        name, partition = self.connection.names.topic(topic), home_partition(tenant, self.partitions)
        try:
            sent_ms = steady_ms()
            sent = await self._producer.send(name, value, tenant.encode(), partition, headers=list(headers))
            self._clock.hear(await sent, sent_ms)
        except (KafkaError, OSError) as error:
            raise self._explain_send(error, name) from error

    async def leave(self) -> None:
        if self._reader is not None:
            self._reader.cancel()
        await stop_client(self.consumer.stop(), self.consumer._client)

    async def close(self) -> None:
        await asyncio.gather(self.leave(), stop_client(self._producer.stop(), self._producer.client))

    def _explain_send(self, error: Exception, topic: str) -> SupervisorError:
        # aiokafka does not say which topic refused a write.
        error.args = error.args or (topic,)
        return self.connection.explain(error)


async def stop_client(stopping: Awaitable[None], client: Any) -> None:
    """aiokafka's `stop` waits for a dead broker, and can leak the cancellation of one of its own tasks."""
    task = asyncio.ensure_future(stopping)
    await asyncio.wait([task], timeout=_CLOSE_TIMEOUT_S)
    if task.cancel() or task.cancelled() or task.exception():
        await asyncio.wait([task], timeout=1)
        await asyncio.gather(client.close(), return_exceptions=True)
