"""Reading the audit topic: committed records only, and with no consumer group."""

from collections.abc import AsyncGenerator, Sequence

from supervisor_stream.kafka.connection import Connection
from supervisor_stream.kafka.reader import KafkaRecord, Place, places_of, reading
from supervisor_stream.protocol import headers, topics
from supervisor_stream.tools.audit.log import Extent, Progress, Stored


class AuditTopic:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._offsets: dict[Place, range] = {}
        self.name = f"the topic {connection.names.topic(topics.AUDIT)}"

    async def extent(self) -> Extent:
        if not self._offsets:
            places = await places_of(self._connection, topics.AUDIT)
            async with reading(self._connection) as reader:
                self._offsets = await reader.offsets(places)
        expired = [place.partition for place, offsets in self._offsets.items() if offsets.start]
        return Extent(prefix=self._connection.prefix, partitions=len(self._offsets), expired=expired)

    async def read(
        self, partitions: Sequence[int] | None = None, *, containing: bytes = b"", progress: Progress | None = None
    ) -> AsyncGenerator[list[Stored], None]:
        await self.extent()
        wanted = {p: span for p, span in self._offsets.items() if span and (partitions is None or p[1] in partitions)}
        total, done, count = sum(map(len, wanted.values())), 0, 0
        async with reading(self._connection) as reader:
            if containing:
                reader.skip_batches_without(containing)
            for place, offsets in wanted.items():
                async for records, position in reader.read(place, offsets):
                    found = [_stored(r) for r in records if containing in (r.value or b"")]
                    if found:
                        yield found
                    count += len(found)
                    if progress:
                        progress((done + min(position, offsets.stop) - offsets.start) / total, count)
                done += len(offsets)


def _stored(record: KafkaRecord) -> Stored:
    stored = Stored(record.partition, record.offset, record.value or b"")
    for name, value in record.headers:
        if name == headers.SIGNATURE:
            stored.signature = value
        elif name == headers.KEY:
            stored.generation = value
    return stored
