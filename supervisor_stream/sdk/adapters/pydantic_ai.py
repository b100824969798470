"""Pydantic AI agents under supervision.

In the agent a toolset wrapper proposes each call and passes none on. `serve` makes the tools an executor's.
"""

import copy
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, Self, Unpack, get_args

from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.sdk.adapters import needs_extra, subagents
from supervisor_stream.sdk.adapters.calls import (
    KEY,
    AdapterOptions,
    AnyWorker,
    Caller,
    Pause,
    Stamp,
    ToolAnswer,
    ToolCall,
    inherited_run,
)
from supervisor_stream.sdk.adapters.serving import ASKED_AGAIN, TOLD

with needs_extra("pydantic-ai"):
    from pydantic_ai import ApprovalRequired, DeferredToolRequests, ModelRetry, RunContext, ToolDefinition, ToolReturn
    from pydantic_ai._run_context import get_current_run_context
    from pydantic_ai.capabilities import CapabilityOrdering
    from pydantic_ai.exceptions import ToolFailed
    from pydantic_ai.messages import (
        ModelMessage,
        ModelResponse,
        ToolCallPart,
        ToolReturnPart,
    )
    from pydantic_ai.models import ModelRequestContext
    from pydantic_ai.toolsets import AbstractToolset, ApprovalRequiredToolset, ToolsetTool, WrapperToolset

    from supervisor_stream.sdk.adapters import results
    from supervisor_stream.sdk.adapters.serving.pydantic_ai import MEDIA, describe, serve
    from supervisor_stream.sdk.adapters.subagents.pydantic_ai import SupervisingCapability, supervising
    from supervisor_stream.sdk.adapters.tasks.pydantic_ai import SAID, digest, said

__all__ = ["Supervision", "describe", "serve"]

_executing: ContextVar[tuple["_Run", ToolCallPart, dict[str, Any]]] = ContextVar("supervisor_stream_executing")
"""The run, the model's call and its arguments as first validated, none of which a toolset is given."""


@dataclass
class _Run:
    name: str | None
    said: list[str]
    """The person's messages, read before any tool or history processor could add one."""
    new: list[str]
    """The digests of those that no response had answered."""
    response: ModelResponse | None = None


class Supervision(SupervisingCapability):
    """Supervises every tool of the agent or run that has it among its `capabilities`."""

    def __init__(self, worker: AnyWorker, **options: Unpack[AdapterOptions]) -> None:
        super().__init__()
        self._caller = Caller(worker, **options)
        self._run = _Run(None, [], [])

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        own, outer = copy.copy(self), get_current_run_context()
        if outer is not None and outer.run_id != ctx.run_id:  # so its prompt is another agent's instruction
            # An output function is no tool, so the agent that it runs has no `Parent`.
            above = supervising(outer, Supervision)
            name = inherited_run() or (above and above._run.name) or outer.conversation_id
            own._run = _Run(name, [above._caller.task(outer, lambda: above._run.said)] if above else [], [])
        else:
            earlier, new = said(ctx.messages, ctx.prompt)
            own._run = _Run(inherited_run(), earlier + new, [digest(text) for text in new])
        return own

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
        saved = self._caller.new_stamp(self._run.name or ctx.conversation_id).save() | {SAID: self._run.new}
        self._run.response = replace(response, metadata=(response.metadata or {}) | {KEY: saved})
        return self._run.response

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: dict[str, Any], handler: Any
    ) -> Any:
        token = _executing.set((self._run, call, copy.deepcopy(args)))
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
        if (executing := _executing.get(None)) is None:
            raise _unseen(name)
        run, call, first = executing
        task = self.caller.task(ctx, lambda: run.said)
        if name in self.caller.unsupervised:
            run_name = self.caller.new_stamp(run.name or ctx.conversation_id).run
            with subagents.running(self.caller.as_parent(name, run_name, task)):
                return await self.wrapped.call_tool(name, tool_args, ctx, tool)
        # `run_stream` makes the calls of its final response before that is in the history, and can no longer pause.
        is_final = run.response is not None and not (ctx.messages and isinstance(ctx.messages[-1], ModelResponse))
        response = run.response if is_final else _last_response(ctx.messages)
        same_id = [each for each in response.tool_calls if each.tool_call_id == ctx.tool_call_id] if response else []
        if response is None or not same_id:
            raise _unseen(name)
        stamp = _stamp(response)
        id = stamp.proposal_id(call.tool_call_id, same_id.index(call) if call in same_id else 0)
        can_pause = not is_final and ctx.agent is not None and _allows_deferral(ctx.agent.output_type)
        proposed = ToolCall(id, stamp, name, _arguments(call, first, tool_args), task)
        answer = await self.caller.call(proposed, can_pause=can_pause)
        if isinstance(answer, Pause):
            raise ApprovalRequired(answer.notice)
        return _returned(answer, _function_of(tool))


def _function_of(tool: ToolsetTool[Any]) -> Any:
    """The tool's code, if it is a function toolset's."""
    while (source := getattr(tool, "source_tool", None)) is not None:
        tool = source
    return getattr(getattr(getattr(tool, "call_func", None), "__self__", None), "function", None)


def _returned(answer: ToolAnswer, function: Any) -> Any:
    if reply := answer.returned:
        whole = results.unwrap(reply, function, media=MEDIA)
        value = whole["value"]
        if answer.edit:
            items = value if isinstance(value, list) else [value]
            has_media = any(isinstance(item, MEDIA) for item in items)
            value = [answer.edit, *items] if has_media else answer.text
        others = {name: whole[name] for name in ("content", "metadata", "tools") if name in whole}
        return ToolReturn(value, **others) if others else value
    if answer.ok:
        return answer.text
    if (text := answer.error_after(ASKED_AGAIN)) is not None:
        raise ModelRetry(text)
    # Not ModelRetry, which ends the run after a few refusals and tells the model to try again.
    raise ToolFailed(answer.error_after(TOLD) or answer.text)


def _unseen(name: str) -> SupervisorError:
    return SupervisorError(f"The call of `{name}` is not in the model's last response, so it cannot be supervised.")


def _arguments(call: ToolCallPart, first: dict[str, Any], tool_args: dict[str, Any]) -> dict[str, Any]:
    # The executor validates again, so it gets the model's own arguments, with only what hooks have changed since.
    args = {key: value for key, value in call.args_as_dict().items() if key in tool_args or key not in first}
    return args | {key: value for key, value in tool_args.items() if key not in first or first[key] != value}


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
