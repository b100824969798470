"""A model that comes back to a call with no definite ending, after the policy's `retention`."""

import asyncio
from contextlib import closing

import pytest
from mcp import Client

from supervisor_stream.gateways.mcp.catalogue import Catalogue
from supervisor_stream.gateways.mcp.gateway import Gateway
from supervisor_stream.gateways.mcp.journal import Journal
from supervisor_stream.testing import MemorySupervisor
from tests.gateways.mcp.live.deployment import text

TOOLS = Catalogue(v=1, server="till", instructions=None, tools=[{"name": "refund", "inputSchema": {"type": "object"}}])


def supervising(folder, action):
    (policy := folder / "policy.yaml").write_text(f"version: 1\nactions: {{till.refund: {action}}}\n")
    return MemorySupervisor(policy)


async def restart_and_call(supervisor, folder, wait_s=30):
    with closing(Journal(folder / "calls.db")) as journal:
        async with (
            supervisor.worker("coder") as worker,
            Client(Gateway(TOOLS, worker, journal, wait_s=wait_s).server) as client,
        ):
            return await client.call_tool("refund", {})


@pytest.mark.parametrize("later", ["61m", "6d"])
async def test_it_hears_that_the_call_ran_and_nothing_runs_again(tmp_path, later):
    with supervising(tmp_path, "{risk: high}") as supervisor:
        supervisor.executor().fallback(lambda grant: "refunded")
        assert text(await restart_and_call(supervisor, tmp_path, wait_s=0.05)).startswith("PENDING")
        supervisor.approve(supervisor.decisions[0])
        await asyncio.to_thread(supervisor.advance, later)

        told = await restart_and_call(supervisor, tmp_path)
        assert (told.is_error, "ALREADY DONE" in text(told), len(supervisor.grants)) == (False, True, 1)


async def test_a_call_that_may_have_had_an_effect_is_not_run_again_until_an_operator_has_resolved_it(tmp_path):
    with supervising(tmp_path, "{}") as supervisor:
        supervisor.executor().fallback(lambda grant: 1 / 0)
        for later in ("61m", "25h", "5d"):
            assert "UNDETERMINED" in text(await restart_and_call(supervisor, tmp_path))
            await asyncio.to_thread(supervisor.advance, later)
        [grant] = supervisor.grants

        supervisor.command("resolve", proposal=grant.id, step=0, status="failed")
        assert "FAILED" in text(await restart_and_call(supervisor, tmp_path)) and len(supervisor.grants) == 1
        await restart_and_call(supervisor, tmp_path)
        assert len(supervisor.grants) == 2
