"""One fetch loop for every partition, on the aiokafka consumer that Faust has joined to the group.

A fetch, a seek and the hand-over of records all run on one event loop, and no hand-over awaits. So a record
fetched before a seek can never be delivered after it, and a position is never ahead of what was delivered.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from aiokafka import AIOKafkaConsumer, OffsetAndMetadata, TopicPartition, errors
from aiokafka.protocol.group import HeartbeatRequest

from supervisor_stream.processor.checkpoint import LINEAGE_LABEL
from supervisor_stream.processor.header_names import forgive_header_names
from supervisor_stream.processor.metadata import group_offsets
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.topics import Names

log = logging.getLogger(__name__)

# A partition that is resumed joins the next fetch, so while any is paused, fetches must return soon.
_STEADY_WAIT_MS = 400
_EAGER_WAIT_MS = 15
_POLL_MS = 500
_PAUSE_S = 2.0


class Route(NamedTuple):
    deliver: Callable[[list[Any]], None]
    fail: Callable[[Exception], None]


class NotOwner(Exception):
    """The group does not confirm our assignment."""


class Feed:
    def __init__(self, consumer: AIOKafkaConsumer, names: Names) -> None:
        self._consumer = consumer
        self._names = names
        self._routes: dict[TopicPartition, Route] = {}
        self._eager: set[object] = set()
        self._turned_at = time.monotonic()
        self._pauses = 0
        forgive_header_names()

    async def run(self) -> None:
        while True:
            try:
                fetched = await self._consumer.getmany(timeout_ms=_POLL_MS)
            except errors.NoOffsetForPartitionError:
                continue  # aiokafka looked for a position before we gave it one
            except errors.OffsetOutOfRangeError as error:
                for place in error.args[0].keys() & self._routes.keys():
                    self._routes[place].fail(error)
                continue
            except errors.InvalidSessionTimeoutError:
                raise SupervisorError(
                    "The broker does not allow this session timeout.",
                    fix="keep --session-timeout within its `group.min.session.timeout.ms` and "
                    "`group.max.session.timeout.ms`, which are 6 s and 30 min by default",
                ) from None
            except errors.KafkaError as error:
                await self._start_over(error)
                continue
            self.count_pauses()
            for place, records in fetched.items():
                if route := self._routes.get(place):
                    route.deliver(records)
            if (fetching := self._consumer._fetcher.error_future).done():
                raise RuntimeError("aiokafka has stopped fetching") from fetching.exception()

    async def _start_over(self, error: errors.KafkaError) -> None:
        """A fetch that fails may have moved positions past records that it never returned."""
        group = self._consumer._coordinator
        if group._coordination_task.done() or not (error.retriable or type(error) is errors.KafkaError):
            raise error
        log.warning("A fetch failed; joining the group again", extra={"cause": str(error)})
        for route in list(self._routes.values()):
            route.fail(error)
        self.park(list(self._routes))
        group.request_rejoin()
        await asyncio.sleep(1)

    def count_pauses(self) -> int:
        """How often this process has stood still, so that what it has fetched may be far behind the log."""
        now = time.monotonic()
        if now - self._turned_at > _PAUSE_S:
            self._pauses += 1
        self._turned_at = now
        return self._pauses

    def place(self, topic: str, partition: int) -> TopicPartition:
        return TopicPartition(self._names.topic(topic), partition)

    def park(self, places: Iterable[TopicPartition]) -> None:
        """Fetch nothing until `follow`. The group's offsets are never read from: only a checkpoint is the truth."""
        assigned = self._consumer.assignment()
        for place in places:
            self._routes.pop(place, None)
            self.hurry(place, False)
            if place in assigned:
                self._consumer.pause(place)
                self._consumer.seek(place, 0)

    def follow(self, place: TopicPartition, offset: int, route: Route) -> None:
        self._routes[place] = route
        self._consumer.seek(place, offset)
        self._consumer.resume(place)

    def throttle(self, place: TopicPartition, full: bool) -> None:
        (self._consumer.pause if full else self._consumer.resume)(place)
        self.hurry(place, full)

    def hurry(self, reason: object, on: bool) -> None:
        (self._eager.add if on else self._eager.discard)(reason)
        self._consumer._fetcher._fetch_max_wait_ms = _EAGER_WAIT_MS if self._eager else _STEADY_WAIT_MS

    def progress(self, place: TopicPartition) -> Any:
        """aiokafka's live `position` and `highwater`. The position also passes markers and aborted records."""
        return self._consumer._subscription.subscription.assignment.state_value(place)

    async def confirm_membership(self) -> None:
        """Raises unless the group's coordinator says that our assignment is the current one."""
        group = self._consumer._coordinator
        answer = await group._send_req(HeartbeatRequest(group.group_id, group.generation, group.member_id))
        if answer.error_code:
            raise NotOwner(errors.for_code(answer.error_code).__name__)

    async def group_offsets(self, partition: int) -> dict[str, tuple[int, str]]:
        return await group_offsets(self._consumer, self._names, partition)

    async def commit_group_offsets(self, offsets: Mapping[TopicPartition, tuple[int, str]]) -> None:
        await self._consumer.commit(
            {place: OffsetAndMetadata(offset, LINEAGE_LABEL + lineage) for place, (offset, lineage) in offsets.items()}
        )

    async def leave(self, timeout_s: float) -> None:
        """Leave the group now if that is possible, so that nobody waits for our session to time out."""
        await asyncio.wait([asyncio.create_task(self._consumer.stop())], timeout=timeout_s)
