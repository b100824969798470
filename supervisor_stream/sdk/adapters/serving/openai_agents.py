"""The OpenAI Agents SDK's tools in an executor."""

import asyncio
import copy
import inspect
import json
from collections.abc import Collection, Iterable
from typing import Any

from agents import FunctionTool, Tool, ToolOutputFileContent, ToolOutputImage, ToolOutputText
from agents.function_schema import FuncSchema, function_schema
from agents.tool import (
    default_tool_error_function,
    maybe_invoke_function_tool_failure_error_function,
    resolve_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext

from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import Grant
from supervisor_stream.sdk.adapters import results
from supervisor_stream.sdk.adapters.serving import (
    TOLD,
    MakeContext,
    own_error,
    register,
    require_context,
    validated,
    with_floats,
)
from supervisor_stream.sdk.errors import Failed
from supervisor_stream.sdk.executor import Executor

MEDIA = (ToolOutputText, ToolOutputImage, ToolOutputFileContent)


class StandIn:
    """What `supervise` puts in the place of a tool's body."""

    tool: FunctionTool


def original(tool: FunctionTool) -> FunctionTool:
    """The tool that `supervise` replaced with this one, if it did."""
    return tool.on_invoke_tool.tool if isinstance(tool.on_invoke_tool, StandIn) else tool


def describe(tool: FunctionTool) -> tuple[str, str, dict[str, Any]]:
    """For `init` and `check`: the name, description and schema of a tool that is served."""
    # The strict schema that the model sees calls every parameter required.
    schema = _schema(tool)
    return tool.qualified_name, tool.description, schema.params_json_schema if schema else tool.params_json_schema


def serve(
    executor: Executor, tools: Iterable[Tool], *, context: MakeContext | None = None, unsupervised: Collection[str] = ()
) -> Executor:
    """Make each tool the handler of the action with its name. `context` makes `ctx.context` from the grant.

    `unsupervised` names the tools that these tools' own sub-agents may use.
    """
    for tool in tools:
        if not isinstance(tool, FunctionTool) or tool._agent_instance is not None:
            raise SupervisorError(
                f"`{getattr(tool, 'name', None) or getattr(tool, '__name__', '?')}` is not a function tool.",
                fix="serve only what `function_tool` makes; an agent that is used as a tool stays with its caller",
            )
        _register(executor, original(tool), context, unsupervised)
    return executor


def _function(tool: FunctionTool) -> Any:
    function = getattr(tool, "__wrapped__", None)
    return function if function is None or inspect.isroutine(function) else function.__call__


def _schema(tool: FunctionTool) -> FuncSchema | None:
    function = _function(tool)
    return function and function_schema(function, name_override=tool.qualified_name, strict_json_schema=False)


def _register(
    executor: Executor, tool: FunctionTool, context: MakeContext | None, unsupervised: Collection[str]
) -> None:
    name, function, schema = tool.qualified_name, _function(tool), _schema(tool)
    if schema and schema.takes_context:
        require_context(name, context)
    # By default the SDK turns an exception into text, which would be reported as a success.
    raising = set_function_tool_failure_error_function(copy.copy(tool), None)
    words_errors = resolve_function_tool_failure_error_function(tool) not in (None, default_tool_error_function)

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
            try:
                value = await raising.on_invoke_tool(stand_in, arguments)
            except Exception as error:
                if not words_errors or isinstance(error, Failed):
                    raise
                text = await maybe_invoke_function_tool_failure_error_function(
                    function_tool=tool, context=stand_in, error=error
                )
                raise own_error(TOLD, str(text), error) from None
        return results.wrap(grant, results.text_if_opaque(value), media=MEDIA)

    register(
        executor,
        name,
        run,
        blocks=function is not None and not inspect.iscoroutinefunction(function),
        tool=tool,
        unsupervised=unsupervised,
    )
