"""`topics create`."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka.admin import ConfigResource

from supervisor_stream.kafka.admin import connect
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.kafka.errors import NotAuthorized
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.tools.cluster.topics import create_topics
from tests.support.kafka import delete_topics, produce, read, run, wait_until


def setting(connection, topic, name):
    admin = connect(connection)
    (answer,) = admin.describe_configs([ConfigResource("topic", connection.names.topic(topic))]).values()
    return answer.result()[name].value


def test_it_says_what_it_created_and_is_safe_to_repeat(make_connection, command):
    connection = make_connection(create=False)
    first = command(connection, "topics", "create", "--partitions", "2", "--audit-retention", "400d")
    assert first.returncode == 0
    assert f"created  {connection.prefix}approved" in first.stdout
    assert "fewer than 3 replicas" in first.stderr
    assert setting(connection, "audit", "retention.ms") == str(400 * 86_400_000)
    produce(connection, "audit", "kept")

    again = json.loads(command(connection, "topics", "create", "--json").stdout)
    assert (again["created"], len(again["existing"]), again["partitions"]) == ([], len(topics.ALL), 2)
    assert [record.value for record in read(connection, "audit")] == [b"kept"]


def test_state_is_compacted_audit_is_kept_and_outputs_may_be_larger_than_inputs(connection):
    assert setting(connection, topics.CHANGELOG, "cleanup.policy") == "compact"
    assert setting(connection, "audit", "retention.ms") == "-1"
    produce(connection, "blocked", b"x" * 1_500_000)
    assert len(read(connection, "blocked")[0].value) == 1_500_000
    with pytest.raises(SupervisorError, match="MessageSizeTooLarge"):
        produce(connection, "proposals", b"x" * 1_500_000)


def test_another_partition_count_is_refused_and_nothing_is_created(connection):
    def missing():
        try:
            run(connection.partition_count([topics.CHANGELOG]))
        except SupervisorError:
            return True
        return False

    delete_topics(connection, [topics.CHANGELOG])
    wait_until(missing)
    with pytest.raises(SupervisorError, match="already has 4 partitions, not 8"):
        create_topics(connection, 8)

    report = create_topics(connection)
    assert (report.created, report.partitions) == ([connection.names.topic(topics.CHANGELOG)], 4)
    assert "that state is lost" in report.warnings[-1]


def test_two_at_once_both_succeed(make_connection):
    connection = make_connection(create=False)
    with ThreadPoolExecutor(2) as pool:
        reports = list(pool.map(lambda _: create_topics(connection, 1), range(2)))
    assert sorted(reports[0].created + reports[1].created) == sorted(map(connection.names.topic, topics.ALL))


def test_more_replicas_than_brokers_are_refused(make_connection):
    with pytest.raises(SupervisorError, match="Cannot keep 3 replicas on the 1 broker"):
        make_connection(replicas=3)


def test_a_user_without_the_right_is_named(roles):
    with pytest.raises(NotAuthorized, match=f"{roles['worker'].principal} is not allowed to describe the topic"):
        create_topics(roles["worker"])


def test_an_unreachable_broker_gets_one_message_and_exit_2(command):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        result = command(Connection(f"127.0.0.1:{held.getsockname()[1]}"), "topics", "create")
    assert result.returncode == 2
    assert [line.split(":")[0] for line in result.stderr.splitlines()] == ["error", "  fix"]
    assert "connection refused" in result.stderr
