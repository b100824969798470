"""Reading partitions. Every record that the product takes from Kafka comes through `Reader.poll`."""

import asyncio
import struct
import time
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, NamedTuple, Protocol, Self

from aiokafka import TopicPartition

from supervisor_stream.kafka import hooks
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.kafka.errors import KafkaFailure

LOG_APPEND_TIME = 1
"""The `timestamp_type` of a record whose time the broker set."""
CLOSE_TIMEOUT_S = 3
# aiokafka retries a lost broker for ever, and in silence.
_SILENCE_S = 30

# Of a record batch: its length, which counts from byte 12, and its attributes.
_read_header = struct.Struct(">8xi9xh").unpack_from
_HEADER_BYTES = 23
_COMPRESSED = 0x07
_CONTROL = 0x20


class Place(NamedTuple):
    """One partition of one topic, which goes by its name without the prefix."""

    topic: str
    partition: int


class KafkaRecord(Protocol):
    partition: int
    offset: int
    timestamp: int
    timestamp_type: int
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[str, bytes]]


Fetched = dict[Place, list[KafkaRecord]]


class Reader:
    """A consumer of committed records, in no group. `options` are aiokafka's. Use `async with`, or start and close."""

    def __init__(self, connection: Connection, **options: Any) -> None:
        self.connection = connection
        self.consumer = connection.consumer(**options)
        self._translating = connection.translating
        self._positions: dict[Place, int] = {}
        self._moved_at = 0.0

    async def start(self, topics: Iterable[str] = ()) -> None:
        """Name the `topics` that will be asked about, if no partition is to be assigned."""
        with self._translating():
            await self.consumer.start()
            if topics:
                await hooks.track_topics(self.consumer, map(self.connection.names.topic, topics))

    async def close(self) -> None:
        """Ends within seconds, even if the start failed or the broker is gone."""
        await asyncio.shield(hooks.stop(self.consumer, CLOSE_TIMEOUT_S))

    async def __aenter__(self) -> Self:
        try:
            await self.start()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def starts(self, places: Iterable[Place]) -> dict[Place, int]:
        with self._translating():
            return self._by_place(await self.consumer.beginning_offsets(self._partitions(places)))

    async def ends(self, places: Iterable[Place]) -> dict[Place, int]:
        with self._translating():
            return self._by_place(await self.consumer.end_offsets(self._partitions(places)))

    async def offsets(self, places: Sequence[Place]) -> dict[Place, range]:
        starts, ends = await self.starts(places), await self.ends(places)
        return {place: range(starts[place], ends[place]) for place in places}

    async def offsets_at(self, places: Iterable[Place], time_ms: int) -> dict[Place, int]:
        """Of the first record that was written at `time_ms` or later, where there is one."""
        with self._translating():
            found = await self.consumer.offsets_for_times(dict.fromkeys(self._partitions(places), time_ms))
        return {place: first.offset for place, first in self._by_place(found).items() if first}

    @property
    def assigned(self) -> set[Place]:
        return set(map(self.place_of, self.consumer.assignment()))

    def assign(self, starts: Mapping[Place, int]) -> None:
        """Read these partitions from these offsets, and no others."""
        self.consumer.assign(self._partitions(starts))
        for place, offset in starts.items():
            self.seek(place, offset)

    async def assign_from_now(self, places: Sequence[Place]) -> None:
        """Every record that is written after this returns will be read."""
        self.consumer.assign(self._partitions(places))
        for place, end in (await self.ends(places)).items():
            self.seek(place, end)

    def seek(self, place: Place, offset: int) -> None:
        self._positions = {}
        with self._translating():
            self.consumer.seek(self._partition(place), offset)

    def pause(self, *places: Place) -> None:
        with self._translating():
            self.consumer.pause(*self._partitions(places))

    def resume(self, *places: Place) -> None:
        with self._translating():
            self.consumer.resume(*self._partitions(places))

    async def position(self, place: Place) -> int:
        """The offset that is read next. It also passes transaction markers and aborted records."""
        with self._translating():
            return int(await self.consumer.position(self._partition(place)))

    def skip_batches_without(self, needle: bytes) -> None:
        """From now on, records that do not contain `needle` may be left out. Unpacking is most of a search's cost."""
        hooks.filter_fetches(self.consumer, partial(_batches_with, needle))

    async def poll(self, wait_ms: int, *, only: Iterable[Place] = (), max_records: int | None = None) -> Fetched:
        """The next records, waiting up to `wait_ms` for any. Nothing is awaited once they have been taken."""
        with self._translating():
            found = await self.consumer.getmany(*self._partitions(only), timeout_ms=wait_ms, max_records=max_records)
        return self._by_place(found)

    async def poll_up_to(self, ends: Mapping[Place, int], wait_ms: int) -> Fetched:
        """The next records before `ends`, which are not yet reached. Raises once nothing has come for too long."""
        fetched = await self.poll(wait_ms, only=ends)
        positions = {place: await self.position(place) for place in ends}
        if positions != self._positions:
            self._positions, self._moved_at = positions, time.monotonic()
        elif time.monotonic() - self._moved_at > _SILENCE_S:
            await self.connection.check()
            raise KafkaFailure(
                f"Kafka has sent nothing for {_SILENCE_S} s, though there is more to read.",
                fix="run `supervisor-stream doctor`: a partition may have no leader",
            )
        return {
            place: records if positions[place] <= ends[place] else [r for r in records if r.offset < ends[place]]
            for place, records in fetched.items()
        }

    async def read(self, place: Place, offsets: range) -> AsyncIterator[tuple[list[KafkaRecord], int]]:
        """The records at `offsets`, a batch at a time, each with the position after it."""
        self.assign({place: (position := offsets.start)})
        while position < offsets.stop:
            # The wait is short since a fetch of nothing but transaction markers does not end it.
            fetched = await self.poll_up_to({place: offsets.stop}, wait_ms=10)
            position = await self.position(place)
            yield fetched.get(place, []), position

    async def stream(self) -> AsyncIterator[list[KafkaRecord]]:
        """What comes on the assigned partitions, for ever: a list at least every second. Raises if Kafka is gone."""
        heard_at = time.monotonic()
        while True:
            fetched = await self.poll(1_000)
            if fetched or time.monotonic() - heard_at > _SILENCE_S:
                if not fetched:
                    await self.connection.check()
                heard_at = time.monotonic()
            yield [record for records in fetched.values() for record in records]

    def place_of(self, partition: tuple[str, int]) -> Place:
        """From a topic's full name and a partition's number."""
        return Place(partition[0].removeprefix(self.connection.prefix), partition[1])

    def _partition(self, place: Place) -> TopicPartition:
        return TopicPartition(self.connection.prefix + place.topic, place.partition)

    def _partitions(self, places: Iterable[Place]) -> list[TopicPartition]:
        return list(map(self._partition, places))

    def _by_place(self, found: Mapping[TopicPartition, Any]) -> dict[Place, Any]:
        return {self.place_of(partition): value for partition, value in found.items()}


