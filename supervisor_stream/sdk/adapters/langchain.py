"""LangChain and LangGraph agents under supervision.

In the agent a tool call becomes a proposal, and the tool is never called. `serve` makes the tools an executor's.
"""

import asyncio
import inspect
import threading
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, Unpack, get_args, get_origin, get_type_hints

from pydantic import PydanticUserError, create_model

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
)
from supervisor_stream.sdk.adapters.serving import MakeContext, register, require_context, validated, with_floats
from supervisor_stream.sdk.executor import Executor

with needs_extra("langchain"):
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
    from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
    from langchain_core.runnables import RunnableConfig, ensure_config
    from langchain_core.tools import BaseTool, InjectedToolArg, InjectedToolCallId, ToolException
    from langchain_core.tools import tool as make_tool
    from langchain_core.tools.base import get_all_basemodel_annotations
    from langchain_core.utils.function_calling import convert_to_openai_function
    from langgraph.prebuilt import ToolNode, ToolRuntime
    from langgraph.prebuilt.tool_node import ToolCallRequest
    from langgraph.types import Command, interrupt

__all__ = ["SupervisedToolNode", "SupervisorMiddleware", "serve"]

_NO_THREAD = "threadless"
_AT_THE_PROVIDER = "the model's provider runs it"

# The calls of one node share a counter of interrupts, and run in threads.
_interrupting = threading.Lock()
SAVE_TIMEOUT_S = 30.0


