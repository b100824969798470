"""Notices LangChain's and LangGraph's sub-agents, by a callback that every run in the context gets."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from langchain_core.agents import AgentAction
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.outputs import LLMResult
from langchain_core.tracers.context import register_configure_hook

from supervisor_stream.sdk.adapters.subagents import Parent, current_parent

PROPOSED = "supervisor_stream_proposed"
"""In the metadata of a tool that only proposes."""


class _Watcher(BaseCallbackHandler):
    """A tool may use another as plain code, and a model may answer in the form of a call. An agent does both."""

    raise_error = run_inline = True

    def __init__(self, parent: Parent) -> None:
        self._parent = parent
        self._asked_for: set[str] = set()

    def on_llm_end(self, response: LLMResult, **_: Any) -> None:
        for generation in (each for choices in response.generations for each in choices):
            if isinstance(message := getattr(generation, "message", None), AIMessage):
                self._asked_for.update(call["name"] for call in message.tool_calls)

    def on_agent_action(self, action: AgentAction, **_: Any) -> None:
        self._asked_for.add(action.tool)

    def on_tool_start(
        self, serialized: dict[str, Any], input_str: str, *, metadata: dict[str, Any] | None = None, **_: Any
    ) -> None:
        # Under a further parent, that one's watcher decides.
        if serialized["name"] in self._asked_for and current_parent() in (self._parent, None):
            self._parent.check(serialized["name"], supervised=PROPOSED in (metadata or {}))


_watcher: ContextVar[_Watcher | None] = ContextVar("supervisor_stream_watcher", default=None)
register_configure_hook(_watcher, inheritable=True)


@contextmanager
def watching(parent: Parent) -> Iterator[None]:
    token = _watcher.set(_Watcher(parent))
    try:
        yield
    finally:
        _watcher.reset(token)
