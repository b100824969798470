"""Pydantic AI agents under supervision.

In the agent a toolset wrapper proposes each call and passes none on. `serve` makes the tools an executor's.
"""

import asyncio
import copy
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, Unpack, get_args

from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import Grant
from supervisor_stream.sdk.adapters import needs_extra
from supervisor_stream.sdk.adapters.calls import KEY, AdapterOptions, AnyWorker, Caller, Pause, Stamp, ToolCall
from supervisor_stream.sdk.adapters.serving import MakeContext, register, require_context, validated, with_floats
from supervisor_stream.sdk.executor import Executor

with needs_extra("pydantic-ai"):
    from pydantic_ai import (
        ApprovalRequired,
        DeferredToolRequests,
        FunctionToolset,
        RunContext,
        RunUsage,
        Tool,
        ToolDefinition,
        ToolReturn,
    )
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_ai.exceptions import ToolFailed
    from pydantic_ai.messages import ModelMessage, ModelResponse, ToolCallPart, ToolReturnPart
    from pydantic_ai.models import ModelRequestContext
    from pydantic_ai.models.test import TestModel
    from pydantic_ai.toolsets import AbstractToolset, ApprovalRequiredToolset, ToolsetTool, WrapperToolset

__all__ = ["Supervision", "serve"]

_executing: ContextVar[tuple[ToolCallPart, dict[str, Any]]] = ContextVar("supervisor_stream_executing")
"""The model's call and its arguments as first validated, neither of which a toolset is given."""
Tools = Iterable[Tool[Any] | Callable[..., Any] | AbstractToolset[Any]]


class Supervision(AbstractCapability[Any]):
    """Supervises every tool of the agent or run that has it among its `capabilities`."""

    def __init__(self, worker: AnyWorker, **options: Unpack[AdapterOptions]) -> None:
        super().__init__()
        self._caller = Caller(worker, **options)

    @classmethod
    def get_serialization_name(cls) -> None:
        """A worker cannot be written in an agent spec."""

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        if any(isinstance(each, ApprovalRequiredToolset) for each in _layers(toolset)):
            raise SupervisorError(
                "A supervised call never reaches its toolset, so `approval_required()` would be skipped.",
                fix="move that rule into the policy, or set `requires_approval` on the tools",
            )
        return _Proposing(toolset, self._caller)

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        await self._withdraw_denied(ctx, request_context.messages)
        return request_context

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        offered = request_context.model_request_parameters
        for native in offered.native_tools:
            if native.kind != "tool_search":
                self._caller.refuse_unless_exempt(native.kind, "the model's provider runs it")
        for tool in offered.function_tools:
            if tool.kind == "external":
                self._caller.refuse_unless_exempt(tool.name, "it is an external tool, which your application runs")
        return request_context

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        if not response.tool_calls:
            return response
        stamp = self._caller.new_stamp(ctx.conversation_id)
        return replace(response, metadata=(response.metadata or {}) | {KEY: stamp.save()})

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: dict[str, Any], handler: Any
    ) -> Any:
        token = _executing.set((call, copy.deepcopy(args)))
        try:
            return await handler(args)
        finally:
            _executing.reset(token)

    async def _withdraw_denied(self, ctx: RunContext[Any], messages: Sequence[ModelMessage]) -> None:
        """A local denial leaves the escalation open, and a reviewer could still have it run."""
        response = _last_response(messages)
        if response is None or KEY not in (response.metadata or {}):
            return
        tools = (ctx.tool_manager.tools if ctx.tool_manager else None) or {}
        after = max(index for index, message in enumerate(messages) if message is response) + 1
        for part in (part for message in messages[after:] for part in message.parts):
            if not isinstance(part, ToolReturnPart) or part.outcome != "denied":
                continue
            if part.tool_name not in self._caller.unsupervised:
                answer = await self._caller.withdraw(_stamp(response).proposal_id(part.tool_call_id))
                tool = tools.get(part.tool_name)
                # A tool with an approval of its own is usually denied before it is ever proposed.
                if answer.reply is not None or tool is None or tool.tool_def.kind != "unapproved":
                    part.content, part.outcome = answer.text, "success" if answer.ok else "denied"


