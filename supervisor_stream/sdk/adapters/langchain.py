"""LangChain and LangGraph agents under supervision.

In the agent a tool call becomes a proposal, and the tool is never called. `serve` makes the tools an executor's.
"""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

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
from supervisor_stream.sdk.adapters.serving import MISFIT, TOLD

with needs_extra("langchain"):
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
    from langchain_core.messages import (
        AIMessage,
        BaseMessage,
        ToolMessage,
    )
    from langchain_core.runnables import RunnableConfig, ensure_config
    from langchain_core.tools import BaseTool
    from langchain_core.tools.base import _format_output
    from langgraph.prebuilt import ToolNode
    from langgraph.prebuilt.tool_node import ToolCallRequest, ToolInvocationError
    from langgraph.types import Command, interrupt
    from pydantic import BaseModel, ValidationError

    from supervisor_stream.sdk.adapters import results
    from supervisor_stream.sdk.adapters.serving.langchain import MEDIA, describe, function_of, serve
    from supervisor_stream.sdk.adapters.subagents.langchain import PROPOSED
    from supervisor_stream.sdk.adapters.tasks.langchain import marked, said

__all__ = ["SupervisedToolNode", "SupervisorMiddleware", "describe", "serve"]

_NO_THREAD = "threadless"
_AT_THE_PROVIDER = "the model's provider runs it"

# The calls of one node share a counter of interrupts, and run in threads.
_interrupting = threading.Lock()
SAVE_TIMEOUT_S = 30.0


class SupervisorMiddleware(AgentMiddleware[Any, Any]):
    """Supervises every tool of a `create_agent` agent. It goes last in `middleware`."""

    def __init__(self, worker: AnyWorker, **options: Unpack[AdapterOptions]) -> None:
        super().__init__()
        self._proposer = _Proposer(Caller(worker, **options), "messages", _start_of_agents_loop)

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
        proposer = self._proposer = _Proposer(Caller(worker, **options), messages_key, _start_of_react_loop)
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
    def __init__(self, caller: Caller, messages_key: str, start_of_loop: Callable[[list[str]], str | None]) -> None:
        self.caller, self._messages_key, self._start_of_loop = caller, messages_key, start_of_loop

    def stamp(self, message: AIMessage) -> AIMessage:
        # Tools that were bound to the model directly show only here, once the provider has used them.
        for block in message.content_blocks:
            if block["type"] == "server_tool_call":
                self.caller.refuse_unless_exempt(block["name"], _AT_THE_PROVIDER)
        if not message.tool_calls:
            return message
        thread = inherited_run() or ensure_config().get("configurable", {}).get("thread_id")
        saved = self.caller.new_stamp(thread).save() | {_NO_THREAD: thread is None}
        return message.model_copy(update={"response_metadata": message.response_metadata | {KEY: saved}})

    def call(self, request: ToolCallRequest, run_here: Callable[[ToolCallRequest], Any]) -> Any:
        if request.tool is None:  # there is nothing to run, and the node tells the model which tools there are
            return run_here(request)
        if request.tool.name in self.caller.unsupervised:
            with subagents.running(self._parent(request)):
                return marked(run_here(request), self._messages(request.state), self._messages_key)
        _wait_until_saved(request.runtime.config)
        call = self._proposed_call(request, request.tool)
        return self._routed(
            request, call, call.invoke({**request.tool_call, "type": "tool_call"}, request.runtime.config)
        )

    async def acall(self, request: ToolCallRequest, run_here: Callable[[ToolCallRequest], Any]) -> Any:
        if request.tool is None:
            return await run_here(request)
        if request.tool.name in self.caller.unsupervised:
            with subagents.running(self._parent(request)):
                return marked(await run_here(request), self._messages(request.state), self._messages_key)
        await _await_saved(request.runtime.config)
        call = self._proposed_call(request, request.tool)
        message = await call.ainvoke({**request.tool_call, "type": "tool_call"}, request.runtime.config)
        return self._routed(request, call, message)

    def _proposed_call(self, request: ToolCallRequest, tool: BaseTool) -> "_ProposedCall":
        call = request.tool_call
        stamp, position = _origin(self._messages(request.state), call)
        id = stamp.proposal_id(call["id"], position)
        return _ProposedCall(
            name=call["name"],
            description=tool.description,
            args_schema={"type": "object"},
            metadata={PROPOSED: True},
            handle_validation_error=tool.handle_validation_error,
            caller=self.caller,
            tool=tool,
            proposed=ToolCall(id, stamp, call["name"], call["args"], self._task(request)),
            call_id=call["id"] or "",
            can_pause=bool(_checkpointer_of(request.runtime.config)),
        )

    def _parent(self, request: ToolCallRequest) -> subagents.Parent:
        try:
            stamp = _origin(self._messages(request.state), request.tool_call)[0]
        except SupervisorError:  # this call is not proposed, so it needs no stamp
            thread = request.runtime.config.get("configurable", {}).get("thread_id")
            stamp = self.caller.new_stamp(inherited_run() or thread)
        return self.caller.as_parent(request.tool_call["name"], stamp.run, self._task(request))

    def _task(self, request: ToolCallRequest) -> str:
        # Under the tools node of a graph that is not supervised, the messages are that agent's instructions.
        outer_nodes = request.runtime.config.get("configurable", {}).get("checkpoint_ns", "").split("|")[:-1]
        instructed = any(node.startswith("tools:") for node in outer_nodes)
        return self.caller.task(request.runtime, partial(said, [] if instructed else self._messages(request.state)))

    def _routed(self, request: ToolCallRequest, call: "_ProposedCall", message: ToolMessage) -> Any:
        """After a tool with `return_direct` the graph ends, and a refusal would be its answer."""
        read = request.runtime.config.get("configurable", {}).get("__pregel_read")
        if not (call.tool.return_direct and call.refused and read):
            return message
        channels, managed = read.args[1:3]
        nodes = [name.removeprefix("branch:to:") for name in channels if name.startswith("branch:to:")]
        start = self._start_of_loop([*nodes, *managed])
        return Command(update={self._messages_key: [message]}, goto=start) if start else message

    def _messages(self, state: Any) -> Sequence[BaseMessage]:
        if isinstance(state, list):
            return state
        key = self._messages_key
        messages: Sequence[BaseMessage] = state.get(key, []) if isinstance(state, Mapping) else getattr(state, key, [])
        return messages


