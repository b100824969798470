"""What the broker says about the deployment's topics. It needs no Faust.

This has a connection of its own: on the fetching one, a question would wait behind a long poll.
"""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass

from aiokafka import AIOKafkaConsumer, TopicPartition
from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin._acl import AclOperation

from supervisor_stream.kafka.admin import code_of, connect
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.kafka.errors import NotAuthorized, not_authorized, topics_missing, unreachable
from supervisor_stream.processor.checkpoint import LINEAGE_LABEL
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.topics import Names
from supervisor_stream.service.background import off_loop

_TIMEOUT_S = 10
_READ = (*topics.INPUTS, topics.CHANGELOG)


@dataclass(frozen=True, slots=True)
class TopicFacts:
    id: str
    partitions: int


class Metadata:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        # It reads no record. At this level an end is the true end, even behind an open transaction.
        self._consumer = connection.consumer(isolation_level="read_uncommitted", request_timeout_ms=_TIMEOUT_S * 1000)
        self._next_facts: asyncio.Task[dict[str, TopicFacts]] | None = None

    async def start(self) -> None:
        await self._consumer.start()
        await self._consumer._client.set_topics([self._connection.names.topic(name) for name in topics.ALL])

    async def stop(self) -> None:
        await self._consumer.stop()

    async def starts(self, names: Iterable[str], partition: int) -> dict[str, int]:
        places = self._places(names, partition)
        return {places[place]: at for place, at in (await self._consumer.beginning_offsets(list(places))).items()}

    async def ends(self, names: Iterable[str], partition: int) -> dict[str, int]:
        places = self._places(names, partition)
        return {places[place]: at for place, at in (await self._consumer.end_offsets(list(places))).items()}

    async def facts(self) -> dict[str, TopicFacts]:
        """By short name, as of no earlier than this call. Partitions that open together share one request."""
        if self._next_facts is None:
            self._next_facts = asyncio.create_task(self._gather_facts())
        return await asyncio.shield(self._next_facts)

    async def _gather_facts(self) -> dict[str, TopicFacts]:
        await asyncio.sleep(0.02)
        self._next_facts = None
        return await off_loop(lambda: describe_topics(self._connection))

    def _places(self, names: Iterable[str], partition: int) -> dict[TopicPartition, str]:
        return {TopicPartition(self._connection.names.topic(name), partition): name for name in names}


async def group_offsets(consumer: AIOKafkaConsumer, names: Names, partition: int) -> dict[str, tuple[int, str]]:
    """The offsets that a processor committed, each with its lineage. Those that a tool has set are left out."""
    places = {TopicPartition(names.topic(topic), partition): topic for topic in topics.INPUTS}
    found = await consumer._coordinator.fetch_committed_offsets(list(places))
    return {
        places[place]: (entry.offset, entry.metadata.removeprefix(LINEAGE_LABEL))
        for place, entry in found.items()
        if (entry.metadata or "").startswith(LINEAGE_LABEL)
    }


def describe_topics(connection: Connection, *, as_processor: bool = True) -> dict[str, TopicFacts]:
    """Blocks. Raises if a topic is missing or, `as_processor`, an ACL on one. aiokafka tells neither id nor ACL."""
    names = {connection.names.topic(topic): topic for topic in topics.ALL}
    admin = connect(connection)
    answers = admin.describe_topics(
        TopicCollection(list(names)), include_authorized_operations=as_processor, request_timeout=_TIMEOUT_S
    )
    facts = {}
    for name, topic in names.items():
        try:
            found = answers[name].result()
        except KafkaException as error:
            if code_of(error) == KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise topics_missing(connection.peer, [name]) from None
            if code_of(error) == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                raise not_authorized(connection.peer, "topic", [name]) from None
            raise unreachable(connection.broker, error.args[0].str()) from None
        if as_processor and found.authorized_operations:
            _check_rights(connection, topic, found.authorized_operations)
        facts[topic] = TopicFacts(str(found.topic_id), len(found.partitions))
    return facts


def _check_rights(connection: Connection, topic: str, allowed: list[AclOperation]) -> None:
    needed = [AclOperation.WRITE, AclOperation.READ] if topic in _READ else [AclOperation.WRITE]
    for operation in needed:
        if operation not in allowed:
            raise NotAuthorized(
                f"{connection.principal} is not allowed to {operation.name.lower()} the topic "
                f"`{connection.names.topic(topic)}` at {connection.broker}.",
                fix="check the credentials; `supervisor-stream acls` prints the ACLs that each role needs",
            )
