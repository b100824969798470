import pytest

from supervisor_stream import Connection, Executor
from supervisor_stream.sdk.worker.blocking import LoopThread
from supervisor_stream.tools.cluster.topics import create_topics
from tests.gateways.sidecar.deployment import KEYRING, POLICY, Sidecar
from tests.support.kafka import delete_topics
from tests.support.processor import Processor


@pytest.fixture(scope="module")
def processor(kafka, tmp_path_factory, request):
    create_topics(connection := Connection(kafka.broker, f"sidecar-{request.path.stem.removeprefix('test_')}."), 2)
    with Processor(connection, POLICY, tmp_path_factory.mktemp("processor"), keyring=KEYRING) as started:
        yield started
    delete_topics(connection)


@pytest.fixture(scope="module")
def ran(processor):
    """Every grant that the executor has run. Each one's result is its arguments."""
    executor, grants = Executor("payments", connection=processor.connection, key=KEYRING.issue("executor")), []

    @executor.fallback
    async def record(grant):
        grants.append(grant)
        return grant.args

    thread = LoopThread()
    thread.submit(executor.start()).result()
    yield grants
    thread.submit(executor.stop()).result()
    thread.finish()


@pytest.fixture(scope="module")
def sidecar(processor, ran, tmp_path_factory):
    with Sidecar(processor.connection, tmp_path_factory.mktemp("sidecar")) as started:
        yield started
