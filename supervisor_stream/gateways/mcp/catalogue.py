"""A server's tools as a file, which is all that the gateway and a policy's draft know of the server."""

import re
from pathlib import Path
from typing import Any, Literal

import msgspec
from mcp.types import Tool
from pydantic import ValidationError

from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.text import decode_text, shorten, visible

RESULT_TOOL = "supervisor_result"
"""The one tool that the gateway adds."""
MAX_TOOLS = 2_000

_MAX_FILE_BYTES = 16 * 1024 * 1024
_SERVER_NAME = re.compile(r"[A-Za-z0-9_-]{1,100}")
# In a policy, `*` and `?` would make the name a pattern. 128 is the length that MCP allows.
_TOOL_NAME = re.compile(r"[^*?\s]{1,128}")
_SAVE = "save it with `supervisor-stream mcp tools`"


class Catalogue(msgspec.Struct, kw_only=True, frozen=True):
    v: Literal[1]
    server: str
    """Names the executor, and begins the name of each action."""
    instructions: str | None = None
    tools: list[dict[str, Any]]
    """As the server listed them."""

    def checked(self) -> list[Tool]:
        check_server_name(self.server)
        if not 0 < len(self.tools) <= MAX_TOOLS:
            raise SupervisorError(f"`{self.server}` has {len(self.tools):,} tools; it must have 1 to {MAX_TOOLS:,}.")
        tools: dict[str, Tool] = {}
        for number, listed in enumerate(self.tools, 1):
            tool = _tool(listed, number)
            if tool.name in tools or tool.name == RESULT_TOOL:
                cause = "is listed twice" if tool.name in tools else "has the name of the gateway's own"
                raise SupervisorError(f"The tool `{tool.name}` {cause}.", fix="leave it out of the tool list")
            tools[tool.name] = tool
        return list(tools.values())

    def text(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self)).decode() + "\n"


def load(path: str) -> Catalogue:
    try:
        with Path(path).open("rb") as file:
            raw = file.read(_MAX_FILE_BYTES + 1)
        if len(raw) > _MAX_FILE_BYTES:
            raise ValueError("it is over 16 MiB")
        catalogue = msgspec.json.decode(decode_text(raw), type=Catalogue)
    except OSError as error:
        raise SupervisorError(f"The tool list {path} cannot be read: {error.strerror}.", fix=_SAVE) from None
    except (ValueError, RecursionError) as error:
        raise SupervisorError(f"{path} is not a tool list: {error}.", fix=_SAVE) from None
    catalogue.checked()
    return catalogue


def check_server_name(name: str) -> str:
    if not _SERVER_NAME.fullmatch(name) or name == "supervisor":
        raise SupervisorError(
            f"{shorten(name, 120)!r} cannot name an MCP server.",
            fix="use up to 100 letters, digits, `_` and `-`, and not `supervisor`",
        )
    return name


def action_prefix(server: str) -> str:
    """Two servers may well have a tool of the same name."""
    return f"{server}."


def _tool(listed: dict[str, Any], number: int) -> Tool:
    try:
        tool = Tool.model_validate(listed)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise SupervisorError(f"Tool {number} in the list is wrong at `{place}`: {first['msg']}.", fix=_SAVE) from None
    if not _TOOL_NAME.fullmatch(tool.name) or visible(tool.name) != tool.name:
        raise SupervisorError(
            f"A policy could not name the tool {shorten(tool.name, 140)!r}.",
            fix="leave it out of the tool list; a name has up to 128 visible characters, and no `*` or `?`",
        )
    if tool.input_schema.get("type") != "object":
        raise SupervisorError(f"The `inputSchema` of `{tool.name}` does not have the type `object`.", fix=_SAVE)
    return tool
