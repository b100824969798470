"""Agents of the OpenAI Agents SDK under supervision.

The SDK can pause only when it asks whether a tool `needs_approval`, so that is where a call is proposed. The
tool's body then hands over the answer. If the application approves locally, the SDK goes straight to the body,
which makes the same proposal and waits for the real review. A paused call is never asked about again, so
approving it is also the only way to collect its answer.
"""

import copy
import inspect
import json
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self, TypeGuard, TypeVar, Unpack

from supervisor_stream.protocol import codec
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.sdk.adapters import needs_extra, subagents, tasks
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
    unsent,
)
from supervisor_stream.sdk.adapters.serving import TOLD

with needs_extra("openai-agents"):
    from agents import (
        Agent,
        AgentHooks,
        FunctionTool,
        FunctionToolResult,
        Handoff,
        ItemHelpers,
        ModelResponse,
        RunContextWrapper,
        RunState,
        ToolApprovalItem,
        ToolOutputText,
        ToolsToFinalOutputResult,
    )
    from agents.tool import _FailureHandlingFunctionToolInvoker, set_function_tool_failure_error_function
    from agents.tool_context import ToolContext
    from pydantic_core import to_jsonable_python

    from supervisor_stream.sdk.adapters import results
    from supervisor_stream.sdk.adapters.serving.openai_agents import MEDIA, StandIn, describe, original, serve
    from supervisor_stream.sdk.adapters.subagents.openai_agents import SupervisingHooks, handoff_targets, runs, watch

__all__ = ["describe", "escalation", "release_reviewed", "serve", "supervise"]

A = TypeVar("A", bound=Agent[Any])
Run = str | Callable[[Any], str] | None

# An answer is kept only from the question about approval to the call that directly follows it.
_KEPT_ANSWERS = 1_000


def supervise(agent: A, worker: AnyWorker, *, run: Run = None, **options: Unpack[AdapterOptions]) -> A:
    """Put `agent` under supervision, in place, with every agent that it hands off to or uses as a tool.

    `run` names the run that limits are counted in, or gives that name from your context. By default each
    `Runner.run` is one. An agent that is already supervised keeps the worker that it has.
    """
    _SupervisedAgents(Caller(worker, **options), run).add(agent)
    watch()
    return agent


class _SupervisedAgents:
    def __init__(self, caller: Caller, run: Run) -> None:
        self.caller, self._run = caller, run
        self.answers: OrderedDict[str, ToolAnswer] = OrderedDict()

    def add(self, first: Agent[Any]) -> None:
        """All are checked before any is changed, so that a refusal leaves nothing half done."""
        agents, seen = [first], {id(first)}
        for agent in agents:
            (agent.hooks.supervised if isinstance(agent.hooks, _Hooks) else self).check(agent)
            for other in self.reached_from(agent):
                if id(other) not in seen:
                    seen.add(id(other))
                    agents.append(other)
        for agent in agents:
            if not isinstance(agent.hooks, _Hooks):
                agent.hooks = _Hooks(self, agent.hooks)
            supervised = agent.hooks.supervised
            agent.tools = [supervised.stand_in(agent, tool) for tool in agent.tools]
            _go_on_after_refusals(agent)
            for handoff in agent.handoffs:
                if isinstance(handoff, Handoff) and not isinstance(handoff.on_invoke_handoff, _SupervisedHandoff):
                    handoff.on_invoke_handoff = _SupervisedHandoff(supervised, handoff.on_invoke_handoff)

    def check(self, agent: Agent[Any]) -> None:
        refuse = self.caller.refuse_unless_exempt
        if hasattr(agent, "capabilities") or type(agent).get_all_tools is not Agent.get_all_tools:
            refuse(agent.name, "this kind of agent adds tools of its own as it runs")
        for server in agent.mcp_servers:
            refuse(server.name, "the agent would call this MCP server directly, unless it is the supervisor's gateway")
        for tool in agent.tools:
            if not isinstance(tool, FunctionTool) and tool.name != "tool_search":
                refuse(tool.name, f"a {type(tool).__name__} is not a function tool")

    def runs_here(self, tool: Any) -> TypeGuard[FunctionTool]:
        """Whether it is a function tool that has yet to be replaced."""
        return (
            isinstance(tool, FunctionTool)
            and not isinstance(tool.on_invoke_tool, _SupervisedTool)
            and tool._agent_instance is None
            and tool.qualified_name not in self.caller.unsupervised
        )

    def stand_in(self, agent: Agent[Any], tool: Any) -> Any:
        if self.runs_here(tool):
            return _SupervisedTool(self, agent, original(tool)).as_tool()
        is_local = isinstance(tool, FunctionTool) and original(tool) is tool
        return _LocalTool(self, agent, tool).as_tool() if is_local else tool

    def task(self, context: RunContextWrapper[Any]) -> str:
        """A handoff may rewrite the input, so from then on the task is the one that was noted."""
        if (noted := _read_note(context, "task")) is not None and subagents.current_parent() is None:
            return str(noted)
        instructed = len(runs.get()) > 1  # by an agent that is not supervised
        items: list[Any] = [] if instructed else context.turn_input
        said = (tasks.typed_text(item.get("content")) for item in items if item.get("role") == "user")
        return self.caller.task(context, lambda: said)

    def stamp(self, context: RunContextWrapper[Any], agent: Agent[Any], call_id: str) -> Stamp:
        """The SDK itself keeps call ids distinct within a run."""
        if (saved := _read_note(context, f"stamp/{call_id}")) is not None:
            return Stamp.load(saved)
        run = self._run(context.context) if callable(self._run) else self._run
        stamp = self.caller.new_stamp(
            run or _read_note(context, "run") or inherited_run() or next(iter(runs.get()), None)
        )
        _write_note(context, agent, "run", stamp.run)
        _write_note(context, agent, f"stamp/{call_id}", stamp.save())
        return stamp

    def reached_from(self, agent: Agent[Any]) -> list[Agent[Any]]:
        targets = handoff_targets(agent)
        for tool in agent.tools:
            if isinstance(tool, FunctionTool) and tool.qualified_name not in self.caller.unsupervised:
                targets.append(tool._agent_instance)
        return [target for target in targets if isinstance(target, Agent)]


