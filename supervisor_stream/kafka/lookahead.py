"""A second reader of some partitions, which never pauses and can say whether it has seen all that is there.

It reads uncommitted records too, because one producer's open transaction hides the later commits of all the
others. So it suits only records that do no harm if their transaction is aborted.
"""

import asyncio
import logging
from collections import defaultdict, deque
from collections.abc import Callable, Mapping

from supervisor_stream.kafka import hooks
from supervisor_stream.kafka.clock import steady_ms
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.kafka.errors import KafkaFailure
from supervisor_stream.kafka.reader import Fetched, Place, Reader

_ASK_EVERY_S = 0.2
# Records are gathered for this long, so a busy topic costs only ten fetches a second.
_GATHER_MS = 100
_GATHER_BYTES = 256 * 1024
_KEPT_ENDS = 8

log = logging.getLogger(__name__)


class Lookahead(Reader):
    def __init__(self, connection: Connection) -> None:
        super().__init__(
            connection,
            isolation_level="read_uncommitted",
            auto_offset_reset="earliest",
            fetch_min_bytes=_GATHER_BYTES,
            fetch_max_wait_ms=_GATHER_MS,
        )
        self._delivered_to: dict[Place, int] = {}
        self._ends: dict[Place, deque[tuple[int, int]]] = {}
        """When we asked for the log's end, and the answer."""

    def assign(self, starts: Mapping[Place, int]) -> None:
        """`deliver_next` and `watch_ends` must not be running."""
        self._delivered_to = dict(starts)
        self._ends = {place: deque(maxlen=_KEPT_ENDS) for place in starts}
        self.consumer.unsubscribe()
        if starts:
            super().assign(starts)

    def is_current(self, place: Place, within_ms: int) -> bool:
        """Whether every record that was written over `within_ms` ago has been delivered."""
        since_ms = steady_ms() - within_ms
        ends = self._ends.get(place, ())
        return any(asked_ms >= since_ms and end <= self._delivered_to[place] for asked_ms, end in ends)

    async def deliver_next(self, deliver: Callable[[Fetched], None]) -> None:
        deliver(await self.poll(_GATHER_MS))
        # A transaction's marker moves the position, though it is no record.
        for place in self.assigned:
            self._delivered_to[place] = await self.position(place)

    async def watch_ends(self) -> None:
        """Until cancelled. Each broker is asked separately, so one that is down holds up no other's partitions."""
        asking: dict[int | None, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                by_leader = defaultdict(list)
                for place in self.assigned:
                    by_leader[hooks.leader_of(self.consumer, self._partition(place))].append(place)
                for leader, places in by_leader.items():
                    if leader not in asking or asking[leader].done():
                        asking[leader] = tasks.create_task(self._ask(places, self._ends))
                await asyncio.sleep(_ASK_EVERY_S)

    async def _ask(self, places: list[Place], known: Mapping[Place, deque[tuple[int, int]]]) -> None:
        """`known` is the assignment's own: an answer may come between a new one and our cancellation."""
        asked_ms = steady_ms()
        try:
            ends = await self.ends(places)
        except (KafkaFailure, OSError) as error:
            topic = self.connection.names.topic(places[0].topic)
            log.warning("%s The end of `%s` is not known.", self.connection.explain(error).message, topic)
            return
        for place, end in ends.items():
            known[place].append((asked_ms, end))
