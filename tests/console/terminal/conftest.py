import json
import sys
from dataclasses import dataclass
from decimal import Decimal

import pytest

from supervisor_stream.cli import main
from tests.console.deployment import POLICY, ConsoleDeployment, new_tenant


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_float=Decimal)


@pytest.fixture(scope="package")
def deployment(kafka, tmp_path_factory):
    with ConsoleDeployment.running(kafka.broker, "terminal.", POLICY, tmp_path_factory.mktemp("terminal"), 2) as shared:
        shared.serve()
        yield shared


@pytest.fixture
def tenant():
    return new_tenant()


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs the real entry point in this process. Keywords become SUPERVISOR_ variables."""

    def run(*arguments, **variables):
        capsys.readouterr()
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as exited:
            patch.setattr(sys, "argv", ["supervisor-stream", *map(str, arguments)])
            for name, value in variables.items():
                patch.setenv(f"SUPERVISOR_{name.upper()}", value)
            main()
        return Ran(exited.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def ana(cli, deployment, monkeypatch):
    """The command, in a shell that has the console's address and Ana's token."""
    monkeypatch.setenv("SUPERVISOR_CONSOLE_URL", deployment.console.url)
    monkeypatch.setenv("SUPERVISOR_TOKEN", deployment.console.token("ana@example.com"))
    return cli
