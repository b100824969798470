import uuid

import pytest

from supervisor_stream import Connection
from supervisor_stream.tools.cluster.topics import create_topics
from tests.gateways.mcp.live.deployment import POLICY, TILL, Site
from tests.sdk.adapters.deployment import KEYRING
from tests.support.kafka import delete_topics
from tests.support.processor import Processor


@pytest.fixture(scope="package")
def site(kafka, tmp_path_factory):
    connection, folder = Connection(kafka.broker, "mcp."), tmp_path_factory.mktemp("mcp")
    create_topics(connection, 1)
    with Processor(connection, POLICY, folder, keyring=KEYRING) as processor:
        yield Site(processor, folder)
    delete_topics(connection)


@pytest.fixture(scope="package")
def till(site):
    """The till's tool list, with its executor running."""
    options = ["--trust-read-only", "--no-effect", "decl*", "--pass-env", "TILL_SECRET"]
    with site.executor("till", *options, "--", *TILL, site.ledger, env={"TILL_SECRET": "1"}) as executor:
        tools = site.save_tools("till", "--", *TILL, site.ledger)
        executor.wait_for("is ready")
        yield tools


@pytest.fixture
def customer():
    return uuid.uuid4().hex
