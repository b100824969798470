"""Blocking helpers for putting raw records on a real broker and reading them back. Topics go by short name."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from aiokafka import TopicPartition

from supervisor_stream.protocol import topics
from supervisor_stream.tools.dev.kafka import free_port

__all__ = ["Record", "delete_topics", "free_port", "produce", "produce_all", "read", "run", "wait_until"]


@dataclass
class Record:
    """To send, `value` and `key` may be bytes, text, None, or anything else as JSON. Once read, they are bytes."""

    value: object
    key: object = None
    headers: dict = field(default_factory=dict)
    partition: int | None = None
    offset: int | None = None
    timestamp_ms: int | None = None

    @property
    def json(self):
        return json.loads(self.value)


def run(coroutine):
    """Run a coroutine to its end, whether or not the test has an event loop of its own."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, coroutine).result()


def wait_until(condition, timeout_s=60, *, what=None, interval_s=0.05):
    """The first truthy result of `condition()`."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {timeout_s} s for {what or condition}"
        time.sleep(interval_s)
    return result


def produce(connection, topic, value, *, key=None, headers=None, partition=None):
    """Send one record, and return its partition and offset."""
    return produce_all(connection, topic, [Record(value, key, headers or {}, partition)])[0]


def produce_all(connection, topic, records):
    """Send `Record`s in order, and return each one's partition and offset."""

    async def send():
        async with connection.explaining(), _started(connection.producer(linger_ms=5)) as producer:
            sends = [
                await producer.send(
                    connection.names.topic(topic),
                    _bytes(record.value),
                    # aiokafka refuses a record with neither a key nor a value.
                    key=b"" if record.key is None and record.value is None else _bytes(record.key),
                    headers=[(name, _bytes(value)) for name, value in _pairs(record.headers)],
                    partition=record.partition,
                    timestamp_ms=record.timestamp_ms,
                )
                for record in records
            ]
            return [(sent.partition, sent.offset) for sent in await asyncio.gather(*sends)]

    return run(send())


def read(connection, topic, *, until=None, count=None, timeout_s=60, isolation_level="read_committed"):
    """A topic's committed `Record`s from its start: to its end, until `until(records)`, or until there are `count`."""
    name = connection.names.topic(topic)
    if count is not None:
        until = lambda records: len(records) >= count  # noqa: E731

    async def collect():
        partitions = [TopicPartition(name, number) for number in range(await connection.partition_count([topic]))]
        consumer = connection.consumer(
            auto_offset_reset="earliest", isolation_level=isolation_level, fetch_max_wait_ms=50
        )
        async with connection.explaining(), _started(consumer):
            consumer.assign(partitions)
            ends = {} if until else await consumer.end_offsets(partitions)
            records, deadline = [], time.monotonic() + timeout_s
            while not (until(records) if until else all([await consumer.position(p) >= ends[p] for p in ends])):
                assert time.monotonic() < deadline, (
                    f"read {len(records)} records of {name} in {timeout_s} s, and waited for more; "
                    f"the last were {repr(records[-3:])[:2000]}"
                )
                for batch in (await consumer.getmany(timeout_ms=100)).values():
                    records += [
                        Record(r.value, r.key, dict(r.headers), r.partition, r.offset, r.timestamp) for r in batch
                    ]
            return records

    return run(collect())


def delete_topics(connection, names=topics.ALL):
    """Delete those of the deployment's topics that exist."""
    from supervisor_stream.kafka.admin import connect

    admin = connect(connection)
    for future in admin.delete_topics([connection.names.topic(name) for name in names], request_timeout=30).values():
        future.exception()


class _started:
    """Unlike aiokafka's own context managers, this also closes a client whose start failed."""

    def __init__(self, client):
        self.client = client

    async def __aenter__(self):
        try:
            await self.client.start()
        except BaseException:
            await self.client.stop()
            raise
        return self.client

    async def __aexit__(self, *_):
        await self.client.stop()


def _pairs(headers):
    return headers.items() if isinstance(headers, dict) else headers


def _bytes(value):
    if value is None or isinstance(value, bytes):
        return value
    return (value if isinstance(value, str) else json.dumps(value)).encode()