class _SupervisedHandoff:
    """A handoff may choose its target only when it happens."""

    def __init__(self, supervised: _SupervisedAgents, hand_off: Callable[..., Any]) -> None:
        self._supervised, self._hand_off = supervised, hand_off

    async def __call__(self, context: RunContextWrapper[Any], arguments: str) -> Any:
        target = await self._hand_off(context, arguments)
        if not isinstance(target.hooks, _Hooks):
            self._supervised.add(target)
        return target


class _LocalTool(_FailureHandlingFunctionToolInvoker, StandIn):
    """A tool that stays in the agent: another agent, or one that is named as `unsupervised`.

    It is of the SDK's own class, since only for that does the SDK validate arguments before it asks about approval.
    """

    def __init__(self, supervised: _SupervisedAgents, agent: Agent[Any], tool: FunctionTool) -> None:
        self._supervised, self._agent, self.tool = supervised, agent, tool
        self._invoke_tool_impl = getattr(tool.on_invoke_tool, "_invoke_tool_impl", tool.on_invoke_tool)

    def __agents_bind_function_tool__(self, function_tool: FunctionTool) -> Self:
        return self

    def as_tool(self) -> FunctionTool:
        tool = copy.copy(self.tool)
        tool.on_invoke_tool = self
        return tool

    async def __call__(self, ctx: ToolContext[Any], input: str) -> Any:
        supervised, name, outer = self._supervised, self.tool.qualified_name, subagents.current_parent()
        run = supervised.stamp(ctx, self._agent, ctx.tool_call_id).run
        parent = supervised.caller.as_parent(name, run, supervised.task(ctx))

        def pause_too(call: str, notice: dict[str, Any]) -> None:
            _write_note(ctx, self._agent, f"paused-within/{call}", notice)
            if outer and outer.on_pause:
                outer.on_pause(call, notice)

        if self.tool._agent_instance is not None and not parent.in_executor:
            parent.on_pause = pause_too if _can_pause() else None
            if name in supervised.caller.unsupervised:
                parent.unsupervised = None
        with subagents.running(parent):
            return await self.tool.on_invoke_tool(ctx, input)


def _can_pause() -> bool:
    """A tool's own code that runs an agent would take a pause for that agent's end."""
    parent = subagents.current_parent()
    return parent is None or parent.on_pause is not None


