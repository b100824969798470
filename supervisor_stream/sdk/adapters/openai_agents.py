"""Agents of the OpenAI Agents SDK under supervision.

The SDK can pause only when it asks whether a tool `needs_approval`, so that is where a call is proposed. The
tool's body then hands over the answer. If the application approves locally, the SDK goes straight to the body,
which makes the same proposal and waits for the real review. A paused call is never asked about again, so
approving it is also the only way to collect its answer.
"""

import asyncio
import copy
import inspect
import json
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any, TypeGuard, TypeVar, Unpack

from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import Grant
from supervisor_stream.sdk.adapters import needs_extra
from supervisor_stream.sdk.adapters.calls import (
    KEY,
    AdapterOptions,
    AnyWorker,
    Caller,
    Pause,
    Stamp,
    ToolAnswer,
    ToolCall,
    unsent,
)
from supervisor_stream.sdk.adapters.serving import MakeContext, register, require_context, validated, with_floats
from supervisor_stream.sdk.executor import Executor

with needs_extra("openai-agents"):
    from agents import (
        Agent,
        AgentHooks,
        FunctionTool,
        Handoff,
        ModelResponse,
        RunContextWrapper,
        RunState,
        Tool,
        ToolApprovalItem,
    )
    from agents.function_schema import FuncSchema, function_schema
    from agents.tool import set_function_tool_failure_error_function
    from agents.tool_context import ToolContext

__all__ = ["escalation", "release_reviewed", "serve", "supervise"]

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
    return agent


def _original(tool: FunctionTool) -> FunctionTool:
    """The tool that `supervise` replaced with this one, if it did."""
    return tool.on_invoke_tool.tool if isinstance(tool.on_invoke_tool, _SupervisedTool) else tool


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
            agent.tools = [
                _SupervisedTool(supervised, agent, t).as_tool() if supervised.runs_here(t) else t for t in agent.tools
            ]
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
            and _original(tool) is tool
            and tool._agent_instance is None
            and tool.qualified_name not in self.caller.unsupervised
        )

    def stamp(self, context: RunContextWrapper[Any], agent: Agent[Any], call_id: str) -> Stamp:
        """The SDK itself keeps call ids distinct within a run."""
        if (saved := _read_note(context, f"stamp/{call_id}")) is not None:
            return Stamp.load(saved)
        run = self._run(context.context) if callable(self._run) else self._run
        stamp = self.caller.new_stamp(run or _read_note(context, "run"))
        _write_note(context, agent, "run", stamp.run)
        _write_note(context, agent, f"stamp/{call_id}", stamp.save())
        return stamp

    def reached_from(self, agent: Agent[Any]) -> list[Agent[Any]]:
        targets = [h._agent_ref and h._agent_ref() if isinstance(h, Handoff) else h for h in agent.handoffs]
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


class _SupervisedTool:
    def __init__(self, supervised: _SupervisedAgents, agent: Agent[Any], tool: FunctionTool) -> None:
        self._supervised, self._agent, self.tool = supervised, agent, tool

    def as_tool(self) -> FunctionTool:
        tool = copy.copy(self.tool)
        tool.on_invoke_tool, tool.needs_approval = self, self._needs_approval
        # The SDK's words for a timeout or an error invite another try, and a refusal fits no output schema.
        tool.timeout_seconds = tool.output_json_schema = tool._output_type_adapter = None
        return set_function_tool_failure_error_function(tool, None)

    async def __call__(self, context: ToolContext[Any], arguments: str) -> str:
        args = _parsed(arguments or "{}")
        if args is None:
            return unsent("they are not a JSON object").text
        call = self._call(context, context.tool_call_id, args)
        answer = self._supervised.answers.pop(call.id, None) or await self._supervised.caller.call(
            call, can_pause=False
        )
        assert isinstance(answer, ToolAnswer)
        if _read_note(context, f"paused/{context.tool_call_id}"):
            _write_note(context, self._agent, f"paused/{context.tool_call_id}", False)
        return answer.text

    async def _needs_approval(self, context: RunContextWrapper[Any], args: dict[str, Any], call_id: str) -> bool:
        call, own = self._call(context, call_id, args), self.tool.needs_approval
        wanted = own(context, args, call_id) if callable(own) else own
        if await wanted if inspect.isawaitable(wanted) else wanted:
            return True
        if self.tool.tool_input_guardrails:  # they run later, and a proposal cannot be taken back once approved
            return False
        answer = await self._supervised.caller.call(call, can_pause=True)
        if isinstance(answer, Pause):
            _write_note(context, self._agent, f"paused/{call_id}", answer.notice)
            return True
        self._supervised.answers[call.id] = answer
        if len(self._supervised.answers) > _KEPT_ANSWERS:
            self._supervised.answers.popitem(last=False)
        return False

    def _call(self, context: RunContextWrapper[Any], call_id: str, args: dict[str, Any]) -> ToolCall:
        stamp = self._supervised.stamp(context, self._agent, call_id)
        return ToolCall(stamp.proposal_id(call_id), stamp, self.tool.qualified_name, args)


