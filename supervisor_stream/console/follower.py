"""Keeping a view in step with a topic, with no consumer group, through outages."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from typing import Any, Generic, NoReturn, Protocol, TypeVar

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError, OffsetOutOfRangeError

from supervisor_stream.console.clients import running
from supervisor_stream.kafka.connection import Connection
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

    def apply(self, partition: int, messages: Sequence[Any]) -> None: ...


V = TypeVar("V", bound=View)


class Follower(Generic[V]):
    def __init__(
        self, connection: Connection, topic: str, new_view: Callable[[], V], on_news: Callable[[V], None] | None = None
    ) -> None:
        """`on_news` is called after records that arrive once the view has caught up."""
        self.view = new_view()
        """Replaced only by a view that has caught up."""
        self.loaded = False
        self.problem: str | None = None
        """Why the view may be out of date."""
        self._connection, self._topic, self._new_view = connection, topic, new_view
        self._filling, self._on_news = self.view, on_news
        self._positions: dict[TopicPartition, int] = {}
        self._heard_s = 0.0

    async def run(self) -> NoReturn:
        while True:
            try:
                await self._follow()
            except OffsetOutOfRangeError:
                self._positions = {}
                self._report("The console fell behind Kafka's log, and is reading it again.")
            except TimeoutError:
                self._report(f"Kafka at {self._connection.broker} does not answer.")
            except KafkaError as error:
                self._report(self._connection.explain(error).message)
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
        count = await self._connection.partition_count([self._topic])
        partitions = [TopicPartition(self._connection.names.topic(self._topic), number) for number in range(count)]
        consumer = self._connection.consumer(auto_offset_reset="none", fetch_max_bytes=16 * 1024 * 1024)
        async with running(consumer):
            consumer.assign(partitions)
            ends = await self._seek(consumer, partitions)
            probe = asyncio.create_task(self._probe(consumer, partitions))
            try:
                while not probe.done():
                    if await self._read(consumer) and not ends and self._on_news:
                        self._on_news(self.view)
                    if ends and all([await consumer.position(p) >= end for p, end in ends.items()]):
                        ends = {}
                        self.view, self.loaded, self.problem = self._filling, True, None
                probe.result()
            finally:
                probe.cancel()

    async def _seek(self, consumer: Any, partitions: list[TopicPartition]) -> dict[TopicPartition, int]:
        # Until the seek, a fetch would find no position and fail.
        for partition in partitions:
            consumer.seek(partition, 0)
        consumer.pause(*partitions)
        async with asyncio.timeout(2 * _PROBE_TIMEOUT_S):
            firsts = await consumer.beginning_offsets(partitions)
            ends: dict[TopicPartition, int] = await consumer.end_offsets(partitions)
        if self._positions.keys() != ends.keys() or time.time() - self._heard_s > _RESUME_WITHIN_S:
            self._filling = self._new_view()
            starts = self._filling.start({p.partition: range(firsts[p], ends[p]) for p in partitions})
            self._positions = {p: starts[p.partition] for p in partitions}
        self._heard_s = time.time()
        for partition, offset in self._positions.items():
            consumer.seek(partition, offset)
        consumer.resume(*partitions)
        return ends

    async def _read(self, consumer: Any) -> bool:
        batches = await consumer.getmany(timeout_ms=200, max_records=_BATCH_RECORDS)
        for partition, messages in batches.items():
            self._filling.apply(partition.partition, messages)
            self._positions[partition] = messages[-1].offset + 1
        await asyncio.sleep(0)
        return bool(batches)

    async def _probe(self, consumer: Any, partitions: list[TopicPartition]) -> NoReturn:
        """A consumer that has lost its broker just returns nothing, which looks like a quiet day."""
        while True:
            await asyncio.sleep(_PROBE_EVERY_S)
            async with asyncio.timeout(_PROBE_TIMEOUT_S):
                await consumer.end_offsets(partitions)
            self._heard_s = time.time()
