"""Pydantic AI's tools in an executor."""

import asyncio
import json
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from pydantic_ai import FunctionToolset, ModelRetry, RunContext, RunUsage, Tool, ToolReturn
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import MULTI_MODAL_CONTENT_TYPES, BinaryImage, CachePoint, StructuredContent, TextContent
from pydantic_ai.models.test import TestModel
from pydantic_ai.toolsets import AbstractToolset

from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import Grant
from supervisor_stream.sdk.adapters import results
from supervisor_stream.sdk.adapters.serving import (
    ASKED_AGAIN,
    TOLD,
    MakeContext,
    own_error,
    register,
    require_context,
    validated,
    with_floats,
)
from supervisor_stream.sdk.executor import Executor

Tools = Iterable[Tool[Any] | Callable[..., Any] | AbstractToolset[Any]]
MEDIA = (*MULTI_MODAL_CONTENT_TYPES, BinaryImage, TextContent, StructuredContent, CachePoint)


def describe(tool: Tool[Any]) -> tuple[str, str, dict[str, Any]]:
    """For `init` and `check`: the name, description and schema of a tool that is served."""
    return tool.name, tool.description or "", tool.function_schema.json_schema


def serve(
    executor: Executor, tools: Tools, *, context: MakeContext | None = None, unsupervised: Collection[str] = ()
) -> Executor:
    """Make each tool the handler of the action with its name. `context` makes `ctx.deps` from the grant.

    `tools` may hold function toolsets, so `agent.toolsets` serves what `@agent.tool` has registered.
    `unsupervised` names the tools that these tools' own sub-agents may use.
    """
    for tool in _each(tools):
        _register(executor, tool, context, unsupervised)
    return executor


def _each(tools: Tools) -> Iterator[Tool[Any]]:
    for tool in tools:
        if isinstance(tool, FunctionToolset):
            yield from tool.tools.values()
        elif isinstance(tool, AbstractToolset):
            raise SupervisorError(
                f"A {type(tool).__name__} cannot be served, because its tools are known only during a run.",
                fix="serve its functions as `Tool(function, name=...)`, or an MCP server with the MCP executor",
            )
        else:
            yield tool if isinstance(tool, Tool) else Tool(tool)


def _register(executor: Executor, tool: Tool[Any], context: MakeContext | None, unsupervised: Collection[str]) -> None:
    if tool.takes_ctx:
        require_context(tool.name, context)
    schema = tool.function_schema

    async def run(grant: Grant) -> Any:
        args = validated(tool.name, lambda: schema.validator.validate_json(json.dumps(with_floats(grant.args))))
        stand_in = RunContext(
            deps=context(grant) if context else None,
            model=TestModel(),
            usage=RunUsage(),
            tool_name=tool.name,
            tool_call_id=grant.idempotency_key,
            tool_call_approved=True,
            conversation_id=grant.run,
            _event_stream_buffer=[],  # so that a tool may `emit` its progress, though nobody hears it
        )
        try:
            async with asyncio.timeout(tool.timeout):
                result = await schema.call(args, stand_in)
        except (ModelRetry, ToolFailed) as error:
            raise own_error(ASKED_AGAIN if isinstance(error, ModelRetry) else TOLD, error.message, error) from None
        whole = result if isinstance(result, ToolReturn) else ToolReturn(result)
        return results.wrap(
            grant, whole.return_value, media=MEDIA, content=whole.content, metadata=whole.metadata, tools=whole.tools
        )

    register(executor, tool.name, run, blocks=not schema.is_async, tool=tool, unsupervised=unsupervised)
