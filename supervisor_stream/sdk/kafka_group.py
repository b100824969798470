"""An executor's membership of its consumer group.

This reaches into aiokafka 0.14's coordinator for two things that its public calls lack: the metadata of a
committed offset, and a commit that is tried once, under the generation that we were assigned in.
"""

import asyncio
import logging
from collections.abc import Collection, Mapping

from aiokafka import ConsumerRebalanceListener, OffsetAndMetadata, TopicPartition, errors

from supervisor_stream.protocol.connection import BrokerUnreachable, Connection
from supervisor_stream.protocol.topics import APPROVED
from supervisor_stream.sdk.kafka_link import Fetched, KafkaLink, LinkClock
from supervisor_stream.sdk.transport import Commit, Delivery, GrantSink, OnFailure

_COMMIT_TIMEOUT_S = 5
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
        await super().leave()

    async def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        self._stop_taking_on()
        await self._sink.revoke()
        self._member = None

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

    def pause(self, partition: int, paused: bool) -> None:
        if (found := TopicPartition(self._topic, partition)) in self.consumer.assignment():
            (self.consumer.pause if paused else self.consumer.resume)(found)

    def _current_member(self) -> tuple[int, str]:
        return self.consumer._coordinator.generation, self.consumer._coordinator.member_id

    def _stop_taking_on(self) -> None:
        if self._taking_on is not None:
            self._taking_on.cancel()

    async def _take_on(self, assigned: list[TopicPartition]) -> None:
        if assigned:
            committed = await self.consumer._coordinator.fetch_committed_offsets(assigned)
            starts = await self.consumer.beginning_offsets(assigned)
            ends = await self.consumer.end_offsets(assigned)
            for found in assigned:
                commit = (
                    Commit(committed[found].offset, committed[found].metadata or "") if found in committed else None
                )
                self.consumer.seek(found, self._sink.assign(found.partition, commit, starts[found], ends[found]))
            self.consumer.resume(*assigned)
        self._joined.set()

    async def _deliver(self, fetched: Fetched) -> None:
        for found, records in fetched.items():
            deliveries = [Delivery(record.offset, record.value, record.headers) for record in records]
            # The position is past the transaction's marker, so an idle executor shows no lag.
            self._sink.feed(found.partition, deliveries, await self.consumer.position(found))