class _ProposedCall(BaseTool):
    """One call, shaped as a tool so that callbacks and event streams still see it start and end."""

    caller: Caller
    tool: BaseTool
    proposed: Any
    call_id: str
    can_pause: bool
    refused: bool = False
    """The answer is the supervisor's, and not the tool's."""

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
        if reply := answer.returned:
            whole = results.unwrap(reply, function_of(self.tool), media=MEDIA)
            message = _format_output(whole["value"], whole.get("artifact"), self.call_id, self.name, "success")
            assert isinstance(message, ToolMessage)
            if answer.edit and isinstance(message.content, str):
                message.content = f"{answer.edit}\nResult: {message.content}"
            elif answer.edit:
                message.content = [{"type": "text", "text": answer.edit}, *message.content]
            return message
        own = self._misfit() if answer.error_after(MISFIT) else answer.error_after(TOLD)
        self.refused = own is None
        text, status = answer.text if own is None else own, "success" if answer.ok else "error"
        return ToolMessage(text, tool_call_id=self.call_id, name=self.name, status=status)

    def _misfit(self) -> str | None:
        """LangChain's own words for the arguments that the executor has found not to fit."""
        schema = self.tool.args_schema
        try:
            if isinstance(schema, type) and issubclass(schema, BaseModel):
                schema.model_validate(self.proposed.args)
        except ValidationError as error:
            if self.handle_validation_error:
                raise
            errors = [each for each in error.errors() if not each["loc"] or each["loc"][0] in self.tool.args]
            return ToolInvocationError(self.name, error, self.proposed.args, errors).message if errors else None
        return None


def _start_of_agents_loop(names: list[str]) -> str:
    """The node that follows the tools in `create_agent`'s graph."""
    return next((name for name in names if name.endswith(".before_model")), "model")


def _start_of_react_loop(names: list[str]) -> str | None:
    """The same in `create_react_agent`'s. Any other graph has edges of its author's, and is left to them."""
    if "agent" not in names or "remaining_steps" not in names:
        return None
    return "pre_model_hook" if "pre_model_hook" in names else "agent"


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
