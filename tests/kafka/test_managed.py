"""A broker that someone else runs: it has rules for topics, takes 1 MB, compacts eagerly and forgets idle ids."""

import asyncio
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from aiokafka import TopicPartition

from supervisor_stream.kafka import hooks
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.kafka.reader import Place, reading
from supervisor_stream.processor.writer import ChangelogMoved, Writer
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.tools.cluster.doctor import examine
from supervisor_stream.tools.cluster.topics import create_topics
from supervisor_stream.tools.dev import kafka as local
from tests.processor.story import ask, policy, proposal
from tests.support.kafka import produce

pytestmark = pytest.mark.broker
ID_EXPIRY_S = 2


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    if not (shutil.which("javac") or os.environ.get("CI")):
        pytest.skip("javac is not on PATH")
    directory, jars = tmp_path_factory.mktemp("managed"), local.classpath()
    source = Path(__file__).with_name("TopicRules.java")
    subprocess.run(["javac", "-proc:none", "-cp", jars, "-d", directory / "rules", source], check=True)
    properties = {
        "create.topic.policy.class.name": "TopicRules",
        "message.max.bytes": 1_000_000,
        "transactional.id.expiration.ms": ID_EXPIRY_S * 1000,
        "transaction.remove.expired.transaction.cleanup.interval.ms": 100,
        "log.cleaner.backoff.ms": 50,
    }
    command, node = local.java_command, local.LocalKafka(directory / "kafka", properties=properties)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(local, "java_command", lambda jars, *a, **k: command(f"{jars}:{directory}/rules", *a, **k))
        node.start()
    yield node.broker
    node.kill()


def deployed(broker, prefix, **options):
    create_topics(connection := Connection(broker, prefix), 1, **options)
    return connection


async def add_a_marker(connection):
    """A transaction with no record leaves only its marker."""
    async with connection.producer(transactional_id="markers") as producer:
        changelog = TopicPartition(connection.names.topic(topics.CHANGELOG), 0)
        async with producer.transaction():
            producer._txn_manager.maybe_add_partition_to_txn(changelog)
        # The next transaction can begin only once that marker is written.
        async with producer.transaction():
            producer._txn_manager.maybe_add_partition_to_txn(TopicPartition(connection.names.topic("revise"), 0))


def test_settings_that_are_refused_by_name_are_left_out_and_reported(broker):
    report = create_topics(Connection(broker, "named."), 1)
    assert len(report.created) == len(topics.ALL)
    assert [warning.split()[0] for warning in report.warnings[:2]] == [
        "max.message.bytes",
        "unclean.leader.election.enable",
    ]
    assert "topic.message_size" not in {finding.check for finding in examine(Connection(broker, "named.")).findings}


def test_a_setting_that_is_refused_vaguely_can_be_left_out_and_doctor_says_what_that_risks(broker):
    connection = Connection(broker, "vague.")
    with pytest.raises(SupervisorError, match=r"(?s)Not allowed.*--leave-out"):
        create_topics(connection, 1)
    assert len(create_topics(connection, leave_out=["message.timestamp.type"]).created) == len(topics.INPUTS)
    assert "topic.timestamps" in {finding.check for finding in examine(connection).findings}


def test_the_changelog_is_never_made_without_compaction(broker):
    with pytest.raises(SupervisorError, match=r"cleanup\.policy must be delete"):
        deployed(broker, "basic.")
    with pytest.raises(SupervisorError, match="not a setting that can be left out"):
        deployed(broker, "basic.", leave_out=["cleanup.policy"])


async def test_further_markers_are_no_loss_but_a_record_among_them_is(broker):
    connection = deployed(broker, "markers.")
    writer = Writer(connection, 0)
    try:
        await writer.fence()
        first = await writer.barrier()
        await add_a_marker(connection)
        assert await writer.barrier() == first + 3

        await add_a_marker(connection)
        produce(connection, topics.CHANGELOG, b"{}", key=b"stray")
        with pytest.raises(ChangelogMoved):
            await writer.barrier()
    finally:
        await writer.close()


async def test_a_marker_that_compaction_has_emptied_is_read_past(broker):
    eager = {"segment.ms": "1", "delete.retention.ms": "0", "min.cleanable.dirty.ratio": "0"}
    connection = deployed(broker, "emptied.", settings={topics.CHANGELOG: eager})
    name, place = connection.names.topic(topics.CHANGELOG), Place(topics.CHANGELOG, 0)
    await add_a_marker(connection)
    async with connection.producer() as producer, asyncio.timeout(60):
        while True:
            await producer.send_and_wait(name, b"last", b"key")
            first = (await hooks._batches_from(producer, TopicPartition(name, 0), 0))[0]
            if first.is_control_batch and not list(first):
                break
            await asyncio.sleep(0.05)

    async with reading(connection) as reader:
        offsets = (await reader.offsets([place]))[place]
        assert {record.value async for records, _ in reader.read(place, offsets) for record in records} == {b"last"}


def test_an_idle_partition_keeps_its_transactional_id(broker, start_processor):
    connection = deployed(broker, "kept.")
    hurried = "from supervisor_stream.processor import session; session.IDLE_CHECKPOINT_S = session.IDLE_COMMIT_S = 0.2"
    processor = start_processor(connection, policy(), prelude=hurried)
    time.sleep(ID_EXPIRY_S + 0.5)
    assert ask(connection, proposal("late")) == "approved"
    assert "has dropped" not in processor.log


def test_a_partition_whose_transactional_id_was_dropped_reopens_quietly(broker, start_processor):
    connection = deployed(broker, "idle.")
    processor = start_processor(connection, policy(limit=15))
    assert ask(connection, proposal("first")) == "approved"
    time.sleep(ID_EXPIRY_S + 0.5)
    assert ask(connection, proposal("second")) in ("blocked", "revise")

    assert "the broker has dropped this idle transactional id" in processor.log
    assert {event["level"] for event in processor.events('"level"') if "unsigned" not in str(event)} == {"info"}
    assert "Traceback" not in processor.log
