"""An executor's membership of its consumer group.

This reaches into aiokafka 0.14's coordinator for two things that its public calls lack: the metadata of a
committed offset, and a commit that is tried once, under the generation that we were assigned in.
"""

import asyncio
import logging
from collections.abc import Collection, Mapping, Sequence

from aiokafka import ConsumerRebalanceListener, ConsumerRecord, OffsetAndMetadata, TopicPartition, errors

from supervisor_stream.kafka.connection import Connection
from supervisor_stream.kafka.errors import BrokerUnreachable
from supervisor_stream.kafka.lookahead import Lookahead
from supervisor_stream.protocol.topics import APPROVED
from supervisor_stream.sdk.kafka_link import Fetched, KafkaLink, LinkClock, stop_client
from supervisor_stream.sdk.transport import Commit, Delivery, GrantSink, OnFailure

_COMMIT_TIMEOUT_S = 5
# Nothing may start over a second after its recall. The rest of that second is for the handler to get going.
_CURRENT_MS = 900
_REBALANCED = (errors.UnknownMemberIdError, errors.IllegalGenerationError, errors.RebalanceInProgressError)

log = logging.getLogger(__name__)


class GroupLink(KafkaLink, ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(
        self, connection: Connection, partitions: int, clock: LinkClock, on_failure: OnFailure, name: str
    ) -> None:
        super().__init__(
            connection,
            partitions,
            clock,
            on_failure,
            group_id=connection.names.executor_group(name),
            auto_offset_reset="earliest",
            session_timeout_ms=10_000,
            heartbeat_interval_ms=500,
            # A partition that is resumed waits for the fetch in flight.
            fetch_max_wait_ms=200,
        )
        self._topic = connection.names.topic(APPROVED)
        self._member: tuple[int, str] | None = None
        self._taking_on: asyncio.Task[bool] | None = None
        self.lookahead = Lookahead(connection, self._topic)
        self._looking: list[asyncio.Task[bool]] = []
        self._unread: dict[TopicPartition, int] = {}
        """The end that each partition had when it was assigned, until we have read that far."""
        self._joined = asyncio.Event()

    @property
    def connected(self) -> bool:
        return self._joined.is_set() and self.consumer._coordinator.coordinator_id is not None

    async def join(self, sink: GrantSink) -> None:
        self._sink = sink
        self.consumer.subscribe([self._topic], listener=self)
        self.start_reading(self._deliver)
        await self._joined.wait()

    async def leave(self) -> None:
        self._stop_taking_on()
        self._stop_looking()
        ahead = self.lookahead.consumer
        await asyncio.gather(super().leave(), stop_client(ahead.stop(), ahead._client))

    async def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        self._stop_taking_on()
        await self._sink.revoke()
        self._stop_looking()
        self._member, self._unread = None, {}

    async def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        self._member = self._current_member()
        self.consumer.pause(*assigned)
        # Not awaited, since there are no heartbeats until this returns.
        self._taking_on = asyncio.create_task(self.persist(lambda: self._take_on(list(assigned))))

    async def commit(self, commits: Mapping[int, Commit]) -> bool:
        coordinator = self.consumer._coordinator
        offsets = {TopicPartition(self._topic, p): OffsetAndMetadata(*commit) for p, commit in commits.items()}
        try:
            async with asyncio.timeout(_COMMIT_TIMEOUT_S):
                await coordinator.ensure_coordinator_known()
                # An expelled member commits with no generation, which a broker accepts once the group is empty.
                if self._member != self._current_member():
                    return False
                await coordinator._do_commit_offsets(None, offsets)
        except _REBALANCED:
            return False
        except (errors.KafkaError, OSError) as error:
            if not isinstance(cause := self.connection.explain(error), BrokerUnreachable):
                raise cause from error
            log.warning("%s No grant starts until its offset is committed.", cause.message)
            return False
        return True

    def is_current(self, partition: int) -> bool:
        return self.lookahead.is_current(partition, _CURRENT_MS)

    def pause(self, partition: int, paused: bool) -> None:
        if (found := TopicPartition(self._topic, partition)) in self.consumer.assignment():
            (self.consumer.pause if paused else self.consumer.resume)(found)

    def _current_member(self) -> tuple[int, str]:
        return self.consumer._coordinator.generation, self.consumer._coordinator.member_id

    def _stop_taking_on(self) -> None:
        if self._taking_on is not None:
            self._taking_on.cancel()

    def _stop_looking(self) -> None:
        while self._looking:
            self._looking.pop().cancel()
        self.lookahead.follow({})

    async def _take_on(self, assigned: list[TopicPartition]) -> None:
        if assigned:
            committed = await self.consumer._coordinator.fetch_committed_offsets(assigned)
            firsts = await self.consumer.beginning_offsets(assigned)
            ends = await self.consumer.end_offsets(assigned)
            ahead = {}
            for found in assigned:
                commit = (
                    Commit(committed[found].offset, committed[found].metadata or "") if found in committed else None
                )
                starts = self._sink.assign(found.partition, commit, firsts[found], ends[found])
                self.consumer.seek(found, starts.feed)
                ahead[found.partition] = starts.look_ahead
            self.lookahead.follow(ahead)
            self._looking = [asyncio.create_task(self.persist(job)) for job in (self._look, self.lookahead.watch_ends)]
            self._unread = dict(ends)
            self.consumer.resume(*assigned)
        self._joined.set()

    async def _look(self) -> None:
        while True:
            await self.lookahead.read(lambda partition, records: self._sink.look_ahead(partition, _delivered(records)))
            await asyncio.sleep(0)  # a backlog must not starve the other tasks

    async def _deliver(self, fetched: Fetched) -> None:
        # A fetch may hold only a transaction's marker, and the sink starts nothing until it is past the last mark.
        for found in fetched.keys() | (self._unread.keys() & self.consumer.assignment()):
            # The position is past the marker, so an idle executor shows no lag.
            position = await self.consumer.position(found)
            self._sink.feed(found.partition, _delivered(fetched.get(found, ())), position)
            if position >= self._unread.get(found, 0):
                self._unread.pop(found, None)


def _delivered(records: Sequence[ConsumerRecord]) -> list[Delivery]:
    return [Delivery(record.offset, record.value, record.headers) for record in records]
