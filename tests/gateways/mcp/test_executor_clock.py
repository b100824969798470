"""The MCP executor, like any other, goes by the broker's clock."""

from types import SimpleNamespace

from mcp import Client
from mcp.server import MCPServer

from supervisor_stream.gateways.mcp.executor import McpExecutor
from supervisor_stream.gateways.mcp.upstream import Upstream
from supervisor_stream.sdk.credentials import NoKey
from supervisor_stream.testing import MemorySupervisor


async def test_a_machine_whose_clock_is_years_ahead_still_calls_the_tool(tmp_path):
    (policy := tmp_path / "policy.yaml").write_text("version: 1\nactions: {till.refund: {executor: till}}\n")
    server = MCPServer("till")

    @server.tool()
    def refund() -> str:
        return "refunded"

    address = SimpleNamespace(token=lambda: None, connect=lambda: Client(server))
    with MemorySupervisor(policy, now="2020-01-01T00:00:00Z") as supervisor:
        async with (
            Upstream(address) as upstream,
            McpExecutor("till", upstream, key=NoKey.IN_MEMORY, _transport=supervisor._transport),
            supervisor.worker("coder") as worker,
        ):
            reply = await worker.call("till.refund")
    assert reply.ok and reply.result["content"][0]["text"] == "refunded"
