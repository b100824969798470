"""An executor whose handlers are the tools of an MCP server.

MCP's errors do not say whether a tool had an effect before it failed. So a step is `failed` only if the call was
never sent, or the operator says that the tool's errors have none. Nor is an error `succeeded`: a plan would go on.
"""

import logging
from collections.abc import Sequence
from typing import Any

from mcp.types import CallToolResult, TextContent, Tool

from supervisor_stream.gateways.mcp.catalogue import action_prefix, check_server_name
from supervisor_stream.gateways.mcp.upstream import Upstream, cause
from supervisor_stream.protocol import globs
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import Grant
from supervisor_stream.protocol.text import shorten, visible
from supervisor_stream.protocol.times import to_ms
from supervisor_stream.sdk.adapters.serving import with_floats
from supervisor_stream.sdk.errors import Failed, InDoubt
from supervisor_stream.sdk.executor import Executor

CALL_TIMEOUT_S = 600.0
_MAX_ERROR_LENGTH = 1_500

log = logging.getLogger(__name__)


class McpExecutor(Executor):
    def __init__(
        self,
        server: str,
        upstream: Upstream,
        *,
        trust_read_only: bool = False,
        no_effect: Sequence[str] = (),
        call_timeout_s: float = CALL_TIMEOUT_S,
        **options: Any,
    ) -> None:
        super().__init__(check_server_name(server), **options)
        self._upstream, self._call_timeout_s = upstream, call_timeout_s
        self._trust_read_only, self._no_effect = trust_read_only, no_effect
        self.fallback(self._call_tool)

    async def serve(self) -> None:
        """Take no grant until the server has answered once, so that a wrong command fails no one's call."""
        async with self._upstream:
            _, tools = await self._upstream.reach()
            log.info("The MCP server %s has %d tools.", visible(str(self._upstream.address)), len(tools))
            await self.run()

    async def _call_tool(self, grant: Grant) -> dict[str, Any]:
        try:
            client, tools = await self._upstream.reach()
        except SupervisorError as error:
            log.error("%s", visible(error.message))
            raise Failed(f"The MCP server `{self.name}` cannot be reached, so the call was not sent.") from None
        tool = next((each for each in tools if action_prefix(self.name) + each.name == grant.action.name), None)
        if tool is None:
            raise Failed(f"The MCP server `{self.name}` has no tool for `{grant.action.name}`.")
        if to_ms(grant.expires_at) <= self._transport.now_ms():
            raise Failed(f"The grant expired while the MCP server `{self.name}` was being reached.")
        meta: Any = {"supervisor-stream/idempotency-key": grant.idempotency_key}
        try:
            # Not `client.call_tool`, which may send the request more than once.
            result = await client.session.call_tool(
                tool.name,
                with_floats(grant.action.args),
                self._call_timeout_s,
                meta=meta,
            )
        except Exception as error:
            raise InDoubt(f"The MCP server gave no result: {cause(error)}.") from None
        if not result.is_error:
            return result.model_dump(
                mode="json", by_alias=True, exclude_none=True, include={"content", "structured_content"}
            )
        if self._errors_have_no_effect(tool):
            raise Failed(_error_text(result))
        raise InDoubt(f"The tool reported an error: {_error_text(result)}")

    def _errors_have_no_effect(self, tool: Tool) -> bool:
        read_only = tool.annotations is not None and tool.annotations.read_only_hint is True
        return (self._trust_read_only and read_only) or any(globs.matches(each, tool.name) for each in self._no_effect)


def _error_text(result: CallToolResult) -> str:
    text = "\n".join(block.text for block in result.content if isinstance(block, TextContent))
    return shorten(text, _MAX_ERROR_LENGTH) or "The tool gave no reason."
