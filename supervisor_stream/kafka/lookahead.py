"""A second reader of some partitions, which never pauses and can say whether it has seen all that is there.

It reads uncommitted records too, because one producer's open transaction hides the later commits of all the
others. So it suits only records that do no harm if their transaction is aborted.
"""

import asyncio
import logging
from collections import defaultdict, deque
from collections.abc import Callable, Mapping

from aiokafka import ConsumerRecord, TopicPartition
from aiokafka.errors import KafkaError

from supervisor_stream.kafka.clock import steady_ms
from supervisor_stream.kafka.connection import Connection

_ASK_EVERY_S = 0.2
# Records are gathered for this long, so a busy topic costs only ten fetches a second.
_GATHER_MS = 100
_GATHER_BYTES = 256 * 1024
_KEPT_ENDS = 8

log = logging.getLogger(__name__)


class Lookahead:
    def __init__(self, connection: Connection, topic: str) -> None:
        self.consumer = connection.consumer(
            isolation_level="read_uncommitted",
            auto_offset_reset="earliest",
            fetch_min_bytes=_GATHER_BYTES,
            fetch_max_wait_ms=_GATHER_MS,
        )
        self._connection, self._topic = connection, topic
        self._positions: dict[int, int] = {}
        self._ends: dict[int, deque[tuple[int, int]]] = {}
        """By partition: when we asked for the log's end, and the answer."""

    def follow(self, starts: Mapping[int, int]) -> None:
        """Read these partitions from these offsets, and no others. `read` and `watch_ends` must not be running."""
        self._positions = dict(starts)
        self._ends = {partition: deque(maxlen=_KEPT_ENDS) for partition in starts}
        self.consumer.unsubscribe()
        if starts:
            self.consumer.assign([TopicPartition(self._topic, partition) for partition in starts])
        for partition, offset in starts.items():
            self.consumer.seek(TopicPartition(self._topic, partition), offset)

    def is_current(self, partition: int, within_ms: int) -> bool:
        """Whether every record that was written over `within_ms` ago has been delivered."""
        since_ms = steady_ms() - within_ms
        ends = self._ends.get(partition, ())
        return any(asked_ms >= since_ms and end <= self._positions[partition] for asked_ms, end in ends)

    async def read(self, deliver: Callable[[int, list[ConsumerRecord]], None]) -> None:
        """Deliver what comes next, if anything comes soon."""
        for found, records in (await self.consumer.getmany(timeout_ms=_GATHER_MS)).items():
            deliver(found.partition, records)
        # A transaction's marker moves the position, though it is no record.
        for found in self.consumer.assignment():
            self._positions[found.partition] = await self.consumer.position(found)

    async def watch_ends(self) -> None:
        """Until cancelled. Each broker is asked separately, so one that is down holds up no other's partitions."""
        asking: dict[int | None, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                by_leader = defaultdict(list)
                for found in self.consumer.assignment():
                    by_leader[self.consumer._client.cluster.leader_for_partition(found)].append(found)
                for leader, partitions in by_leader.items():
                    if leader not in asking or asking[leader].done():
                        asking[leader] = tasks.create_task(self._ask(partitions))
                await asyncio.sleep(_ASK_EVERY_S)

    async def _ask(self, partitions: list[TopicPartition]) -> None:
        asked_ms = steady_ms()
        try:
            ends = await self.consumer.end_offsets(partitions)
        except (KafkaError, OSError) as error:
            log.warning("%s The end of `%s` is not known.", self._connection.explain(error).message, self._topic)
            return
        for found, end in ends.items():
            self._ends[found.partition].append((asked_ms, end))
