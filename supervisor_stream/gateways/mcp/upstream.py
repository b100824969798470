"""The connection to the real MCP server, which is made again when it has been lost."""

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import urlsplit

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.types import INVALID_PARAMS, Tool

from supervisor_stream.gateways.endpoints import check_url, read_token
from supervisor_stream.gateways.mcp.catalogue import MAX_TOOLS, Catalogue
from supervisor_stream.protocol.errors import SupervisorError, shown
from supervisor_stream.protocol.limits import MAX_RESULT_BYTES
from supervisor_stream.protocol.text import shorten

# `npx` and `uvx` download a server the first time that they start it.
CONNECT_S = 120.0
LIST_S = 60.0
_CLOSE_S = 15.0
# Well past a result's limit, so that a call that returns too much is still known to have succeeded.
_MAX_EVENT_BYTES = 4 * MAX_RESULT_BYTES


@dataclass(frozen=True)
class Address:
    """A command to start, or a URL."""

    command: Sequence[str] = ()
    pass_env: Sequence[str] = ()
    """Beside these, the command gets only HOME, PATH and the like: never the executor's key."""
    url: str | None = None
    token_file: str | None = None

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise SupervisorError(
                "Both a command and a URL are given." if self.url else "No MCP server is given.",
                fix="put its command after `--`, or give --server-url",
            )
        if self.pass_env if self.url else self.token_file:
            raise SupervisorError("--pass-env is for a command, and --server-token is for a URL.")
        if missing := [name.partition("=")[0] for name in self.pass_env if name not in os.environ]:
            raise SupervisorError(
                f"--pass-env names {shown(missing[0])}, which is not set.", fix="export it, and give its name"
            )
        if self.url:
            check_url(self.url, "--server-url", "--server-token", has_token=bool(self.token_file))

    def __str__(self) -> str:
        """Arguments, paths and queries often hold secrets."""
        return f"at {urlsplit(self.url).netloc}" if self.url else f"`{shown(self.command[0])}`"

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Client]:
        # A result that breaks its schema is still the result of a call that ran.
        if self.url is None:
            env = {name: os.environ[name] for name in self.pass_env}
            program = StdioServerParameters(command=self.command[0], args=list(self.command[1:]), env=env)
            async with Client(program, cache=None, validate_tool_results=False) as client:
                yield client
            return
        # Each request has a time limit of its own.
        async with httpx2.AsyncClient(auth=self._authorize, timeout=httpx2.Timeout(30, read=None)) as http:
            transport = streamable_http_client(
                self.url, http_client=http, max_sse_event_size=_MAX_EVENT_BYTES, keep_open_on_network_error=True
            )
            async with Client(transport, cache=None, validate_tool_results=False) as client:
                yield client

    def token(self) -> str | None:
        return None if self.token_file is None else read_token(self.token_file)

    def _authorize(self, request: httpx2.Request) -> httpx2.Request:
        if token := self.token():
            request.headers["Authorization"] = f"Bearer {token}"
        return request


class Upstream:
    def __init__(self, address: Address) -> None:
        self.address = address
        self._client: Client | None = None
        self._holder: asyncio.Task[None] | None = None
        self._release = asyncio.Event()
        self._connecting = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._disconnect()

    async def reach(self) -> tuple[Client, list[Tool]]:
        """A connection that has just answered, and its tools. No tool is called, so a failure has had no effect."""
        self.address.token()
        try:
            client = await self._connected(lost=None)
            try:
                return client, await _tools(client)
            except (ConnectionClosedError, SessionNotFoundError):
                # Not after a timeout: the server may only be busy, and closing it would cut its other calls short.
                client = await self._connected(lost=client)
                return client, await _tools(client)
        except Exception as error:
            raise SupervisorError(
                f"The MCP server {self.address} did not list its tools: {cause(error)}.",
                fix="check its address and token" if self.address.url else "check that the command runs by itself",
            ) from None

    async def _connected(self, lost: Client | None) -> Client:
        async with self._connecting:
            if self._client is None or self._client is lost:
                await self._disconnect()
                opened: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
                self._release = asyncio.Event()
                self._holder = asyncio.create_task(self._hold(opened, self._release))
                either: list[asyncio.Future[Any]] = [opened, self._holder]
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
                if not opened.done():
                    await self._holder
                return opened.result()
            return self._client

    async def _hold(self, opened: asyncio.Future[Client], release: asyncio.Event) -> None:
        """A client must be closed by the task that opened it."""
        try:
            async with asyncio.timeout(CONNECT_S) as limit, self.address.connect() as client:
                limit.reschedule(None)
                self._client = client
                opened.set_result(client)
                await release.wait()
        finally:
            self._client = None

    async def _disconnect(self) -> None:
        holder, self._holder = self._holder, None
        if holder is not None:
            self._release.set()
            if self._client is not None:
                await asyncio.wait([holder], timeout=_CLOSE_S)
            holder.cancel()
            await asyncio.gather(holder, return_exceptions=True)


async def fetch_catalogue(server: str, address: Address) -> Catalogue:
    async with Upstream(address) as upstream:
        client, tools = await upstream.reach()
        listed = [tool.model_dump(mode="json", by_alias=True, exclude_none=True) for tool in tools]
        return Catalogue(v=1, server=server, instructions=client.instructions, tools=listed)


def cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    text = error.strerror if isinstance(error, OSError) else str(error)
    return shorten((text or type(error).__name__).rstrip("."), 1_000)


async def _tools(client: Client) -> list[Tool]:
    """To MCP only an absent cursor ends a list, but some servers end it with an empty one, or repeat the last."""
    tools: dict[str, Tool] = {}
    cursor: str | None = None
    followed = {cursor}
    async with asyncio.timeout(LIST_S):
        while max(len(tools), len(followed) - 1) <= MAX_TOOLS:
            try:
                page = await client.list_tools(cursor=cursor)
            except MCPError as error:
                if cursor == "" and error.code == INVALID_PARAMS:
                    return list(tools.values())
                raise
            for tool in page.tools:
                tools.setdefault(tool.name, tool)
            if (cursor := page.next_cursor) in followed:
                return list(tools.values())
            followed.add(cursor)
    raise ValueError(f"it has more than {MAX_TOOLS:,} tools or pages")
