"""Connecting: each mistake is named at once, and secrets stay secret."""

import asyncio
import logging
import socket
import socketserver
import threading
from contextlib import contextmanager
from dataclasses import replace

import pytest
from aiokafka.errors import KafkaError
from confluent_kafka.admin import NewPartitions

from supervisor_stream.kafka import probe
from supervisor_stream.kafka.admin import connect
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.kafka.errors import BrokerUnreachable, NotAuthorized, TopicsMissing
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.tools.cluster.acls import Holder, needed_by_all
from supervisor_stream.tools.cluster.topics import create_topics
from supervisor_stream.tools.dev.kafka import LocalKafka
from tests.support.kafka import produce, read, run
from tests.support.kafka_certificates import Authority

BROKER = "127.0.0.1:9092"


@pytest.fixture(scope="module")
def roles(secured_kafka):
    return secured_kafka.deploy(executors=["payments"])


def failure_to_start(connection):
    """What a caller who starts a client and explains its failure would show."""

    async def start():
        producer = connection.producer()
        try:
            with pytest.raises(KafkaError) as raised:
                await producer.start()
        finally:
            await producer.stop()
        return connection.explain(raised.value)

    return run(start())


def refusal(connection):
    error = failure_to_start(connection)
    assert not isinstance(error, BrokerUnreachable), "this would be retried"
    return str(error)


@contextmanager
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@contextmanager
def server_that_says(answer):
    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(4096)
            self.request.sendall(answer)

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_address[1]}"
        server.shutdown()


def test_a_child_process_gets_the_same_connection_and_no_repr_shows_the_password():
    connection = Connection(f"{BROKER}, [::1]:9093", "prod.", tls=True, username="ana", password="hunter2")
    inherited = {"SUPERVISOR_KAFKA_PASSWORD_FILE": "another", "SUPERVISOR_KAFKA_CA_FILE": "another"}
    assert Connection.from_env(environ=inherited | connection.env()) == connection
    assert "hunter2" not in repr(connection) + repr(connection.peer)


def test_arguments_win_over_the_environment(monkeypatch):
    monkeypatch.setenv("SUPERVISOR_BROKER", "127.0.0.1:1")
    monkeypatch.setenv("SUPERVISOR_PREFIX", "env.")
    assert Connection.from_env() == Connection("127.0.0.1:1", "env.")
    assert Connection.from_env(BROKER, "") == Connection(BROKER, "")


@pytest.mark.parametrize(
    ("variables", "said"),
    [
        ({"BROKER": ""}, "No Kafka broker is set"),
        ({"BROKER": "localhost"}, "HOST:PORT"),
        ({"BROKER": "localhost:99999"}, "HOST:PORT"),
        ({"BROKER": "kafka://ana:hunter2@localhost:9092"}, "no scheme"),
        ({"PREFIX": "a b"}, "cannot be part of a topic name"),
        ({"KAFKA_TLS": "maybe"}, "`true` or `false`"),
        ({"KAFKA_USERNAME": "ana"}, "has no password"),
        ({"KAFKA_PASSWORD": "hunter2"}, "needs a user name"),
        ({"KAFKA_USERNAME": "ana", "KAFKA_PASSWORD": "hunter2", "KAFKA_PASSWORD_FILE": "x"}, "two passwords"),
        ({"KAFKA_USERNAME": "ana", "KAFKA_PASSWORD_FILE": "absent"}, "password from absent: No such file"),
        ({"KAFKA_SASL_MECHANISM": "GSSAPI"}, "not supported"),
        ({"KAFKA_CA_FILE": "absent.pem"}, "absent.pem: No such file"),
        ({"KAFKA_CERT_FILE": __file__}, "not valid PEM"),
        ({"KAFKA_KEY_FILE": "key.pem"}, "without its certificate"),
    ],
)
def test_bad_settings_are_named_before_anything_connects(variables, said):
    environ = {f"SUPERVISOR_{name}": value for name, value in ({"BROKER": BROKER} | variables).items()}
    with pytest.raises(SupervisorError, match=said) as raised:
        Connection.from_env(environ=environ).client_options()
    assert "hunter2" not in str(raised.value)


