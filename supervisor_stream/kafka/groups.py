"""Consumer groups: being a member of one, and its committed offsets."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from typing import Any

from aiokafka import ConsumerRebalanceListener, OffsetAndMetadata, TopicPartition, errors

from supervisor_stream.kafka import hooks
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.kafka.errors import NotOwner
from supervisor_stream.kafka.reader import Place, Reader

Offsets = Mapping[Place, tuple[int, str]]
"""Each offset with the text that the group stores beside it."""

_RETRY_S = 0.1
_REBALANCED = (errors.UnknownMemberIdError, errors.IllegalGenerationError, errors.RebalanceInProgressError)


class GroupReader(Reader):
    """Unless it subscribes, it only looks at the group and never joins it."""

    def __init__(self, connection: Connection, group: str, **options: Any) -> None:
        super().__init__(connection, group_id=group, **options)
        self._assigned_as: tuple[int, str] | None = None

    def subscribe(
        self, topic: str, on_assigned: Callable[[list[Place]], None], on_revoked: Callable[[], Awaitable[None]]
    ) -> None:
        """Partitions come paused. Commits are still accepted while `on_revoked` runs."""
        reader = self

        class Listener(ConsumerRebalanceListener):  # type: ignore[misc]
            async def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
                reader._assigned_as = hooks.membership(reader.consumer)
                reader.consumer.pause(*assigned)
                on_assigned(list(map(reader.place_of, assigned)))

            async def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
                await on_revoked()
                reader._assigned_as = None

        self.consumer.subscribe([self.connection.names.topic(topic)], listener=Listener())

    @property
    def knows_coordinator(self) -> bool:
        return hooks.knows_coordinator(self.consumer)

    async def count_members(self) -> int:
        """It waits until the group's coordinator answers, which after a broker's failure takes a moment."""
        with self._translating():
            while True:
                await hooks.find_coordinator(self.consumer)
                try:
                    return await hooks.count_members(self.consumer)
                except errors.KafkaError as error:
                    if not error.retriable:
                        raise
                hooks.forget_coordinator(self.consumer)
                await asyncio.sleep(_RETRY_S)

    async def confirm_membership(self) -> None:
        """Raises unless the group's coordinator says that our assignment is the current one."""
        with self._translating():
            if code := await hooks.heartbeat(self.consumer):
                raise NotOwner(errors.for_code(code).__name__)

    async def committed(self, places: Iterable[Place]) -> Offsets:
        """Of those that have one. It waits until the coordinator answers, which on a new cluster takes a moment."""
        with self._translating():
            found = await hooks.committed(self.consumer, self._partitions(places))
        return {place: (entry.offset, entry.metadata or "") for place, entry in self._by_place(found).items()}

    async def commit(self, offsets: Offsets) -> None:
        """Tries until it is answered. Raises `NotOwner` during a rebalance."""
        with self._translating():
            try:
                await self.consumer.commit(self._entries(offsets))
            except (errors.CommitFailedError, errors.IllegalStateError) as error:
                raise NotOwner(type(error).__name__) from error

    async def commit_as_assigned(self, offsets: Offsets, timeout_s: float) -> bool:
        """One try. True only if they were stored under the generation that last assigned us partitions."""
        with self._translating():
            try:
                async with asyncio.timeout(timeout_s):
                    await hooks.find_coordinator(self.consumer)
                    # An expelled member commits with no generation, which a broker accepts once the group is empty.
                    if self._assigned_as != hooks.membership(self.consumer):
                        return False
                    await hooks.commit_once(self.consumer, self._entries(offsets))
            except _REBALANCED:
                return False
        return True

    def _entries(self, offsets: Offsets) -> dict[TopicPartition, OffsetAndMetadata]:
        return {self._partition(place): OffsetAndMetadata(*entry) for place, entry in offsets.items()}
