import pytest

from supervisor_stream import Executor
from supervisor_stream.sdk.worker.blocking import LoopThread
from tests.gateways.sidecar.deployment import POLICY, Sidecar
from tests.support.deployment import KEYRING, Deployment


@pytest.fixture(scope="module")
def processor(kafka, tmp_path_factory, request):
    prefix = f"sidecar-{request.path.stem.removeprefix('test_')}."
    with Deployment.running(kafka.broker, prefix, POLICY, tmp_path_factory.mktemp("processor"), 2) as deployment:
        yield deployment.processor


@pytest.fixture(scope="module")
def ran(processor):
    """Every grant that the executor has run. Each one's result is its arguments."""
    executor, grants = Executor("payments", connection=processor.connection, key=KEYRING.issue("executor")), []

    @executor.fallback
    async def record(grant):
        grants.append(grant)
        return grant.args

    executor.action("export")(lambda grant: grant.args["line"] * grant.args["count"])

    thread = LoopThread()
    thread.submit(executor.start()).result()
    yield grants
    thread.submit(executor.stop()).result()
    thread.finish()


@pytest.fixture(scope="module")
def sidecar(processor, ran, tmp_path_factory):
    with Sidecar(processor.connection, tmp_path_factory.mktemp("sidecar")) as started:
        yield started