def test_a_broker_that_is_down_hangs_up_or_is_silent_is_worth_retrying(monkeypatch):
    with closed_port() as port:
        down = failure_to_start(Connection(f"127.0.0.1:{port}"))
    with server_that_says(b"") as address:
        hung_up = failure_to_start(Connection(address))
        hung_up_on_tls = failure_to_start(Connection(address, tls=True))
    monkeypatch.setattr(probe, "_TIMEOUT_S", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        silent = failure_to_start(Connection(f"127.0.0.1:{listener.getsockname()[1]}"))

    assert {type(error) for error in (down, hung_up, hung_up_on_tls, silent)} == {BrokerUnreachable}
    assert f"127.0.0.1:{port}: connection refused" in down.message
    assert "closed the connection" in hung_up.message
    assert "no answer in time" in silent.message


def test_a_web_server_is_not_taken_for_kafka():
    with server_that_says(b"HTTP/1.1 400 Bad Request\r\n\r\n") as address:
        assert "is not Kafka" in refusal(Connection(address))


async def test_one_live_address_among_several_is_enough(connection):
    with closed_port() as port:
        several = replace(connection, broker=f"127.0.0.1:{port},{connection.broker}")
        assert await several.partition_count(topics.ALL) == 4


async def test_missing_topics_and_unequal_counts_are_named(connection):
    with pytest.raises(TopicsMissing, match=r"(?s)`typo\.audit`.*topics create .* --prefix typo\."):
        await replace(connection, prefix="typo.").partition_count(["audit"])

    admin, name = connect(connection), connection.names.topic("replies")
    admin.create_partitions([NewPartitions(name, 5)])[name].result()
    async with asyncio.timeout(60):
        while await connection.partition_count(["replies"]) != 5:
            await asyncio.sleep(0.05)
    with pytest.raises(SupervisorError, match="replies` has 5"):
        await connection.partition_count(topics.ALL)


async def test_consumers_do_not_see_an_aborted_record(connection):
    name = connection.names.topic("approved")
    async with connection.producer(transactional_id=connection.names.transactional_id(0)) as producer:
        await producer.begin_transaction()
        await producer.send_and_wait(name, b"aborted", partition=0)
        await producer.abort_transaction()
        async with producer.transaction():
            await producer.send_and_wait(name, b"committed", partition=0)
    async with connection.consumer(auto_offset_reset="earliest") as consumer:
        consumer.subscribe([name])
        assert (await consumer.getone()).value == b"committed"
    assert [record.value for record in read(connection, "approved")] == [b"committed"]


@pytest.mark.broker
async def test_clients_create_no_topic_and_notice_a_wrong_advertised_address(tmp_path):
    kafka = LocalKafka(tmp_path, properties={"auto.create.topics.enable": True})
    with kafka:
        connection = Connection(kafka.broker)
        async with connection.producer() as producer, connection.consumer() as consumer:
            consumer.subscribe(["proposals"])
            await consumer._client.force_metadata_update()
            await producer.client.add_topic("replies")
        # This would refuse if the broker had made those two, with its one partition.
        assert len(create_topics(connection, 2).created) == len(topics.ALL)

    with closed_port() as kafka.advertised_port, kafka, pytest.raises(BrokerUnreachable, match="advertised"):
        await Connection(f"127.0.0.1:{kafka.port}").check()


def test_every_way_of_signing_in_works_for_records_and_for_administration(secured_kafka):
    users = [
        *secured_kafka.add_users(["scram-256"], "ways.", "SCRAM-SHA-256"),
        *secured_kafka.add_users(["scram-512"], "ways.", "SCRAM-SHA-512"),
        secured_kafka.as_plain_user("plain", "ways."),
        secured_kafka.as_certificate("ana", "ways."),
    ]
    assert users[-1].principal == "User:CN=ana"
    holders = [Holder(role, user.principal.removeprefix("User:")) for user in users for role in ("admin", "auditor")]
    secured_kafka.grant(needed_by_all(holders, users[0].names, 1))
    for user in users:
        assert create_topics(user, 1).partitions == 1
        produce(user, "audit", user.principal)
    assert [record.value.decode() for record in read(users[-1], "audit")] == [user.principal for user in users]


def test_a_wrong_password_names_the_user(secured_kafka, roles):
    for user in (roles["worker"], secured_kafka.as_plain_user("plain")):
        said = refusal(replace(user, password="hunter2", password_file=None))
        assert f"refused the password of {user.principal}" in said
        assert "hunter2" not in said


def test_no_password_is_logged_even_at_debug(secured_kafka, caplog):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "aiokafka")  # a command that ran in this process may have silenced it
    create_topics(replace(secured_kafka.root, prefix="logged."), 1)
    assert "Request to" in caplog.text
    assert secured_kafka.root.password not in caplog.text


def test_certificates_that_are_not_trusted_are_named(secured_kafka, roles, tmp_path):
    stranger = Authority(tmp_path, "another-ca")
    cert_file, key_file = stranger.issue("eve")
    anonymous = Connection(secured_kafka.mtls_broker, ca_file=secured_kafka.authority.ca_file)

    assert "is not trusted" in refusal(replace(roles["worker"], ca_file=stranger.ca_file))
    assert "wants a client certificate" in refusal(anonymous)
    assert "refused the certificate of User:CN=eve" in refusal(
        replace(anonymous, cert_file=cert_file, key_file=key_file)
    )


def test_settings_that_do_not_fit_the_listener_are_named(kafka, roles):
    worker = roles["worker"]
    assert "expects TLS" in refusal(replace(worker, tls=False, ca_file=None))
    assert "wants clients to sign in" in refusal(Connection(worker.broker, ca_file=worker.ca_file))
    assert "does not use TLS" in refusal(Connection(kafka.broker, tls=True))
    assert "does not use SASL" in refusal(Connection(kafka.broker, username="ana", password="hunter2"))


async def test_a_missing_acl_names_the_principal_and_the_resource(roles):
    worker = roles["worker"]
    who = f"{worker.principal} is not allowed to use the"

    with pytest.raises(NotAuthorized, match=f"{who} topic `{worker.prefix}audit`"):
        await worker.partition_count(["replies", "audit"])

    consumer, producer = worker.consumer(group_id="mine"), worker.producer(transactional_id="mine")
    consumer.subscribe([worker.names.topic("replies")])
    try:
        with pytest.raises(NotAuthorized, match=f"{who} group `mine`"):
            async with worker.explaining():
                await consumer.start()
                await consumer.getone()
        with pytest.raises(NotAuthorized, match=f"{who} transactional id `mine`"):
            async with worker.explaining():
                await producer.start()
    finally:
        await consumer.stop()
        await producer.stop()
