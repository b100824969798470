"""An operator who watches audit. Only a reader can say when a record was there to be read."""

import json
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from tests.soak.checker import Subject
from tests.soak.journal import Journal


def watch(subject: Subject, path: Path) -> None:
    """Notes each policy, and each acknowledgement of a halt or resume."""
    settings = {"isolation.level": "read_committed", "enable.auto.commit": False, "log_level": 0}
    hurry = {"fetch.wait.max.ms": 100, "fetch.queue.backoff.ms": 10, "reconnect.backoff.max.ms": 500}
    consumer = Consumer({"bootstrap.servers": subject.broker, "group.id": "witness", **settings, **hurry})
    consumer.assign([TopicPartition(f"{subject.prefix}audit", n, OFFSET_BEGINNING) for n in range(subject.partitions)])
    journal = Journal(path)
    while True:
        for message in consumer.consume(10_000, 0.05):
            value = b"" if message.error() else message.value()
            if b'"kind":"policy"' in value or b'"kind":"command"' in value:
                record = json.loads(value)
                place = {"partition": message.partition(), "seq": record["seq"]}
                if record["kind"] == "policy":
                    journal.write(**place, text=record["input"]["text"])
                elif record["input"]["type"] in ("halt", "resume"):
                    recalled = record.get("live_grants", {}).get("count", 0)
                    journal.write(**place, command=record["command"], recalled=recalled)
