"""A tool list that comes in pages."""

from types import SimpleNamespace

import pytest
from mcp import Client
from mcp.server import Server
from mcp.shared.exceptions import MCPError
from mcp.types import INVALID_PARAMS, ListToolsResult, Tool

from supervisor_stream.gateways.mcp.upstream import fetch_catalogue


@pytest.mark.parametrize(
    "pages",
    [
        pytest.param({None: ("a", ""), "": ("b", "2"), "2": ("c", None)}, id="more follow an empty cursor"),
        pytest.param({None: ("a", "1"), "1": ("bc", "1")}, id="one cursor is repeated"),
        pytest.param({None: ("ab", "1"), "1": ("bc", ""), "": ("ab", "1")}, id="an empty cursor starts again"),
        pytest.param({None: ("abc", "")}, id="an empty cursor is refused"),
    ],
)
async def test_each_tool_is_listed_once(pages):
    asked = []

    async def list_tools(_, params):
        asked.append(cursor := params and params.cursor)
        assert asked.count(cursor) == 1
        if cursor not in pages:
            raise MCPError(INVALID_PARAMS, "Invalid cursor")
        names, following = pages[cursor]
        tools = [Tool(name=name, input_schema={"type": "object"}) for name in names]
        return ListToolsResult(tools=tools, next_cursor=following)

    server = Server("shop", on_list_tools=list_tools)
    address = SimpleNamespace(token=lambda: None, connect=lambda: Client(server, cache=None), url=None)
    assert [tool["name"] for tool in (await fetch_catalogue("shop", address)).tools] == ["a", "b", "c"]
