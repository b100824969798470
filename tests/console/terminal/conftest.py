import json
import sys
from dataclasses import dataclass
from decimal import Decimal

import pytest

from supervisor_stream.cli import main
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.tools.cluster.topics import create_topics
from tests.console.deployment import POLICY, Deployment, new_tenant
from tests.support.kafka import delete_topics
from tests.support.processor import Processor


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
    create_topics(connection := Connection(kafka.broker, "terminal."), 2)
    with Deployment(connection, 2) as shared:
        shared.enter_context(Processor(connection, POLICY, tmp_path_factory.mktemp("terminal"), keyring=shared.keyring))
        shared.serve()
        yield shared
    delete_topics(connection)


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
