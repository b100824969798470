import pytest

from supervisor_stream.kafka.connection import Connection
from supervisor_stream.tools.cluster.topics import create_topics
from tests.console.deployment import POLICY, Deployment, new_tenant
from tests.console.issuer import Issuer, console_process
from tests.support.kafka import delete_topics
from tests.support.processor import Processor


@pytest.fixture(scope="package")
def deployment(kafka, tmp_path_factory):
    """One processor and one console for all the tests that stop neither. Each test has a tenant of its own."""
    connection = Connection(kafka.broker, "console.")
    create_topics(connection, 4)
    with Deployment(connection) as shared:
        shared.enter_context(Processor(connection, POLICY, tmp_path_factory.mktemp("console"), keyring=shared.keyring))
        shared.serve(trace_url="https://traces.example.com/trace/{trace_id}")
        yield shared
    delete_topics(connection)


@pytest.fixture
def tenant():
    return new_tenant()


@pytest.fixture(scope="package")
def issuer():
    with Issuer() as provider:
        yield provider


@pytest.fixture(scope="package")
def console_url(deployment, issuer, tmp_path_factory):
    """A second replica, started by the real command, with OpenID Connect sign-in."""
    with console_process(deployment, issuer.url, tmp_path_factory.mktemp("replica")) as process:
        yield process.url