class _SupervisedTool(StandIn):
    def __init__(self, supervised: _SupervisedAgents, agent: Agent[Any], tool: FunctionTool) -> None:
        self._supervised, self._agent, self.tool = supervised, agent, tool

    def as_tool(self) -> FunctionTool:
        tool = copy.copy(self.tool)
        tool.on_invoke_tool, tool.needs_approval = self, self._needs_approval
        # The SDK's words for a timeout or an error invite another try, and a refusal fits no output type.
        tool.timeout_seconds = tool._output_type_adapter = None
        return set_function_tool_failure_error_function(tool, None)

    async def __call__(self, context: ToolContext[Any], arguments: str) -> Any:
        call_id, args = context.tool_call_id, _parsed(arguments or "{}")
        if args is None:
            answer: ToolAnswer | Pause = unsent("they are not a JSON object")
        else:
            call = self._call(context, call_id, args)
            kept = self._supervised.answers.pop(call.id, None)
            answer = kept or await self._supervised.caller.call(call, can_pause=False)
        assert isinstance(answer, ToolAnswer)
        if _read_note(context, f"paused/{call_id}"):
            _write_note(context, self._agent, f"paused/{call_id}", False)
        if answer.returned:
            return self._output(answer)
        if (own := answer.error_after(TOLD)) is None:
            _write_note(context, self._agent, f"refused/{call_id}", True)
        text = answer.text if own is None else own
        return text if self.tool.output_json_schema is None else {"result" if answer.ok else "error": text}

    def _output(self, answer: ToolAnswer) -> Any:
        assert answer.reply is not None
        value = results.unwrap(answer.reply, getattr(self.tool, "__wrapped__", None), media=MEDIA)["value"]
        if self.tool.output_json_schema is not None:
            value = _as_object(self.tool, value)
            return {"note": answer.edit, "result": value} if answer.edit else value
        if answer.edit is None:
            return value
        if ItemHelpers._convert_tool_output_as_structured(value) is None:
            return f"{answer.edit}\nResult: {value}"
        return [ToolOutputText(text=answer.edit), *(value if isinstance(value, list | tuple) else [value])]

    async def _needs_approval(self, context: RunContextWrapper[Any], args: dict[str, Any], call_id: str) -> bool:
        call, own = self._call(context, call_id, args), self.tool.needs_approval
        wanted = own(context, args, call_id) if callable(own) else own
        if await wanted if inspect.isawaitable(wanted) else wanted:
            return True
        # Guardrails run later, and a proposal cannot be taken back once approved.
        if self.tool.tool_input_guardrails or not _can_pause():
            return False
        answer = await self._supervised.caller.call(call, can_pause=True)
        if isinstance(answer, Pause):
            _write_note(context, self._agent, f"paused/{call_id}", answer.notice)
            if (parent := subagents.current_parent()) and parent.on_pause:
                parent.on_pause(_call_name(self._agent, call_id, self.tool.name, args), answer.notice)
            return True
        self._supervised.answers[call.id] = answer
        if len(self._supervised.answers) > _KEPT_ANSWERS:
            self._supervised.answers.popitem(last=False)
        return False

    def _call(self, context: RunContextWrapper[Any], call_id: str, args: dict[str, Any]) -> ToolCall:
        stamp = self._supervised.stamp(context, self._agent, call_id)
        return ToolCall(
            stamp.proposal_id(call_id), stamp, self.tool.qualified_name, args, self._supervised.task(context)
        )


def _as_object(tool: FunctionTool, value: Any) -> Any:
    """A tool with an output schema must give an object. The call has run, so one that does not is still shown."""
    with suppress(ValueError):
        if (adapter := tool._output_type_adapter) is not None:
            return adapter.dump_python(adapter.validate_python(value), mode="json", by_alias=True)
    value = to_jsonable_python((_parsed(value) if isinstance(value, str) else None) or value, fallback=str)
    return value if isinstance(value, dict) else {"result": value}


def _call_name(agent: Agent[Any], call_id: str | None, tool: str | None, args: dict[str, Any] | None) -> str:
    """Two sub-agents may well use the same call id."""
    return codec.fingerprint(ascii([agent.name, call_id, tool, args]))


class _UnlessRefused:
    """A `tool_use_behavior` that ends the run as the agent's own does, but never on a turn that had a refusal."""

    def __init__(self, own: Any) -> None:
        self._own = own

    def __call__(self, context: RunContextWrapper[Any], outputs: list[FunctionToolResult]) -> Any:
        ids = [getattr(each.run_item, "call_id", None) for each in outputs]
        if any(_read_note(context, f"refused/{id}") for id in ids):
            return ToolsToFinalOutputResult(is_final_output=False)
        if callable(self._own):
            return self._own(context, outputs)
        if isinstance(self._own, dict):
            names = self._own.get("stop_at_tool_names", [])
            outputs = [each for each in outputs if each.tool.name in names or each.tool.qualified_name in names]
        return ToolsToFinalOutputResult(bool(outputs), outputs[0].output if outputs else None)


def _go_on_after_refusals(agent: Agent[Any]) -> None:
    if agent.tool_use_behavior != "run_llm_again" and not isinstance(agent.tool_use_behavior, _UnlessRefused):
        agent.tool_use_behavior = _UnlessRefused(agent.tool_use_behavior)


def escalation(context: RunContextWrapper[Any], interruption: ToolApprovalItem) -> dict[str, Any] | None:
    """What an interruption waits for, given the result's `context_wrapper`. None if it is not the supervisor's."""
    args = _parsed(interruption.arguments or "{}")
    within = _call_name(interruption.agent, interruption.call_id, interruption.name, args)
    notice = _read_note(context, f"paused-within/{within}") or _read_note(context, f"paused/{interruption.call_id}")
    return dict(notice) if notice else None


