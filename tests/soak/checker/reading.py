"""Committed records, through librdkafka: another client than the one that wrote them."""

import json
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition

INPUTS = ("proposals", "commands", "outcomes")
CHANGELOG = "supervisor-state-changelog"
_SILENCE_S = 60


@dataclass(frozen=True)
class Subject:
    broker: str
    prefix: str
    partitions: int
    journals: Path
    limit: int
    """Of the budget `spend`, which holds each payment's `amount` against its `account`, and never resets."""
    retention_s: int
    patience_s: int
    """How far ahead the SDK's workers set `decide_by`."""
    public_key: str
    worker_key: dict[str, Any]
    executor_key: dict[str, Any]
    """As in its file. It is for every name and tenant."""
    review_above: int
    """A payment or refund of more needs a person, as every wire does."""
    canary: str
    """Part of every secret."""


def _consumer(subject: Subject, isolation: str) -> Consumer:
    return Consumer(
        {
            "bootstrap.servers": subject.broker,
            "group.id": f"{subject.prefix}checker",
            "isolation.level": isolation,
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "fetch.wait.max.ms": 10,
            "fetch.queue.backoff.ms": 10,
            "log_level": 0,
        }
    )


def ends(subject: Subject, topics: tuple[str, ...]) -> dict[tuple[str, int], int]:
    """Where each partition really ends, even behind an open transaction."""
    with closing(_consumer(subject, "read_uncommitted")) as consumer:
        return {
            (topic, number): consumer.get_watermark_offsets(TopicPartition(subject.prefix + topic, number), 30)[1]
            for topic in topics
            for number in range(subject.partitions)
        }


def read(subject: Subject, topic: str) -> Iterator[Any]:
    """Each partition in order, up to its first open transaction or its end."""
    with closing(_consumer(subject, "read_committed")) as consumer:
        unread, heard_at = set(range(subject.partitions)), time.monotonic()
        consumer.assign([TopicPartition(subject.prefix + topic, number, OFFSET_BEGINNING) for number in unread])
        while unread:
            for message in (messages := consumer.consume(5_000, 0.05)):
                if not (error := message.error()):
                    yield message
                elif error.code() == KafkaError._PARTITION_EOF:
                    unread.discard(message.partition())
            if messages:
                heard_at = time.monotonic()
            elif time.monotonic() - heard_at > _SILENCE_S:
                raise TimeoutError(f"partitions {sorted(unread)} of {topic} could not be read to their end")


def journal(subject: Subject, pattern: str) -> Iterator[dict[str, Any]]:
    for path in sorted(subject.journals.glob(pattern)):
        with path.open() as lines:
            yield from map(json.loads, lines)