class SupervisorMiddleware(AgentMiddleware[Any, Any]):
    """Supervises every tool of a `create_agent` agent. It goes last in `middleware`."""

    def __init__(self, worker: AnyWorker, **options: Unpack[AdapterOptions]) -> None:
        super().__init__()
        self._proposer = _Proposer(Caller(worker, **options), "messages")

    def stamp(self, message: AIMessage) -> AIMessage:
        """For a message with tool calls that does not come from the agent's model."""
        return self._proposer.stamp(message)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        return self._stamped(handler(self._checked(request)))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        return self._stamped(await handler(self._checked(request)))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        return self._proposer.call(request, _innermost(handler))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        return await self._proposer.acall(request, _innermost(handler))

    def _checked(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        for tool in request.tools:
            if isinstance(tool, dict):
                name = tool.get("name") or tool.get("type") or next(iter(tool), "")
                self._proposer.caller.refuse_unless_exempt(str(name), _AT_THE_PROVIDER)
        return request

    def _stamped(self, response: ModelResponse[Any]) -> ModelResponse[Any]:
        return replace(response, result=[self.stamp(m) if isinstance(m, AIMessage) else m for m in response.result])


class SupervisedToolNode(ToolNode):
    """Takes the place of a graph's `ToolNode`. The model's messages must pass through its `stamp`."""

    def __init__(
        self,
        tools: Sequence[BaseTool | Callable[..., Any]],
        worker: AnyWorker,
        *,
        name: str = "tools",
        tags: list[str] | None = None,
        messages_key: str = "messages",
        **options: Unpack[AdapterOptions],
    ) -> None:
        proposer = self._proposer = _Proposer(Caller(worker, **options), messages_key)
        super().__init__(
            tools,
            name=name,
            tags=tags,
            messages_key=messages_key,
            wrap_tool_call=proposer.call,
            awrap_tool_call=proposer.acall,
        )

    def stamp(self, message: AIMessage) -> AIMessage:
        """A copy that records when its tool calls were made, so that a resumed checkpoint repeats none of them."""
        return self._proposer.stamp(message)


class _Proposer:
    def __init__(self, caller: Caller, messages_key: str) -> None:
        self.caller, self._messages_key = caller, messages_key

    def stamp(self, message: AIMessage) -> AIMessage:
        # Tools that were bound to the model directly show only here, once the provider has used them.
        for block in message.content_blocks:
            if block["type"] == "server_tool_call":
                self.caller.refuse_unless_exempt(block["name"], _AT_THE_PROVIDER)
        if not message.tool_calls:
            return message
        thread = ensure_config().get("configurable", {}).get("thread_id")
        saved = self.caller.new_stamp(thread).save() | {_NO_THREAD: thread is None}
        return message.model_copy(update={"response_metadata": message.response_metadata | {KEY: saved}})

    def call(self, request: ToolCallRequest, run_here: Callable[[ToolCallRequest], Any]) -> Any:
        if self._passes(request):
            return run_here(request)
        _wait_until_saved(request.runtime.config)
        return self._proposed_call(request).invoke({**request.tool_call, "type": "tool_call"}, request.runtime.config)

    async def acall(self, request: ToolCallRequest, run_here: Callable[[ToolCallRequest], Any]) -> Any:
        if self._passes(request):
            return await run_here(request)
        await _await_saved(request.runtime.config)
        return await self._proposed_call(request).ainvoke(
            {**request.tool_call, "type": "tool_call"}, request.runtime.config
        )

    def _passes(self, request: ToolCallRequest) -> bool:
        """With no such tool there is nothing to run, and the node tells the model which tools there are."""
        return request.tool is None or request.tool.name in self.caller.unsupervised

    def _proposed_call(self, request: ToolCallRequest) -> "_ProposedCall":
        call = request.tool_call
        stamp, position = _origin(self._messages(request.state), call)
        return _ProposedCall(
            name=call["name"],
            description=request.tool.description if request.tool else "",
            args_schema={"type": "object"},
            caller=self.caller,
            proposed=ToolCall(stamp.proposal_id(call["id"], position), stamp, call["name"], call["args"]),
            call_id=call["id"] or "",
            can_pause=bool(_checkpointer_of(request.runtime.config)),
        )

    def _messages(self, state: Any) -> Sequence[BaseMessage]:
        if isinstance(state, list):
            return state
        key = self._messages_key
        messages: Sequence[BaseMessage] = state.get(key, []) if isinstance(state, Mapping) else getattr(state, key, [])
        return messages


class _ProposedCall(BaseTool):
    """One call, shaped as a tool so that callbacks and event streams still see it start and end."""

    caller: Caller
    proposed: Any
    call_id: str
    can_pause: bool

    def _to_args_and_kwargs(self, *_: Any, **__: Any) -> tuple[tuple[str, ...], dict[str, Any]]:
        return (), {}

    def _run(self) -> ToolMessage:
        return self._message(self.caller.call_blocking(self.proposed, can_pause=self.can_pause))

    async def _arun(self) -> ToolMessage:
        return self._message(await self.caller.call(self.proposed, can_pause=self.can_pause))

    def _message(self, answer: ToolAnswer | Pause) -> ToolMessage:
        with _interrupting:
            # `interrupt` returns each earlier resume's value, then raises. None of them is a review.
            while isinstance(answer, Pause):
                interrupt(answer.notice)
        status = "success" if answer.ok else "error"
        return ToolMessage(answer.text, tool_call_id=self.call_id, name=self.name, status=status)


def _origin(messages: Sequence[BaseMessage], call: Mapping[str, Any]) -> tuple[Stamp, int]:
    """The stamp of the message that made the call, and the call's place among those there with the same id."""
    callers = [message for message in messages if isinstance(message, AIMessage) and message.tool_calls]
    message = next((m for m in reversed(callers) if any(each["id"] == call["id"] for each in m.tool_calls)), None)
    if message is None or KEY not in message.response_metadata:
        raise SupervisorError(
            "A tool call's message has no stamp, so resuming it could run the tool twice.",
            fix="pass the model's messages through the tool node's `stamp`, as in `model | tool_node.stamp`",
        )
    saved = message.response_metadata[KEY]
    stamp = Stamp.load(saved)
    if saved.get(_NO_THREAD):  # then the conversation is the run, and its first stamp names it
        first = next(m.response_metadata[KEY] for m in callers if KEY in m.response_metadata)
        stamp = Stamp.load(saved | {"run": Stamp.load(first).run})
    same_id = [(each["name"], each["args"]) for each in message.tool_calls if each["id"] == call["id"]]
    wanted = (call["name"], call["args"])
    return stamp, same_id.index(wanted) if wanted in same_id else 0


def _innermost(handler: Callable[[ToolCallRequest], Any]) -> Callable[[ToolCallRequest], Any]:
    """Later middleware would have to be skipped, since it could swap the real tool back in."""
    if getattr(handler, "__module__", "").startswith("langchain.agents"):
        raise SupervisorError(
            "Middleware that wraps tool calls comes after SupervisorMiddleware, and would never run.",
            fix="put SupervisorMiddleware last",
        )
    return handler


def _checkpointer_of(config: RunnableConfig) -> Any:
    return config.get("configurable", {}).get("__pregel_checkpointer")


def _wait_until_saved(config: RunnableConfig) -> None:
    """Until LangGraph has saved the model's response, so that its tool calls may be proposed.

    By default LangGraph saves a step while it runs the next. A crash in between would lose the response and its
    stamp, the model would be asked again, and its calls would run a second time as new proposals.
    """
    if wanted := _being_saved(config):
        for pause_s in _pauses():
            if _holds(_checkpointer_of(config).get_tuple({"configurable": wanted}), wanted):
                return
            time.sleep(pause_s)


async def _await_saved(config: RunnableConfig) -> None:
    if wanted := _being_saved(config):
        for pause_s in _pauses():
            if _holds(await _checkpointer_of(config).aget_tuple({"configurable": wanted}), wanted):
                return
            await asyncio.sleep(pause_s)


def _being_saved(config: RunnableConfig) -> dict[str, Any] | None:
    """The checkpoint that this step began from. With another durability it is saved already, or is not meant to be."""
    settings = config.get("configurable", {})
    if not _checkpointer_of(config) or settings.get("__pregel_durability", "async") != "async":
        return None
    namespace, id = next(reversed(settings["checkpoint_map"].items()))
    return settings | {"checkpoint_ns": namespace, "checkpoint_id": id}


def _holds(saved: Any, wanted: dict[str, Any]) -> bool:
    # Ids sort by time, and a saver that keeps only the latest checkpoint answers with that one.
    return saved is not None and bool(saved.checkpoint["id"] >= wanted["checkpoint_id"])


def _pauses() -> Iterator[float]:
    deadline, pause_s = time.monotonic() + SAVE_TIMEOUT_S, 0.002
    while time.monotonic() < deadline:
        yield pause_s
        pause_s = min(2 * pause_s, 0.5)
    raise SupervisorError(
        f"The model's response was not saved within {SAVE_TIMEOUT_S:g} s, so its tool call was not proposed.",
        fix='check the checkpointer; with `durability="sync"`, LangGraph reports its failure',
    )


def describe(tool: BaseTool) -> tuple[str, str, dict[str, Any]]:
    """For `init` and `check`: the name, description and schema of a tool that is served."""
    schema: Any = tool.tool_call_schema
    if tool.args_schema is None or not hasattr(schema, "model_json_schema"):
        return tool.name, tool.description, convert_to_openai_function(tool).get("parameters", {"type": "object"})
    for name, parameter in schema.model_fields.items():
        try:
            create_model(
                "Alone", __config__=schema.model_config, value=(parameter.annotation, parameter)
            ).model_json_schema()
        except PydanticUserError:
            message = f"The parameter `{name}` of `{tool.name}` has no JSON form."
            raise SupervisorError(message, fix="give it a type that pydantic can read from JSON") from None
    # The conversion would take every key named `title` out of a default, which a policy then sends.
    return tool.name, tool.description, schema.model_json_schema()


def serve(
    executor: Executor, tools: Iterable[BaseTool | Callable[..., Any]], *, context: MakeContext | None = None
) -> Executor:
    """Make each tool the handler of the action with its name. `context` makes `runtime.context` from the grant."""
    for tool in tools:
        if isinstance(tool, dict):
            raise SupervisorError("A provider's tool has no code for an executor to run.", fix="leave it out")
        served = _ServedTool(tool if isinstance(tool, BaseTool) else make_tool(tool), context)
        register(executor, served.tool.name, served.run, blocks=served.blocks, tool=served.tool)
    return executor


class _ServedTool:
    def __init__(self, tool: BaseTool, context: MakeContext | None) -> None:
        # A handled error would be reported as a success.
        self.tool = tool.model_copy(update={"handle_tool_error": False, "handle_validation_error": False})
        self._context = context
        self.blocks = not getattr(tool, "coroutine", type(tool)._arun is not BaseTool._arun)
        self._runtimes: list[str] = []
        self._call_ids: list[str] = []
        for name, hint in _hints(tool).items():
            self._sort(name, hint)

    async def run(self, grant: Grant) -> Any:
        config: RunnableConfig = {"configurable": {"grant": grant}}
        args = with_floats(grant.args) | dict.fromkeys(self._call_ids, grant.idempotency_key)
        args |= {name: self._runtime(grant, config) for name in self._runtimes}
        if isinstance(schema := self.tool.args_schema, type):
            validate = getattr(schema, "model_validate", None) or schema.parse_obj
            validated(self.tool.name, lambda: validate(args))
        # Given a call id, LangChain turns the result into text, which a policy could not read.
        call_id = grant.idempotency_key if self._call_ids else None
        return _result(await self.tool.arun(args, config=config, tool_call_id=call_id))

    def _sort(self, name: str, hint: Any) -> None:
        extras = get_args(hint)[1:] if get_origin(hint) is Annotated else ()
        kinds = [extra if isinstance(extra, type) else type(extra) for extra in extras]
        if name == "return":
            if _mentions(hint, Command):
                raise self._needs_graph("returns a Command")
        elif _mentions(hint, ToolRuntime):
            require_context(self.tool.name, self._context)
            self._runtimes.append(name)
        elif any(issubclass(kind, InjectedToolCallId) for kind in kinds):
            self._call_ids.append(name)
        elif any(issubclass(kind, InjectedToolArg) for kind in kinds):
            raise self._needs_graph(f"takes the injected argument `{name}`")

    def _needs_graph(self, what: str) -> SupervisorError:
        return SupervisorError(
            f"`{self.tool.name}` {what}, but an executor has no graph.",
            fix="use ordinary arguments and results, or keep the tool in the agent by naming it in `unsupervised`",
        )

    def _runtime(self, grant: Grant, config: RunnableConfig) -> ToolRuntime[Any, Any]:
        return ToolRuntime(
            state={},
            context=self._context(grant) if self._context else None,
            config=config,
            stream_writer=lambda _: None,
            tool_call_id=grant.idempotency_key,
            store=None,
        )


def _hints(tool: BaseTool) -> dict[str, Any]:
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run
    hints = get_type_hints(function, include_extras=True) if inspect.isroutine(function) else {}
    return hints | (get_all_basemodel_annotations(tool.args_schema) if isinstance(tool.args_schema, type) else {})


def _mentions(hint: Any, kind: type) -> bool:
    return hint is kind or get_origin(hint) is kind or any(_mentions(part, kind) for part in get_args(hint))


def _result(output: Any) -> Any:
    if isinstance(output, Command):
        return {"omitted": "The result was left out, because a Command cannot reach the graph from an executor."}
    if isinstance(output, ToolMessage) and output.status == "error":
        raise ToolException("the tool returned an error")
    return output.content if isinstance(output, ToolMessage) else output
