"""What the processor's tests say to Kafka, and how they read the result."""

import itertools
import json
from collections import Counter

from supervisor_stream.kafka.admin import connect
from supervisor_stream.protocol import audit, topics
from tests.support.kafka import Record, produce, produce_all, read


def policy(limit=100, more=""):
    return f"""
version: 1
actions:
  pay: {{args: {{amount: number}}}}
  look: {{}}
budgets:
  - {{id: spend, action: pay, cost: args.amount, settle: result.amount, limit: {limit}}}
{more}
"""


def proposal(id, amount=10, tenant="acme", **fields):
    return {
        "id": id,
        "tenant": tenant,
        "agent": "a",
        "actions": [{"name": "pay", "args": {"amount": amount}}],
        **fields,
    }


def send(connection, *values, topic="proposals"):
    return produce_all(connection, topic, [Record(value, value["tenant"]) for value in values])


def tenant_on(partition, partitions):
    return next(name for n in itertools.count() if topics.home_partition(name := f"t{n}", partitions) == partition)


def reply_to(connection, id, state=None):
    def matching(records):
        return [r.json for r in records if r.json["id"] == id and state in (None, r.json["state"])]

    return matching(read(connection, "replies", until=matching, timeout_s=120))[-1]


def ask(connection, value):
    """The state that a proposal first reaches."""
    produce(connection, "proposals", value, key=value["tenant"])
    return reply_to(connection, value["id"])["state"]


def verdicts(connection, count):
    """Each verdict topic's values, once `count` proposals have had a reply."""
    ids, seen = set(), 0

    def answered(records):
        nonlocal seen
        ids.update(record.json["id"] for record in records[seen:])
        seen = len(records)
        return len(ids) >= count

    read(connection, "replies", until=answered, timeout_s=200)
    return {topic: [record.json for record in read(connection, topic)] for topic in topics.VERDICTS}


def assert_one_verdict_each(found, ids):
    assert Counter(verdict["id"] for values in found.values() for verdict in values) == Counter(ids)


def audited(connection):
    """The audit records, after checking that each partition's chain is whole."""
    last, found = {}, []
    for record in read(connection, "audit"):
        found.append(entry := record.json)
        seq, link = last.get(record.partition, (0, audit.CHAIN_START))
        assert (entry["seq"], entry["prev"]) == (seq, link)
        last[record.partition] = (seq + 1, audit.link(record.value))
    return found


def stored(connection, partition=0):
    state = {r.key: r.value for r in read(connection, topics.CHANGELOG) if r.partition == partition}
    return {key: json.loads(value) for key, value in state.items() if value is not None}


def delete_before(connection, topic, offset=-1, partition=0):
    """What retention does. -1 is the log's end."""
    from confluent_kafka import TopicPartition

    admin = connect(connection)
    for future in admin.delete_records([TopicPartition(connection.names.topic(topic), partition, offset)]).values():
        future.result()


def assert_stops_saying(processor, *words):
    assert processor.wait_exit() == 2, processor.report()
    message = processor.log[processor.log.rindex("error: ") :]
    assert all(word in message for word in words), message
    assert "Traceback" not in processor.log
