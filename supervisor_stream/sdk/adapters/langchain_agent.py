"""The agent's side for LangChain and LangGraph: a tool call becomes a proposal, and the tool is never called."""

import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import interrupt

from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.sdk.adapters.calls import Answer, AnyWorker, Caller, Options, Pause, ToolCall
from supervisor_stream.sdk.adapters.langchain_checkpoints import await_saved, checkpointer_of, wait_until_saved
from supervisor_stream.sdk.adapters.stamps import KEY, Stamp

_NO_THREAD = "threadless"
_AT_THE_PROVIDER = "the model's provider runs it"

# The calls of one node share a counter of interrupts, and run in threads.
_interrupting = threading.Lock()


class SupervisorMiddleware(AgentMiddleware[Any, Any]):
    """Supervises every tool of a `create_agent` agent. It goes last in `middleware`."""

    def __init__(self, worker: AnyWorker, **options: Unpack[Options]) -> None:
        super().__init__()
        self._gate = _Gate(Caller(worker, **options), "messages")

    def stamp(self, message: AIMessage) -> AIMessage:
        """For a message with tool calls that does not come from the agent's model."""
        return self._gate.stamp(message)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        return self._stamped(handler(self._checked(request)))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        return self._stamped(await handler(self._checked(request)))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        return self._gate.call(request, _innermost(handler))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        return await self._gate.acall(request, _innermost(handler))

    def _checked(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        for tool in request.tools:
            if isinstance(tool, dict):
                name = tool.get("name") or tool.get("type") or next(iter(tool), "")
                self._gate.caller.refuse_unless_exempt(str(name), _AT_THE_PROVIDER)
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
        **options: Unpack[Options],
    ) -> None:
        gate = self._gate = _Gate(Caller(worker, **options), messages_key)
        super().__init__(
            tools, name=name, tags=tags, messages_key=messages_key, wrap_tool_call=gate.call, awrap_tool_call=gate.acall
        )

    def stamp(self, message: AIMessage) -> AIMessage:
        """A copy that records when its tool calls were made, so that a resumed checkpoint repeats none of them."""
        return self._gate.stamp(message)


class _Gate:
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
        wait_until_saved(request.runtime.config)
        return self._stand_in(request).invoke({**request.tool_call, "type": "tool_call"}, request.runtime.config)

    async def acall(self, request: ToolCallRequest, run_here: Callable[[ToolCallRequest], Any]) -> Any:
        if self._passes(request):
            return await run_here(request)
        await await_saved(request.runtime.config)
        return await self._stand_in(request).ainvoke({**request.tool_call, "type": "tool_call"}, request.runtime.config)

    def _passes(self, request: ToolCallRequest) -> bool:
        """With no such tool there is nothing to run, and the node tells the model which tools there are."""
        return request.tool is None or request.tool.name in self.caller.unsupervised

    def _stand_in(self, request: ToolCallRequest) -> "_StandIn":
        call = request.tool_call
        stamp, position = _origin(self._messages(request.state), call)
        return _StandIn(
            name=call["name"],
            description=request.tool.description if request.tool else "",
            args_schema={"type": "object"},
            caller=self.caller,
            proposed=ToolCall(stamp.proposal_id(call["id"], position), stamp, call["name"], call["args"]),
            call_id=call["id"] or "",
            can_pause=bool(checkpointer_of(request.runtime.config)),
        )

    def _messages(self, state: Any) -> Sequence[BaseMessage]:
        if isinstance(state, list):
            return state
        key = self._messages_key
        messages: Sequence[BaseMessage] = state.get(key, []) if isinstance(state, Mapping) else getattr(state, key, [])
        return messages


class _StandIn(BaseTool):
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

    def _message(self, answer: Answer | Pause) -> ToolMessage:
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
    namesakes = [(each["name"], each["args"]) for each in message.tool_calls if each["id"] == call["id"]]
    wanted = (call["name"], call["args"])
    return stamp, namesakes.index(wanted) if wanted in namesakes else 0


def _innermost(handler: Callable[[ToolCallRequest], Any]) -> Callable[[ToolCallRequest], Any]:
    """Later middleware would have to be skipped, since it could swap the real tool back in."""
    if getattr(handler, "__module__", "").startswith("langchain.agents"):
        raise SupervisorError(
            "Middleware that wraps tool calls comes after SupervisorMiddleware, and would never run.",
            fix="put SupervisorMiddleware last",
        )
    return handler
