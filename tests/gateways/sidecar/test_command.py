"""Starting the sidecar, and failing to."""

import json
import socket

import httpx
import pytest
from typer.testing import CliRunner

from supervisor_stream.cli.commands import app
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.keys import save
from tests.gateways.sidecar.deployment import Sidecar, refund
from tests.support.deployment import KEYRING
from tests.support.kafka import free_port
from tests.support.programs import COMMAND, run


def refusal(*options):
    error = CliRunner().invoke(app, ["sidecar", "--broker=127.0.0.1:1", *options]).exception
    assert isinstance(error, SupervisorError), error
    return f"{error.message} {error.fix}"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--unsigned"], "--agent NAME"),
        (["--agent=support-7"], "No worker key"),
        (["--agent=support-7", "--unsigned", "--worker-key=worker.key"], "Both"),
        (["--agent=support-7", "--worker-key=absent.key"], "absent.key"),
    ],
)
def test_it_does_not_start_without_knowing_whom_it_speaks_for(options, cause):
    assert cause in refusal(*options)


def test_it_does_not_start_with_another_agents_key(tmp_path):
    save(KEYRING.issue("worker", names=("sales-*",)), key := tmp_path / "worker.key")
    assert "support-7" in refusal("--agent=support-7", f"--worker-key={key}")


def test_a_port_that_is_taken_and_a_broker_that_is_away_are_named():
    start = [*COMMAND, "sidecar", "--agent=support-7", "--unsigned"]
    with socket.create_server(("127.0.0.1", 0)) as taken, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        broker = f"127.0.0.1:{closed.getsockname()[1]}"
        assert "already in use" in run(*start, f"--broker={broker}", f"--port={taken.getsockname()[1]}", code=2)
        assert broker in run(*start, f"--broker={broker}", "--port=0", code=2)


def test_the_description_can_be_printed_with_no_broker_or_key():
    printed = json.loads(CliRunner().invoke(app, ["sidecar", "--openapi"]).stdout)
    assert printed["servers"] == [{"url": "http://127.0.0.1:7400"}] and "/v1/propose" in printed["paths"]


def test_the_port_for_probes_does_not_take_proposals(connection, tmp_path):
    port = free_port()
    with (
        Sidecar(connection, tmp_path, f"--web-port={port}"),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as probes,
    ):
        assert [probes.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]
        assert probes.post("/v1/call", json={"id": "misaddressed", **refund(1)}).status_code in (404, 405)
