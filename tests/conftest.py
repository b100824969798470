"""A real broker for the tests that need one, and a clean environment for all."""

import itertools
import os

import pytest

pytest_plugins = ["tests.support.command_line", "tests.support.processor"]

_BROKER_FIXTURES = {"kafka", "secured_kafka"}
# These say where Kafka's jars come from, not how the product behaves.
_KEPT_VARIABLES = {"SUPERVISOR_CACHE_DIR", "SUPERVISOR_MAVEN_MIRROR"}
_deployments = itertools.count(1)


def pytest_configure():
    for name in [name for name in os.environ if name.startswith("SUPERVISOR_") and name not in _KEPT_VARIABLES]:
        del os.environ[name]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if _BROKER_FIXTURES.intersection(getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.broker)


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """One plain broker that all tests share. A test that stops a broker starts its own."""
    from supervisor_stream.tools.dev.kafka import LocalKafka

    broker = LocalKafka(tmp_path_factory.mktemp("kafka"), properties={"log.segment.delete.delay.ms": 1000}).start()
    yield broker
    broker.kill()


@pytest.fixture
def make_connection(kafka):
    """Makes deployments under fresh prefixes: `make_connection(partitions=12)`, or `create=False` for no topics."""
    from supervisor_stream.kafka.connection import Connection
    from supervisor_stream.tools.cluster.topics import create_topics
    from tests.support.kafka import delete_topics

    made = []

    def make(partitions=4, *, create=True, **options):
        made.append(connection := Connection(kafka.broker, f"t{next(_deployments)}."))
        if create:
            create_topics(connection, partitions, **options)
        return connection

    yield make
    for connection in made:
        delete_topics(connection)


@pytest.fixture
def connection(make_connection):
    """A deployment of this test's own, whose topics have 4 partitions."""
    return make_connection()


@pytest.fixture(scope="session")
def secured_kafka(tmp_path_factory):
    """One shared broker with TLS, SASL and ACLs. `secured_kafka.deploy()` gives a connection for each role."""
    from tests.support.kafka_secured import SecuredKafka

    with SecuredKafka(tmp_path_factory.mktemp("secured-kafka")) as broker:
        yield broker
