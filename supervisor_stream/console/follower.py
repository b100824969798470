"""Keeping a view in step with a topic, with no consumer group, through outages."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from typing import Generic, NoReturn, Protocol, TypeVar

from supervisor_stream.kafka.connection import Connection
from supervisor_stream.kafka.errors import OffsetOutOfRange
from supervisor_stream.kafka.reader import KafkaRecord, Place, Reader, places_of
from supervisor_stream.protocol.errors import SupervisorError

log = logging.getLogger(__name__)

_PROBE_EVERY_S = 2
_PROBE_TIMEOUT_S = 8
_RETRY_S = 1
# After a longer gap, compaction may have removed a deletion that the view never saw.
_RESUME_WITHIN_S = 300
# Requests are served between batches, so this bounds their wait.
_BATCH_RECORDS = 5_000


class View(Protocol):
    def start(self, ranges: dict[int, range]) -> dict[int, int]:
        """Given each partition's offsets, where to start reading."""

    def apply(self, partition: int, messages: Sequence[KafkaRecord]) -> None: ...


V = TypeVar("V", bound=View)


class TopicFollower(Generic[V]):
    def __init__(
        self,
        connection: Connection,
        topic: str,
        new_view: Callable[[], V],
        on_news: Callable[[V], None] | None = None,
        batch_records: int = _BATCH_RECORDS,
    ) -> None:
        """`on_news` is called after records that arrive once the view has caught up."""
        self.view = new_view()
        """Replaced only by a view that has caught up."""
        self.loaded = False
        self.problem: str | None = None
        """Why the view may be out of date."""
        self._connection, self._topic, self._new_view = connection, topic, new_view
        self._filling, self._on_news = self.view, on_news
        self._positions: dict[Place, int] = {}
        self._heard_s, self._batch_records = 0.0, batch_records

    async def run(self) -> NoReturn:
        while True:
            try:
                await self._follow()
            except OffsetOutOfRange:
                self._positions = {}
                self._report("The console fell behind Kafka's log, and is reading it again.")
            except TimeoutError:
                self._report(f"Kafka at {self._connection.broker} does not answer.")
            except SupervisorError as error:
                self._report(error.message)
            except Exception:
                log.exception("Reading %s failed", self._topic)
                self._positions = {}
                self._report("The console failed while reading Kafka. Its log has the cause.")
            await asyncio.sleep(_RETRY_S)

    def _report(self, problem: str) -> None:
        if problem != self.problem:
            log.warning("%s: %s", self._topic, problem)
        self.problem = problem

    async def _follow(self) -> None:
        places = await places_of(self._connection, self._topic)
        async with Reader(self._connection, auto_offset_reset="none", fetch_max_bytes=16 * 1024 * 1024) as reader:
            ends = await self._assign(reader, places)
            probe = asyncio.create_task(self._probe(reader, places))
            try:
                while not probe.done():
                    if await self._read(reader) and not ends and self._on_news:
                        self._on_news(self.view)
                    if ends and all([await reader.position(place) >= end for place, end in ends.items()]):
                        ends = {}
                        self.view, self.loaded, self.problem = self._filling, True, None
                probe.result()
            finally:
                probe.cancel()

    async def _assign(self, reader: Reader, places: list[Place]) -> dict[Place, int]:
        """Go on where we were, or start a new view. Returns the ends that it must reach to have caught up."""
        async with asyncio.timeout(2 * _PROBE_TIMEOUT_S):
            logs = await reader.offsets(places)
        if self._positions.keys() != logs.keys() or time.time() - self._heard_s > _RESUME_WITHIN_S:
            self._filling = self._new_view()
            starts = self._filling.start({place.partition: offsets for place, offsets in logs.items()})
            self._positions = {place: starts[place.partition] for place in places}
        self._heard_s = time.time()
        reader.assign(self._positions)
        return {place: offsets.stop for place, offsets in logs.items()}

    async def _read(self, reader: Reader) -> bool:
        fetched = await reader.poll(200, max_records=self._batch_records)
        for place, messages in fetched.items():
            self._filling.apply(place.partition, messages)
            self._positions[place] = messages[-1].offset + 1
        await asyncio.sleep(0)
        return bool(fetched)

    async def _probe(self, reader: Reader, places: list[Place]) -> NoReturn:
        """A consumer that has lost its broker just returns nothing, which looks like a quiet day."""
        while True:
            await asyncio.sleep(_PROBE_EVERY_S)
            async with asyncio.timeout(_PROBE_TIMEOUT_S):
                await reader.ends(places)
            self._heard_s = time.time()