async def release_reviewed(state: RunState[Any, Any], worker: AnyWorker) -> None:
    """Before resuming `state`: let each call go on whose review has ended, either way. The others stay paused."""
    caller = Caller(worker)
    for interruption in state.get_interruptions():
        notice = state._context and escalation(state._context, interruption)
        if notice and not await caller.under_review(notice["proposal"]):
            state.approve(interruption)


class _Hooks(AgentHooks[Any], SupervisingHooks):
    """Watches the model's requests and responses, and passes everything on to the agent's own hooks."""

    def __init__(self, supervised: _SupervisedAgents, own: Any) -> None:
        self.supervised, self._own = supervised, own or AgentHooks()
        for name in ("on_start", "on_end", "on_tool_start", "on_tool_end"):
            setattr(self, name, getattr(self._own, name))

    async def on_handoff(self, context: RunContextWrapper[Any], agent: Agent[Any], source: Agent[Any]) -> None:
        _write_note(context, source, "task", self.supervised.task(context))
        await self._own.on_handoff(context, agent=agent, source=source)

    async def on_llm_start(
        self, context: RunContextWrapper[Any], agent: Agent[Any], system_prompt: str | None, input_items: list[Any]
    ) -> None:
        self.supervised.check(agent)
        late = [tool.name for tool in agent.tools if self.supervised.runs_here(tool)]
        late += [other.name for other in self.supervised.reached_from(agent) if not isinstance(other.hooks, _Hooks)]
        if late:
            raise SupervisorError(
                f"`{late[0]}` was added to `{agent.name}` after `supervise`.", fix="call `supervise` again"
            )
        _go_on_after_refusals(agent)
        await self._withdraw_rejected(context, agent, input_items)
        await self._own.on_llm_start(context, agent, system_prompt, input_items)

    async def on_llm_end(self, context: RunContextWrapper[Any], agent: Agent[Any], response: ModelResponse) -> None:
        proposing = (
            t for t in agent.tools if isinstance(t, FunctionTool) and isinstance(t.on_invoke_tool, _SupervisedTool)
        )
        tools = {tool.name: original(tool) for tool in proposing}
        for item in response.output:
            if item.type == "function_call" and item.name in tools:
                self.supervised.stamp(context, agent, item.call_id)
                # The SDK would pause for arguments that it cannot parse, where the model should just be told.
                empty = not item.arguments and tools[item.name].needs_approval is False
                if empty or _parsed(item.arguments or "{}") is None:
                    context.approve_tool(ToolApprovalItem(agent=agent, raw_item=item))
        await self._own.on_llm_end(context, agent, response)

    async def _withdraw_rejected(self, context: RunContextWrapper[Any], agent: Agent[Any], items: list[Any]) -> None:
        """A paused call with an output that is not ours was rejected locally, while its escalation is still open."""
        outputs = {item["call_id"]: i for i, item in enumerate(items) if item.get("type") == "function_call_output"}
        for call_id, index in outputs.items():
            if notice := _read_note(context, f"paused/{call_id}"):
                if (text := _read_note(context, f"withdrawn/{call_id}")) is None:
                    text = (await self.supervised.caller.withdraw(notice["proposal"])).text
                    _write_note(context, agent, f"withdrawn/{call_id}", text)
                items[index] = {**items[index], "output": text}


def _parsed(arguments: str) -> dict[str, Any] | None:
    def refuse(constant: str) -> None:
        raise ValueError(constant)

    try:
        args = json.loads(arguments, parse_constant=refuse)
    except (ValueError, RecursionError):
        return None
    return args if isinstance(args, dict) else None


def _read_note(context: RunContextWrapper[Any], subject: str) -> Any:
    text = context.get_rejection_message(KEY, f"{KEY}/{subject}")
    return None if text is None else json.loads(text)


def _write_note(context: RunContextWrapper[Any], agent: Agent[Any], subject: str, note: Any) -> None:
    """Saves a note with the run's `RunState`.

    A RunState has no place for an extension's data: the context belongs to the application and may not be saved at
    all, and a field added to a tool call would be sent to the API. It does save rejections with their messages. So a
    note is the message of a rejected call to a tool that does not exist, which cannot permit anything.
    """
    # Decisions on function calls belong to an agent, and are not saved if that agent cannot be named.
    call = {"type": "custom_tool_call", "name": KEY, "call_id": f"{KEY}/{subject}", "input": ""}
    # Not a ToolContext's own method, which would look for the call among a paused sub-agent's.
    RunContextWrapper.reject_tool(
        context, ToolApprovalItem(agent=agent, raw_item=call), rejection_message=json.dumps(note)
    )
    if _read_note(context, subject) != note:
        raise SupervisorError(
            "This version of openai-agents does not keep the notes that make a run safe to resume.",
            fix="upgrade supervisor-stream, or go back to the earlier openai-agents",
        )
