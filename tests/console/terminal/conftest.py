import pytest

from tests.console.deployment import POLICY, ConsoleDeployment, new_tenant


@pytest.fixture(scope="package")
def deployment(kafka, tmp_path_factory):
    with ConsoleDeployment.running(kafka.broker, "terminal.", POLICY, tmp_path_factory.mktemp("terminal"), 2) as shared:
        shared.serve()
        yield shared


@pytest.fixture
def tenant():
    return new_tenant()


@pytest.fixture
def ana(cli, deployment, monkeypatch):
    """The command, in a shell that has the console's address and Ana's token."""
    monkeypatch.setenv("SUPERVISOR_CONSOLE_URL", deployment.console.url)
    monkeypatch.setenv("SUPERVISOR_TOKEN", deployment.console.token("ana@example.com"))
    return cli
