"""Today's programs take over the topics that the release left, or start from its export."""

import asyncio
import json
import shlex
from datetime import UTC, datetime

import pytest
from aiokafka import TopicPartition

from supervisor_stream import Executor, Worker
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.processor.checkpoint import CHECKPOINT_KEY
from supervisor_stream.processor.metadata import describe_topics
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.tools.cluster.topics import create_topics
from tests.compatibility.samples import (
    KEYRING,
    PARTITIONS,
    POLICY,
    PREFIX,
    SAMPLES,
    SOON_AFTER,
    approval,
    recorded,
    signature,
)
from tests.support.kafka import delete_topics, produce, produce_all, read
from tests.support.programs import COMMAND, run


async def write_at_their_offsets(connection, topic, records):
    """The gaps between the offsets were commit markers, so a commit goes in each."""
    async with connection.producer(transactional_id=f"{PREFIX}samples") as producer:
        await producer.begin_transaction()
        for record, following in zip(records, [*records[1:], None], strict=True):
            written = await producer.send_and_wait(
                connection.names.topic(topic),
                record.value,
                record.key,
                record.partition,
                headers=list(record.headers.items()),
            )
            assert written.offset == record.offset
            if following is None or following.offset != record.offset + 1:
                await producer.commit_transaction()
                await producer.begin_transaction()
        await producer.commit_transaction()


def changelog_for(connection):
    """Only the broker can choose a topic's id, so the checkpoints are given those of the new topics."""
    records, facts = recorded(topics.CHANGELOG), describe_topics(connection, as_processor=False)
    for record in records:
        if record.key == CHECKPOINT_KEY:
            for topic, id in record.json["topic_ids"].items():
                record.value = record.value.replace(id.encode(), facts[topic].id.encode())
    return records


@pytest.fixture
async def released(kafka):
    """The deployment as the release left it. Signatures cover the prefix, so only one test can use this."""
    connection = Connection(kafka.broker, PREFIX)
    create_topics(connection, PARTITIONS)
    produce_all(connection, topics.CHANGELOG, changelog_for(connection))
    for topic in (*topics.INPUTS, topics.APPROVED, topics.AUDIT):
        await write_at_their_offsets(connection, topic, recorded(topic))
    for name, marks in json.loads((SAMPLES / "marks.json").read_text()).items():
        places = [TopicPartition(connection.names.topic(topics.APPROVED), number) for number in range(PARTITIONS)]
        async with connection.consumer(group_id=connection.names.executor_group(name)) as consumer:
            consumer.assign(places)
            await consumer.commit({p: (m["offset"], m["metadata"]) for p, m in zip(places, marks, strict=True)})
    yield connection
    delete_topics(connection)


def worker(connection, agent="support-7", tenant="acme"):
    return Worker(agent, tenant, connection=connection, key=SAMPLES / "worker.key")


def now():
    """A partition's time never goes back, even on a machine whose date is before the samples'."""
    return max(datetime.now(UTC), datetime.fromisoformat(SOON_AFTER))


def key_issued_again(connection, directory):
    """By the command that an executor names when it is started with the release's key."""
    with pytest.raises(SupervisorError, match="from before grants were sealed") as refusal:
        Executor("payments", connection=connection, key=SAMPLES / "executor.key")
    _, *words = shlex.split(refusal.value.fix.split("`")[1])
    run(*COMMAND, *words, "--keyring", KEYRING, "--out", directory / "executor.key")
    return directory / "executor.key"


async def test_an_upgrade_finishes_the_open_work_and_runs_nothing_twice(released, start_processor, tmp_path):
    start_processor(released, POLICY, keyring=KEYRING)
    ran, key = [], key_issued_again(released, tmp_path)
    payments = Executor("payments", connection=released, key=key)
    mail = Executor("mail", connection=released, key=key, at_least_once=True)

    async def handle(grant):
        ran.append((grant.id, grant.args))

    payments.fallback(handle)
    mail.fallback(handle)
    async with payments, mail, worker(released) as agent:
        for id in ("waiting", "sending"):
            assert (await agent.wait(id, timeout=120)).ok
        vote = {"id": "second", "type": "review", "tenant": "acme"} | approval("secret", "second-reviewer", "security")
        headers = signature(topics.COMMANDS, encode(vote))
        await asyncio.to_thread(produce, released, topics.COMMANDS, encode(vote), key="acme", headers=headers)
        assert (await agent.wait("secret", timeout=120)).ok
        assert (await agent.status("running", timeout=120)).state == "approved"

    # No grant in the log has expired, so only the marks keep the fourteen that were taken from running again.
    assert sorted(ran) == [
        ("secret", {"user": "u-1", "password": "made-up-secret"}),
        ("sending", {}),
        ("waiting", {"customer": "c-5", "amount": 20}),
    ]
    judged = [record.json["source"] for record in read(released, topics.AUDIT) if "source" in record.json]
    assert len(judged) == len(set(judged))

    verify = [
        "audit",
        "verify",
        "--strict",
        "--public-keys",
        SAMPLES / "public.json",
        "--heads",
        SAMPLES / "heads.json",
    ]
    assert "Intact" in run(*COMMAND, *verify, env=released.env())
    story = run(*COMMAND, "explain", "secret", env=released.env())
    assert "first-reviewer" in story and "second-reviewer" in story and "Result: succeeded" in story
    run(*COMMAND, "backtest", "--policy", POLICY, "--fail-on-change", "--jobs", "1", env=released.env())


async def test_the_state_export_moves_to_a_new_deployment_with_no_halt_of_its_own(make_connection, start_processor):
    connection = make_connection(partitions=3)
    words = ["state", "import", SAMPLES / "state-export.jsonl", "--keyring", KEYRING, "--json"]
    imported = json.loads(run(*COMMAND, *words, env=connection.env()))
    assert (imported["halted"], imported["blocked"]) == ({}, 0)
    start_processor(connection, POLICY, keyring=KEYRING)

    async def objections(agent, tenant, customer):
        async with worker(connection, agent, tenant) as asking:
            plan = [("refund", {"customer": customer, "amount": 5})]
            reply = await asking.propose(plan, created_at=now(), timeout=120)
        return [finding.rule for finding in reply.findings]

    assert await objections("support-7", "acme", "c-9") == []
    assert await objections("support-7", "globex", "c-1") == ["second-refund"]
    assert await objections("rogue-1", "acme", "c-8") == ["halt"]
    assert await objections("retired", "globex", "c-8") == ["halt"]
    async with worker(connection) as agent:
        states = [(await agent.status(id, timeout=120)).state for id in ("large", "running", "unsure")]
    assert states == ["escalated", "approved", "unknown"]
