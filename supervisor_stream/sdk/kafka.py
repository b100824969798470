"""The transport over Kafka."""

from collections.abc import Callable

from aiokafka import TopicPartition

from supervisor_stream.kafka.connection import Connection
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.sdk.kafka_group import GroupLink
from supervisor_stream.sdk.kafka_link import Fetched, KafkaLink, LinkClock
from supervisor_stream.sdk.transport import ExecutorLink, Link, OnFailure


class KafkaTransport:
    def __init__(self, connection: Connection | None, broker: str | None, prefix: str | None) -> None:
        if connection is not None and (broker is not None or prefix is not None):
            raise SupervisorError("`connection` already names a broker and a prefix.", fix="pass it, or those")
        self._connection = connection or Connection.from_env(broker, prefix)
        self._clock = LinkClock()

    @property
    def prefix(self) -> str:
        return self._connection.prefix

    @property
    def knows_time(self) -> bool:
        return self._clock.settled

    def now_ms(self) -> int:
        return self._clock.now_ms()

    async def open_worker(self, tenant: str, on_reply: Callable[[bytes], None], on_failure: OnFailure) -> Link:
        async def deliver(fetched: Fetched) -> None:
            for records in fetched.values():
                for record in records:
                    on_reply(record.value or b"")

        connection = self._connection
        partitions = await connection.partition_count([topics.PROPOSALS, topics.REPLIES])
        link = KafkaLink(connection, partitions, self._clock, on_failure)
        async with link.opening():
            home = TopicPartition(connection.names.topic(topics.REPLIES), topics.home_partition(tenant, partitions))
            link.consumer.assign([home])
            # The end is found now, or an answer that came quickly could lie before it.
            await link.consumer.position(home)
            link.start_reading(deliver)
        return link

    async def open_executor(self, name: str, on_failure: OnFailure) -> ExecutorLink:
        partitions = await self._connection.partition_count([topics.APPROVED, topics.OUTCOMES])
        link = GroupLink(self._connection, partitions, self._clock, on_failure, name)
        async with link.opening():
            await link.lookahead.consumer.start()
            return link