async def places_of(connection: Connection, topic: str) -> list[Place]:
    """All of a topic's partitions. Raises if it is missing or hidden from us."""
    return [Place(topic, number) for number in range(await connection.partition_count([topic]))]


@asynccontextmanager
async def reading(connection: Connection, *, fetch_wait_ms: int = 5, **options: Any) -> AsyncIterator[Reader]:
    """A reader for a command that ends: it never skips what has expired, and a failure is traced to its cause."""
    # A fetch that waits at one partition's end delays the next request on its connection.
    reader = Reader(connection, auto_offset_reset="none", fetch_max_wait_ms=fetch_wait_ms, **options)
    async with connection.explaining(), reader:
        yield reader


def _batches_with(needle: bytes, batches: bytes, keep_markers: bool) -> bytes:
    """The batches that may contain `needle`. The last one always stays, since it moves the consumer on."""
    always = _COMPRESSED | _CONTROL if keep_markers else _COMPRESSED
    kept, size, start, last = [], len(batches), 0, None
    hit = batches.find(needle) % (size + 1)  # not found: just past the end
    while start + _HEADER_BYTES <= size:
        length, attributes = _read_header(batches, start)
        end = start + 12 + length
        if end > size or length <= 0:
            break  # a broker cuts the last batch short to fit its answer
        if hit < end or attributes & always:
            kept.append(batches[start:end])
            last = None
            if hit < end:
                hit = batches.find(needle, end) % (size + 1)
        else:
            last = start
        start = end
    if last is not None:
        kept.append(batches[last:start])
    return b"".join(kept) if kept else batches
