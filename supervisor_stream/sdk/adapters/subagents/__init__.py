"""A tool that runs an agent of its own.

While an adapter lets a tool's code run, a `Parent` is in the context. A supervised sub-agent takes its run and task
from there, and any other with tools is refused. So is every one in an executor: a run's grants are taken one at a
time, so its calls would wait for the very tool that makes them.

Each framework's module here notices that framework's agents, whichever framework the parent is of.
"""

import logging
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.text import shorten, visible

_WATCHERS = {
    "langchain_core.tools": "langchain",
    "agents.run_internal": "openai_agents",
    "pydantic_ai.capabilities": "pydantic_ai",
}
"""By a module that shows the framework to be in use."""

log = logging.getLogger(__name__)


class SubAgentRefused(SupervisorError):
    """A sub-agent's tool would have run unsupervised."""


@dataclass(kw_only=True, eq=False)
class Parent:
    tool: str
    unsupervised: Collection[str] | None
    """The sub-agents' tools that may run unseen. None means all."""
    in_executor: bool = False
    run: str | None = None
    task: str = ""
    on_pause: Callable[[str, dict[str, Any]], None] | None = None
    """Set if the tool can pause with its sub-agent. It takes a name for the paused call, and the notice."""
    refusal: SubAgentRefused | None = None

    def check(self, name: str, *, supervised: bool) -> None:
        """Before a sub-agent can use the tool of that name."""
        if self.unsupervised is None or name in self.unsupervised or (supervised and not self.in_executor):
            return
        shown = visible(shorten(name, 100))
        where = "in the executor, where its tool" if self.in_executor else "with no adapter, so its tool"
        fix = "give the sub-agent the adapter too, and serve its tools"
        if self.in_executor:
            fix = f"keep `{self.tool}` in the agent with `unsupervised=[{self.tool!r}]`, {fix}"
        self.refusal = SubAgentRefused(
            f"`{self.tool}` runs a sub-agent {where} `{shown}` cannot be supervised.",
            fix=f"{fix}; or accept that by adding {shown!r} to {'`serve`' if self.in_executor else 'the adapter'}'s "
            "`unsupervised`",
        )
        raise self.refusal


_parent: ContextVar[Parent | None] = ContextVar("supervisor_stream_parent", default=None)


def current_parent() -> Parent | None:
    return _parent.get()


@contextmanager
def running(parent: Parent) -> Iterator[None]:
    """Goes round a tool's code. A refusal is raised even if the sub-agent or the tool has caught it."""
    with ExitStack() as stack:
        stack.callback(_parent.reset, _parent.set(parent))
        for sign, name in _WATCHERS.items():
            if sign in sys.modules:
                stack.enter_context(import_module(f"{__name__}.{name}").watching(parent))
        try:
            yield
        except Exception:
            if parent.refusal is None:
                raise
    if parent.refusal is not None:
        log.error("%s", parent.refusal)
        raise parent.refusal
