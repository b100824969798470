"""The OpenAI Agents SDK's function tools as an executor's handlers."""

import asyncio
import copy
import inspect
import json
from collections.abc import Iterable
from typing import Any

from agents import FunctionTool, Tool
from agents.function_schema import function_schema
from agents.tool import set_function_tool_failure_error_function
from agents.tool_context import ToolContext

from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import Grant
from supervisor_stream.sdk.adapters.openai_agents_agent import original
from supervisor_stream.sdk.adapters.serving import MakeContext, register, require_context, validated, with_floats
from supervisor_stream.sdk.executor import Executor


def serve(executor: Executor, tools: Iterable[Tool], *, context: MakeContext | None = None) -> Executor:
    """Make each tool the handler of the action with its name. `context` makes `ctx.context` from the grant."""
    for tool in tools:
        if not isinstance(tool, FunctionTool) or tool._agent_instance is not None:
            raise SupervisorError(
                f"`{getattr(tool, 'name', None) or getattr(tool, '__name__', '?')}` is not a function tool.",
                fix="serve only what `function_tool` makes; an agent that is used as a tool stays with its caller",
            )
        _register(executor, original(tool), context)
    return executor


def _register(executor: Executor, tool: FunctionTool, context: MakeContext | None) -> None:
    name, function = tool.qualified_name, getattr(tool, "__wrapped__", None)
    if function is not None and not inspect.isroutine(function):
        function = function.__call__
    schema = function and function_schema(function, name_override=name, strict_json_schema=False)
    if schema and schema.takes_context:
        require_context(name, context)
    # By default the SDK turns an exception into text, which would be reported as a success.
    raising = set_function_tool_failure_error_function(copy.copy(tool), None)

    async def run(grant: Grant) -> Any:
        arguments = json.dumps(with_floats(grant.args))
        if schema:
            validated(name, lambda: schema.params_pydantic_model.model_validate_json(arguments))
        stand_in = ToolContext(
            context(grant) if context else None,
            tool_name=tool.name,
            tool_call_id=grant.idempotency_key,
            tool_arguments=arguments,
        )
        async with asyncio.timeout(tool.timeout_seconds):
            return await raising.on_invoke_tool(stand_in, arguments)

    register(executor, name, run, blocks=function is not None and not inspect.iscoroutinefunction(function))
