"""A model that comes back to a pending call after the policy's `retention`."""

import asyncio
from contextlib import closing

from mcp import Client

from supervisor_stream.gateways.mcp.catalogue import Catalogue
from supervisor_stream.gateways.mcp.gateway import Gateway
from supervisor_stream.gateways.mcp.journal import Journal
from supervisor_stream.testing import MemorySupervisor
from tests.gateways.mcp.live.deployment import text

TOOLS = Catalogue(v=1, server="till", instructions=None, tools=[{"name": "refund", "inputSchema": {"type": "object"}}])


async def test_it_hears_that_the_call_ran_and_nothing_runs_again(tmp_path):
    (policy := tmp_path / "policy.yaml").write_text("version: 1\nactions: {till.refund: {risk: high}}\n")

    async def restart_and_call():
        with closing(Journal(tmp_path / "calls.db")) as journal:
            async with (
                supervisor.worker("coder") as worker,
                Client(Gateway(TOOLS, worker, journal, wait_s=0.05).server) as client,
            ):
                return await client.call_tool("refund", {})

    with MemorySupervisor(policy) as supervisor:
        supervisor.executor().fallback(lambda grant: "refunded")
        assert text(await restart_and_call()).startswith("PENDING")
        supervisor.approve(supervisor.decisions[0])
        await asyncio.to_thread(supervisor.advance, "61m")

        told = await restart_and_call()
        assert (told.is_error, "ALREADY DONE" in text(told), len(supervisor.grants)) == (False, True, 1)
