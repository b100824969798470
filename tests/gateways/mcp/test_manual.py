"""The MCP page's walk-through, run as it tells a newcomer to."""

import asyncio
import json
import os
import sys

import pytest
from mcp import Client, StdioServerParameters

from supervisor_stream.testing import MemorySupervisor
from tests.gateways.mcp.live.deployment import text
from tests.support.manual import ACTIVATED, examples, shell
from tests.support.programs import Background
from tests.support.tools import require


@pytest.mark.broker
@examples("docs/mcp.md", commands="init --from-mcp", settings="mcpServers")
async def test_a_status_runs_at_once_and_a_commit_waits_for_a_person(tmp_path, monkeypatch, commands, settings):
    monkeypatch.setenv("PATH", ACTIVATED["PATH"])
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    require("mcp-server-git")
    _install, save_tools, init, dev, source, executor = (
        line for line in commands.splitlines() if line and not line.startswith("#")
    )
    shell(f"git init -q\n{save_tools}\n{init}")

    with Background(*dev.split()) as deployment:
        deployment.wait_for("Ready")
        settings = settings.replace("/path/to/bin", os.path.dirname(sys.executable)).replace("/path/to", str(tmp_path))
        settings = settings.replace("127.0.0.1:9092", shell(f"{source}; echo $SUPERVISOR_BROKER").strip())
        gateway = StdioServerParameters(**json.loads(settings)["mcpServers"]["git"], env=dict(os.environ))
        with Background("bash", "-c", f"{source} && exec {executor}") as executing:
            async with Client(gateway) as client:
                await asyncio.to_thread(executing.wait_for, "is ready")
                here = {"repo_path": str(tmp_path)}
                assert "git.tools.json" in text(await client.call_tool("git_status", here))

                committing = asyncio.create_task(client.call_tool("git_commit", here | {"message": "First"}))
                while "git.git_commit" not in await asyncio.to_thread(
                    shell, f"{source}; supervisor-stream review list"
                ):
                    assert not committing.done(), text(committing.result())
                committing.cancel()


@examples("docs/mcp.md", policy="stay-off-main")
def test_the_rule_lets_a_checkout_run_unless_it_is_of_main(tmp_path, policy):
    (tmp_path / "policy.yaml").write_text(policy)
    with MemorySupervisor(tmp_path / "policy.yaml") as supervisor, supervisor.blocking_worker("coder") as worker:
        states = [
            worker.propose([("git.git_checkout", {"repo_path": ".", "branch_name": branch})]).state
            for branch in ("fix", "main")
        ]
    assert states == ["approved", "escalated"]
