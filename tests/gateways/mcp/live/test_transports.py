"""The real commands, between the official client and unchanged servers, on both transports."""

import asyncio
import base64
import os
import re
import shlex
import sys
from pathlib import Path

import httpx
import pytest
from mcp import Client

from supervisor_stream.gateways.mcp.journal import default_path
from tests.gateways.mcp.live.deployment import TILL, text
from tests.gateways.mcp.live.till import SCREENSHOT, TOKEN
from tests.support.kafka import free_port
from tests.support.manual import ACTIVATED, examples
from tests.support.programs import COMMAND, Background, run
from tests.support.tools import require


@pytest.fixture
def git_server(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    return require("mcp-server-git")


async def test_a_public_git_server_has_one_call_allowed_one_blocked_and_one_reviewed(site, git_server, tmp_path):
    def git(*words):
        return run(require("git"), "-C", tmp_path, *words)

    git("init")
    git("config", "user.name", "Test")
    git("config", "user.email", "test@example.com")
    git("commit", "--allow-empty", "-m", "First")
    (tmp_path / "notes.txt").write_text("Hello")
    git("add", "notes.txt")
    here, server = {"repo_path": str(tmp_path)}, ["--", git_server, "--repository", tmp_path]

    with site.executor("git", *server) as executor:
        tools = site.save_tools("git", *server)
        async with site.stdio_client(tools, "--wait", 200) as client:
            await asyncio.to_thread(executor.wait_for, "is ready")
            assert {"git_status", "git_reset", "git_commit"} < {t.name for t in (await client.list_tools()).tools}

            allowed = await client.call_tool("git_status", here)
            assert not allowed.is_error and "notes.txt" in text(allowed)

            blocked = await client.call_tool("git_reset", here)
            assert blocked.is_error and text(blocked).startswith("REFUSED")
            assert git("diff", "--cached", "--name-only") == "notes.txt\n"

            calling = asyncio.create_task(client.call_tool("git_commit", here | {"message": "wip"}))
            shown = await asyncio.to_thread(site.escalation, lambda each: "git.git_commit" in str(each))
            assert git("log", "--format=%s") == "First\n"
            await asyncio.to_thread(site.review, shown["id"], message="Add the notes")
            reviewed = await calling

    assert not reviewed.is_error and git("log", "--format=%s") == "Add the notes\nFirst\n"
    assert text(reviewed).startswith("A reviewer changed this call. What was executed instead: git_commit(")
    assert '"message":"Add the notes"' in text(reviewed) and git("rev-parse", "HEAD").strip() in text(reviewed)
    assert executor.process.returncode == 0

    # The same list drafts a policy.
    run(*COMMAND, "init", "--from-mcp", tools, tmp_path / "drafted")
    assert "no warnings" in run(*COMMAND, "check", "--strict", tmp_path / "drafted" / "policy.yaml")


@examples("docs/mcp.md", commands="--http-port")
async def test_streamable_http_on_both_sides_through_a_restart_of_the_server(site, customer, commands):
    port, token = free_port(), site.folder / "web.token"
    token.write_text(f"{TOKEN}\n")
    address = ["--server-url", f"http://127.0.0.1:{port}/mcp", "--server-token", token]
    commands = commands.replace("https://crm.example.com", f"http://127.0.0.1:{port}").replace("7401", "0")
    start_gateway, start_executor = (
        shlex.split(line, comments=True) for line in commands.replace("crm", "web").splitlines()
    )
    here = {"env": ACTIVATED | site.env(), "cwd": site.folder}

    async def refund(url, amount, mode="auto"):
        async with Client(url, mode=mode) as client:
            return await client.call_tool("refund", {"customer": customer, "amount": amount})

    with Background(*TILL, site.ledger, port) as server:
        server.wait_for("running on")
        with Background(*start_executor, **here) as executor:
            site.save_tools("web", *address).rename(site.folder / "web.tools.json")
            with Background(*start_gateway, "--wait", 200, **here) as gateway:
                gateway.wait_for("The gateway is at")
                executor.wait_for("is ready")
                url = re.search(r"http://127\.0\.0\.1:\d+/mcp", gateway.output)[0]
                assert (await refund(url, 1.1)).structured_content == {"refunded": 1.1}
                assert (await refund(url, 2, mode="legacy")).structured_content == {"refunded": 2}

                for mode in ("auto", "legacy"):
                    async with Client(url, mode=mode) as client:
                        [image] = (await client.call_tool("screenshot")).content
                        assert base64.b64decode(image.data) == SCREENSHOT
                        twice = [client.call_tool("refund", {"customer": customer, "amount": 9}) for _ in range(2)]
                        await asyncio.gather(*twice)

                # A web page that the agent's user has open cannot call tools.
                page = httpx.post(url, json={}, headers={"Origin": "https://example.com"}, trust_env=False)
                assert page.status_code == 403

                server.process.terminate()
                server.process.wait(60)
                assert text(await refund(url, 3)).startswith("FAILED, with no effect. The MCP server `web` cannot be")
                with Background(*TILL, site.ledger, port) as again:
                    again.wait_for("running on")
                    assert not (await refund(url, 4)).is_error

                # An open event stream does not hold up the stop.
                async with Client(url, mode="legacy") as client:
                    await client.list_tools()
                    gateway.process.terminate()
                    assert await asyncio.to_thread(gateway.process.wait, 60) == 0
                assert "timeout graceful shutdown" not in gateway.output
                assert "Traceback" not in gateway.output + executor.output
                assert customer not in gateway.output + executor.output

    assert site.effects(customer) == [f"refund {customer} {amount}" for amount in (1.1, 2, 9, 9, 9, 9, 4)]


async def test_an_older_client_on_stdio_and_a_journal_that_outlives_the_gateway_unasked(
    site, till, customer, monkeypatch
):
    monkeypatch.setenv("XDG_STATE_HOME", str(site.folder))
    call = ("refund", {"customer": customer, "amount": 5000})
    async with site.stdio_client(till, "--wait", 0.1, mode="legacy") as client:
        assert client.instructions == "Amounts are in USD."
        assert text(await client.call_tool(*call)).startswith("PENDING")

    site.review(site.escalation(lambda each: customer in str(each))["id"])
    async with site.stdio_client(till, "--wait", 60) as client:
        assert '"refunded":5000' in text(await client.call_tool(*call))
    assert site.effects(customer) == [f"refund {customer} 5000"]
    journal = Path(default_path(site.connection, "default", "coder"))
    assert journal.stat().st_mode & 0o077 == 0 and customer.encode() not in journal.read_bytes()
