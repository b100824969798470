"""No input stops a partition, and no mistake at start-up ends in a traceback or a hang."""

import dataclasses
import json
import socket
import subprocess
import sys

import psutil
import pytest
from aiokafka.producer import message_accumulator
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy
from confluent_kafka.cimpl import NewPartitions

from supervisor_stream.kafka.admin import connect
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.protocol import topics
from supervisor_stream.tools.cluster.acls import Holder, needed_by
from tests.processor.story import ask, assert_stops_saying, audited, policy, proposal, reply_to
from tests.support.kafka import Record, free_port, produce_all, read, run, wait_until

GARBAGE = [
    b"not json",
    None,
    b"",
    b"\xff\xfe",
    b"[]",
    b'{"id": 7, "agent": [], "actions": {}}',
    b'{"id": "a", "id": "b"}',
    b"[" * 100_000,
    b'{"id": "' + b"x" * 900_000 + b'"}',
]


def test_garbage_on_each_input_is_recorded_and_the_next_record_is_handled(make_connection, start_processor):
    connection = make_connection(partitions=1)
    processor = start_processor(connection, policy())
    for topic in topics.INPUTS:
        produce_all(connection, topic, [Record(value, headers={"traceparent": None}) for value in GARBAGE])

    assert ask(connection, proposal("sound")) == "approved"
    read(connection, "audit", count=3 * len(GARBAGE) + 2)
    refused = {record["source"]: record["reason"] for record in audited(connection) if record["kind"] == "invalid"}
    assert refused.keys() == {f"{topic}/0/{offset}" for topic in topics.INPUTS for offset in range(len(GARBAGE))}
    assert all(refused.values())
    assert len(read(connection, "blocked")) == len(GARBAGE)
    assert "closed for now" not in processor.log


class NotUtf8(str):
    def encode(self, *_):
        return b"\xff\xfe"


def test_records_are_read_whatever_their_compression_or_header_names(make_connection, start_processor, monkeypatch):
    connection, ids = make_connection(partitions=1), []

    async def send_with(codec, header_name):
        async with connection.producer(compression_type=codec) as producer:
            batch = producer.create_batch()
            for name in ("plain", header_name, "plain"):
                ids.append(f"p{len(ids)}")
                value = json.dumps(proposal(ids[-1], 1, intent="compress me " * 50)).encode()
                batch.append(timestamp=None, key=None, value=value, headers=[(name, b"value")])
            await (await producer.send_batch(batch, connection.names.topic("proposals"), partition=0))

    for codec in (None, "gzip", "snappy", "lz4", "zstd"):
        run(send_with(codec, "plain"))
    # aiokafka's compiled writer takes nothing but a true `str`.
    monkeypatch.setattr(message_accumulator, "DefaultRecordBatchBuilder", _DefaultRecordBatchBuilderPy)
    for codec in (None, "gzip"):
        run(send_with(codec, NotUtf8("xx")))
    start_processor(connection, policy())

    reply_to(connection, ids[-1])
    assert [reply.json["id"] for reply in read(connection, "replies")] == ids
    assert len(read(connection, "approved")) == len(ids)


def test_a_bug_in_the_core_is_logged_by_its_place_and_never_its_text(make_connection, start_processor):
    bug = """
    from supervisor_stream.core import intake
    admit = intake.admit
    def broken(ctx, read):
        if b"hunter2" in read.compact:
            raise ValueError(read.compact.decode())
        return admit(ctx, read)
    intake.admit = broken
    """
    connection = make_connection(partitions=1)
    processor = start_processor(connection, policy().replace("look: {}", "look: {sensitive: [pin]}"), prelude=bug)
    assert ask(connection, proposal("unlucky", intent="hunter2")) == "blocked"
    assert ask(connection, proposal("next")) == "approved"

    processor.wait_log("The core failed")
    assert processor.events("The core failed")[0]["error"] == "ValueError"
    assert "hunter2" not in processor.log
    assert "With no keyring, `sensitive` arguments" in processor.log


def test_a_bad_policy_with_none_stored_is_named(make_connection, start_processor):
    connection = make_connection(partitions=1)
    processor = start_processor(connection, policy().replace("limit", "limt"), wait=False)
    assert_stops_saying(processor, "policy.yaml:7", "limt", "fix:")
    assert read(connection, topics.CHANGELOG) == []


def test_missing_topics_and_unequal_counts_are_named(make_connection, start_processor):
    missing = start_processor(make_connection(create=False), policy(), wait=False)
    connection = make_connection(partitions=1)
    admin = connect(connection)
    for future in admin.create_partitions([NewPartitions(connection.names.topic("commands"), 2)]).values():
        future.result()
    unequal = start_processor(connection, policy(), wait=False)

    assert_stops_saying(missing, "does not have the topics", "topics create")
    assert_stops_saying(unequal, "same number of partitions", "commands` has 2")


def test_an_unreachable_broker_and_a_taken_port_are_named(start_processor):
    nowhere = Connection(f"127.0.0.1:{free_port()}")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        crowded = start_processor(nowhere, policy(), args=["--web-port", str(port)], wait=False)
        assert_stops_saying(start_processor(nowhere, policy(), wait=False), "Cannot reach Kafka", nowhere.broker)
        assert_stops_saying(crowded, f"Cannot listen on 127.0.0.1:{port}")


def test_without_a_keyring_it_must_be_told_to_run_unsigned_and_serves_only_if_asked(make_connection, tmp_path):
    connection = make_connection(partitions=1)
    (tmp_path / "policy.yaml").write_text(policy())
    command = [sys.executable, "-m", "supervisor_stream", "run", "--policy", "policy.yaml"]
    command += ["--broker", connection.broker, "--prefix", connection.prefix]
    refused = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert refused.returncode == 2
    assert "no keyring" in refused.stderr and "--unsigned" in refused.stderr

    with psutil.Popen([*command, "--unsigned"], cwd=tmp_path) as process:
        try:
            assert ask(connection, proposal("p")) == "approved"
            assert not [link for link in process.net_connections() if link.status == "LISTEN"]
            assert [path.name for path in tmp_path.iterdir()] == ["policy.yaml"]
            process.send_signal(2)
            wait_until(lambda: process.poll() is not None)
            assert process.poll() == 0
        finally:
            if process.poll() is None:
                process.kill()


@pytest.mark.parametrize("withheld", ["approved", "supervisor", "supervisor-0"])
def test_a_missing_acl_is_named_with_its_principal(secured_kafka, start_processor, withheld):
    prefix = secured_kafka.deploy(partitions=1)["admin"].prefix
    (connection,) = secured_kafka.add_users([f"{prefix}nearly"], prefix)
    acls = needed_by(Holder("processor", connection.username), connection.names, 1)
    # It may still see the resource, so that only using it would show what is missing.
    secured_kafka.grant(
        [dataclasses.replace(a, operation="Describe") if a.resource.name == prefix + withheld else a for a in acls]
    )

    processor = start_processor(connection, policy(), wait=False)
    assert_stops_saying(processor, connection.principal, f"`{prefix}{withheld}`")


def test_the_generated_acls_are_enough(secured_kafka, start_processor):
    roles = secured_kafka.deploy(partitions=2)
    processor = start_processor(roles["processor"], policy())
    assert ask(roles["worker"], proposal("p")) == "approved"
    assert processor.stop() == 0
