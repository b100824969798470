"""What the broker says about the deployment's topics and the processors' group. It needs no Faust.

This has a connection of its own: on the fetching one, a question would wait behind a long poll.
"""

import asyncio
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from supervisor_stream.kafka.admin import Admin
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.kafka.errors import NotAuthorized
from supervisor_stream.kafka.groups import GroupReader
from supervisor_stream.kafka.reader import Place, Reader
from supervisor_stream.processor.checkpoint import LINEAGE_LABEL
from supervisor_stream.protocol import topics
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
        self._reader = Reader(connection, isolation_level="read_uncommitted", request_timeout_ms=_TIMEOUT_S * 1000)
        self._next_facts: asyncio.Task[dict[str, TopicFacts]] | None = None

    async def start(self) -> None:
        await self._reader.start(topics.ALL)

    async def stop(self) -> None:
        await self._reader.close()

    async def starts(self, names: Iterable[str], partition: int) -> dict[str, int]:
        found = await self._reader.starts(Place(name, partition) for name in names)
        return {place.topic: offset for place, offset in found.items()}

    async def ends(self, names: Iterable[str], partition: int) -> dict[str, int]:
        found = await self._reader.ends(Place(name, partition) for name in names)
        return {place.topic: offset for place, offset in found.items()}

    async def facts(self) -> dict[str, TopicFacts]:
        """By short name, as of no earlier than this call. Partitions that open together share one request."""
        if self._next_facts is None:
            self._next_facts = asyncio.create_task(self._gather_facts())
            # It may fail after all who asked have given up, which asyncio would log as an error.
            self._next_facts.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(self._next_facts)

    async def _gather_facts(self) -> dict[str, TopicFacts]:
        await asyncio.sleep(0.02)
        self._next_facts = None
        return await off_loop(lambda: describe_topics(self._connection))


async def group_offsets(group: GroupReader, partition: int) -> dict[str, tuple[int, str]]:
    """The offsets that a processor committed, each with its lineage. Those that a tool has set are left out."""
    found = await group.committed(Place(topic, partition) for topic in topics.INPUTS)
    return {
        place.topic: (offset, text.removeprefix(LINEAGE_LABEL))
        for place, (offset, text) in found.items()
        if text.startswith(LINEAGE_LABEL)
    }


async def commit_group_offsets(group: GroupReader, offsets: Mapping[Place, tuple[int, str]]) -> None:
    await group.commit({place: (offset, LINEAGE_LABEL + lineage) for place, (offset, lineage) in offsets.items()})


def describe_topics(connection: Connection, *, as_processor: bool = True) -> dict[str, TopicFacts]:
    """Blocks. Raises if a topic is missing or, `as_processor`, an ACL on one. aiokafka tells neither id nor ACL."""
    names = {connection.names.topic(topic): topic for topic in topics.ALL}
    found = Admin(connection).describe_topics(list(names), with_rights=as_processor, timeout_s=_TIMEOUT_S)
    for name, description in found.items():
        if as_processor and description.allowed:
            _check_rights(connection, names[name], description.allowed)
    return {names[name]: TopicFacts(each.id, each.partitions) for name, each in found.items()}


def _check_rights(connection: Connection, topic: str, allowed: frozenset[str]) -> None:
    needed = ["Write", "Read"] if topic in _READ else ["Write"]
    for operation in needed:
        if operation not in allowed:
            raise NotAuthorized(
                f"{connection.principal} is not allowed to {operation.lower()} the topic "
                f"`{connection.names.topic(topic)}` at {connection.broker}.",
                fix="check the credentials; `supervisor-stream acls` prints the ACLs that each role needs",
            )
