"""The processor's one fetch loop for all its partitions, on the consumer that Faust joins to the group.

A fetch, a seek and the hand-over of records all run on one event loop, and no hand-over awaits. So a record
fetched before a seek can never be delivered after it, and a position is never ahead of what was delivered.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

from aiokafka import errors

from supervisor_stream.kafka import hooks
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.kafka.errors import KafkaFailure
from supervisor_stream.kafka.groups import GroupReader
from supervisor_stream.kafka.reader import KafkaRecord, Place

log = logging.getLogger(__name__)

# A partition that is resumed joins the next fetch, so while any is paused, fetches must return soon.
_STEADY_WAIT_MS = 400
_EAGER_WAIT_MS = 15
_POLL_MS = 500
_PAUSE_S = 2.0


class Route(NamedTuple):
    deliver: Callable[[list[KafkaRecord]], None]
    fail: Callable[[Exception], None]


class FetchState(Protocol):
    position: int
    """It also passes transaction markers and aborted records."""
    highwater: int | None
    """The log's end, as of the last fetch."""


class Feed(GroupReader):
    def __init__(self, connection: Connection, group: str, **options: Any) -> None:
        super().__init__(connection, group, auto_offset_reset="none", fetch_max_wait_ms=_EAGER_WAIT_MS, **options)
        self._routes: dict[Place, Route] = {}
        self._eager: set[object] = set()
        self._turned_at = time.monotonic()
        self._pauses = 0
        hooks.forgive_header_names()
        hooks.hide_missing_coordinator()

    async def run(self) -> None:
        while True:
            try:
                fetched = await self.poll(_POLL_MS)
            except KafkaFailure as failure:
                await self._recover(failure)
                continue
            self.count_pauses()
            for place, records in fetched.items():
                if route := self._routes.get(place):
                    route.deliver(records)
            hooks.check_still_fetching(self.consumer)

    async def _recover(self, failure: KafkaFailure) -> None:
        error = failure.__cause__
        if isinstance(error, errors.NoOffsetForPartitionError):
            return  # aiokafka looked for a position before we gave it one
        if isinstance(error, errors.OffsetOutOfRangeError):
            for place in self._by_place(error.args[0]).keys() & self._routes.keys():
                self._routes[place].fail(failure)
            return
        if isinstance(error, errors.InvalidSessionTimeoutError):
            raise KafkaFailure(
                "The broker does not allow this session timeout.",
                fix="keep --session-timeout within its `group.min.session.timeout.ms` and "
                "`group.max.session.timeout.ms`, which are 6 s and 30 min by default",
            ) from None
        retriable = getattr(error, "retriable", False) or type(error) is errors.KafkaError
        if not (retriable and hooks.can_rejoin(self.consumer)):
            raise failure
        # A fetch that fails may have moved positions past records that it never returned.
        log.warning("A fetch failed; joining the group again", extra={"cause": failure.detail})
        for route in list(self._routes.values()):
            route.fail(failure)
        self.park(list(self._routes))
        hooks.rejoin(self.consumer)
        await asyncio.sleep(1)

    def count_pauses(self) -> int:
        """How often this process has stood still, so that what it has fetched may be far behind the log."""
        now = time.monotonic()
        if now - self._turned_at > _PAUSE_S:
            self._pauses += 1
        self._turned_at = now
        return self._pauses

    def park(self, places: Iterable[Place]) -> None:
        """Fetch nothing until `follow`. The group's offsets are never read from: only a checkpoint is the truth."""
        assigned = self.assigned
        for place in places:
            self._routes.pop(place, None)
            self.hurry(place, False)
            if place in assigned:
                self.pause(place)
                self.seek(place, 0)

    def follow(self, place: Place, offset: int, route: Route) -> None:
        self._routes[place] = route
        self.seek(place, offset)
        self.resume(place)

    def throttle(self, place: Place, full: bool) -> None:
        (self.pause if full else self.resume)(place)
        self.hurry(place, full)

    def hurry(self, reason: object, on: bool) -> None:
        (self._eager.add if on else self._eager.discard)(reason)
        hooks.set_fetch_wait(self.consumer, _EAGER_WAIT_MS if self._eager else _STEADY_WAIT_MS)

    def progress(self, place: Place) -> FetchState:
        """A live view: it moves with every fetch."""
        state: FetchState = hooks.fetch_state(self.consumer, self._partition(place))
        return state

    async def leave(self, timeout_s: float) -> None:
        """Leave the group now if that is possible, so that nobody waits for our session to time out."""
        await asyncio.wait([asyncio.create_task(self.consumer.stop())], timeout=timeout_s)