@dataclass
class _Proposing(WrapperToolset[Any]):
    caller: Caller

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if name in self.caller.unsupervised:
            return await self.wrapped.call_tool(name, tool_args, ctx, tool)
        can_pause = ctx.agent is not None and _allows_deferral(ctx.agent.output_type)
        answer = await self.caller.call(_tool_call(name, tool_args, ctx), can_pause=can_pause)
        if isinstance(answer, Pause):
            raise ApprovalRequired(answer.notice)
        if answer.reply is None or not answer.ok:
            # Not ModelRetry, which ends the run after a few refusals and tells the model to try again.
            raise ToolFailed(answer.text)
        return with_floats(answer.reply.result) if answer.reply.results and not answer.reply.edited else answer.text


def _tool_call(name: str, tool_args: dict[str, Any], ctx: RunContext[Any]) -> ToolCall:
    call, first = _executing.get((None, {}))
    response = _last_response(ctx.messages)
    same_id = [each for each in response.tool_calls if each.tool_call_id == ctx.tool_call_id] if response else []
    if call is None or response is None or not same_id:
        raise SupervisorError(f"The call of `{name}` is not in the model's last response, so it cannot be supervised.")
    # The executor validates again, so it gets the model's own arguments, with only what hooks have changed since.
    args = {key: value for key, value in call.args_as_dict().items() if key in tool_args or key not in first}
    args |= {key: value for key, value in tool_args.items() if key not in first or first[key] != value}
    stamp = _stamp(response)
    position = same_id.index(call) if call in same_id else 0
    return ToolCall(stamp.proposal_id(call.tool_call_id, position), stamp, name, args)


def _stamp(response: ModelResponse) -> Stamp:
    if (saved := (response.metadata or {}).get(KEY)) is None:
        raise SupervisorError(
            "A tool call's message has no stamp, so resuming it could run the tool twice.",
            fix="save and restore messages whole, with their `metadata`, as ModelMessagesTypeAdapter does",
        )
    return Stamp.load(saved)


def _last_response(messages: Sequence[ModelMessage]) -> ModelResponse | None:
    return next((message for message in reversed(messages) if isinstance(message, ModelResponse)), None)


def _allows_deferral(output_type: Any) -> bool:
    members = output_type if isinstance(output_type, list | tuple) else get_args(output_type)
    return output_type is DeferredToolRequests or any(_allows_deferral(member) for member in members)


def _layers(toolset: AbstractToolset[Any]) -> Iterator[AbstractToolset[Any]]:
    yield toolset
    for inner in [toolset.wrapped] if isinstance(toolset, WrapperToolset) else getattr(toolset, "toolsets", ()):
        yield from _layers(inner)


def describe(tool: Tool[Any]) -> tuple[str, str, dict[str, Any]]:
    """For `init` and `check`: the name, description and schema of a tool that is served."""
    return tool.name, tool.description or "", tool.function_schema.json_schema


def serve(executor: Executor, tools: Tools, *, context: MakeContext | None = None) -> Executor:
    """Make each tool the handler of the action with its name. `context` makes `ctx.deps` from the grant.

    `tools` may hold function toolsets, so `agent.toolsets` serves what `@agent.tool` has registered.
    """
    for tool in _each(tools):
        _register(executor, tool, context)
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


def _register(executor: Executor, tool: Tool[Any], context: MakeContext | None) -> None:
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
        )
        async with asyncio.timeout(tool.timeout):
            result = await schema.call(args, stand_in)
        return result.return_value if isinstance(result, ToolReturn) else result

    register(executor, tool.name, run, blocks=not schema.is_async, tool=tool)
