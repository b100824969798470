import pytest

from tests.console.deployment import ConsoleDeployment
from tests.console.operating.story import POLICY
from tests.console.terminal.conftest import ana  # noqa: F401


@pytest.fixture(scope="package")
def deployment(kafka, tmp_path_factory):
    with ConsoleDeployment.running(
        kafka.broker, "operating.", POLICY, tmp_path_factory.mktemp("operating"), 2
    ) as shared:
        shared.serve()
        yield shared
