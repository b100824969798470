import textwrap
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from supervisor_stream.cli import policy
from supervisor_stream.protocol.errors import SupervisorError

POLICY = """
actions:
  refund: {args: {amount: number}}
  note: {}
rules:
  - {id: large, action: refund, when: args.amount > 100, then: escalate}
budgets:
  - {id: daily, action: refund, cost: args.amount, per: [agent], limit: 1000, window: 24h}
queues:
  default: {timeout: 1h}
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file in a fresh working folder that holds `p.yaml`."""
    monkeypatch.chdir(tmp_path)

    def write(name, text):
        Path(name).write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")

    write("p.yaml", POLICY)
    return write


@pytest.fixture
def run(write):
    """Runs a command in this process. Gives its exit code, its output, and its error output or message."""
    app = typer.Typer()
    for command in (policy.init, policy.check, policy.test, policy.replay):
        app.command()(command)

    def run(*args, stdin=None):
        result = CliRunner().invoke(app, [str(arg) for arg in args], input=stdin)
        if isinstance(result.exception, SupervisorError):
            return 2, result.stdout, result.stderr + str(result.exception)
        if not isinstance(result.exception, SystemExit | None):
            raise result.exception
        return result.exit_code, result.stdout, result.stderr

    return run
