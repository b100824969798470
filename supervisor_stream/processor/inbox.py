"""A partition's inputs that are fetched and not yet judged, and whether judging has caught up with the log."""

import asyncio
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Mapping
from itertools import accumulate, islice

from supervisor_stream.core.context import Input
from supervisor_stream.kafka.feed import Feed
from supervisor_stream.kafka.reader import LOG_APPEND_TIME, KafkaRecord, Place
from supervisor_stream.processor.metadata import Metadata
from supervisor_stream.protocol import topics

# Fetching stops at either limit, so an inbox holds at most this and one more fetch.
FULL_RECORDS = 4_000
FULL_BYTES = 2 * 1024 * 1024


def _size(record: KafkaRecord) -> int:
    size = len(record.value or b"") + len(record.key or b"")
    for name, value in record.headers:
        size += len(name) + len(value or b"")
    return size


class Inbox:
    """One input topic of one partition."""

    def __init__(self, feed: Feed, topic: str, partition: int) -> None:
        self.topic = topic
        self.place = Place(topic, partition)
        self.records: deque[Input] = deque()
        self._feed = feed
        self._progress = feed.progress(self.place)
        self._sizes: deque[int] = deque()
        self._bytes = 0
        self._full = False

    @property
    def offset(self) -> int:
        """Everything before this has been judged."""
        return self.records[0].offset if self.records else self._progress.position

    @property
    def end(self) -> int:
        """As of the last fetch."""
        return self._progress.highwater or 0

    def add(self, records: list[KafkaRecord]) -> None:
        sizes = [_size(record) for record in records]
        self.records += [
            Input(
                self.topic, r.value, r.headers, r.offset, r.timestamp if r.timestamp_type == LOG_APPEND_TIME else None
            )
            for r in records
        ]
        self._sizes += sizes
        self._bytes += sum(sizes)
        if not self._full and (len(self.records) >= FULL_RECORDS or self._bytes >= FULL_BYTES):
            self._throttle(True)

    def peek(self, max_records: int, max_bytes: int) -> list[Input]:
        """At least one record, however large."""
        fit = bisect_left(list(accumulate(islice(self._sizes, max_records))), max_bytes) + 1
        return list(islice(self.records, min(fit, max_records)))

    def drop(self, count: int) -> None:
        """These have been judged."""
        for _ in range(count):
            self.records.popleft()
            self._bytes -= self._sizes.popleft()
        if self._full and len(self.records) < FULL_RECORDS // 2 and self._bytes < FULL_BYTES // 2:
            self._throttle(False)

    def _throttle(self, full: bool) -> None:
        self._full = full
        self._feed.throttle(self.place, full)


class LogEnds:
    """Where `commands` and `outcomes` ended at `at_ms`, to tell when all that was in them then has been applied.

    Empty inboxes do not show it: the records may not have been fetched yet. So the broker is asked, and only once,
    or a steady stream would keep the ends out of reach.
    """

    def __init__(self, metadata: Metadata, partition: int, at_ms: int, on_answer: Callable[[], None]) -> None:
        self.at_ms = at_ms
        self._ends = asyncio.create_task(metadata.ends((topics.COMMANDS, topics.OUTCOMES), partition))
        self._ends.add_done_callback(lambda _: on_answer())

    def reached(self, inboxes: Mapping[str, Inbox]) -> bool:
        """Raises if the broker did not answer."""
        return self._ends.done() and all(inboxes[topic].offset >= end for topic, end in self._ends.result().items())

    def commands_reached(self, inboxes: Mapping[str, Inbox]) -> bool:
        return self._ends.done() and inboxes[topics.COMMANDS].offset >= self._ends.result()[topics.COMMANDS]

    def abandon(self) -> None:
        self._ends.cancel()