def escalation(context: RunContextWrapper[Any], interruption: ToolApprovalItem) -> dict[str, Any] | None:
    """What an interruption waits for, given the result's `context_wrapper`. None if it is not the supervisor's."""
    notice: dict[str, Any] | None = _read_note(context, f"paused/{interruption.call_id}") or None
    return notice


async def release_reviewed(state: RunState[Any, Any], worker: AnyWorker) -> None:
    """Before resuming `state`: let each call go on whose review has ended, either way. The others stay paused."""
    caller = Caller(worker)
    for interruption in state.get_interruptions():
        notice = state._context and escalation(state._context, interruption)
        if notice and not await caller.under_review(notice["proposal"]):
            state.approve(interruption)


class _Hooks(AgentHooks[Any]):
    """Watches the model's requests and responses, and passes everything on to the agent's own hooks."""

    def __init__(self, supervised: _SupervisedAgents, own: Any) -> None:
        self.supervised, self._own = supervised, own or AgentHooks()
        for name in ("on_start", "on_end", "on_handoff", "on_tool_start", "on_tool_end"):
            setattr(self, name, getattr(self._own, name))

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
        await self._withdraw_rejected(context, agent, input_items)
        await self._own.on_llm_start(context, agent, system_prompt, input_items)

    async def on_llm_end(self, context: RunContextWrapper[Any], agent: Agent[Any], response: ModelResponse) -> None:
        tools = {t.name: _original(t) for t in agent.tools if isinstance(t, FunctionTool) and _original(t) is not t}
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
    context.reject_tool(ToolApprovalItem(agent=agent, raw_item=call), rejection_message=json.dumps(note))
    if _read_note(context, subject) != note:
        raise SupervisorError(
            "This version of openai-agents does not keep the notes that make a run safe to resume.",
            fix="upgrade supervisor-stream, or go back to the earlier openai-agents",
        )


def describe(tool: FunctionTool) -> tuple[str, str, dict[str, Any]]:
    """For `init` and `check`: the name, description and schema of a tool that is served."""
    # The strict schema that the model sees calls every parameter required.
    schema = _schema(tool)
    return tool.qualified_name, tool.description, schema.params_json_schema if schema else tool.params_json_schema


def serve(executor: Executor, tools: Iterable[Tool], *, context: MakeContext | None = None) -> Executor:
    """Make each tool the handler of the action with its name. `context` makes `ctx.context` from the grant."""
    for tool in tools:
        if not isinstance(tool, FunctionTool) or tool._agent_instance is not None:
            raise SupervisorError(
                f"`{getattr(tool, 'name', None) or getattr(tool, '__name__', '?')}` is not a function tool.",
                fix="serve only what `function_tool` makes; an agent that is used as a tool stays with its caller",
            )
        _register(executor, _original(tool), context)
    return executor


def _function(tool: FunctionTool) -> Any:
    function = getattr(tool, "__wrapped__", None)
    return function if function is None or inspect.isroutine(function) else function.__call__


def _schema(tool: FunctionTool) -> FuncSchema | None:
    function = _function(tool)
    return function and function_schema(function, name_override=tool.qualified_name, strict_json_schema=False)


def _register(executor: Executor, tool: FunctionTool, context: MakeContext | None) -> None:
    name, function, schema = tool.qualified_name, _function(tool), _schema(tool)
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

    register(executor, name, run, blocks=function is not None and not inspect.iscoroutinefunction(function), tool=tool)
