"""Notices the OpenAI Agents SDK's sub-agents. It has no hook for every run, so this goes round its default runner."""

import secrets
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

from agents import Agent, FunctionTool, Handoff
from agents.run import AgentRunner, get_default_agent_runner, set_default_agent_runner

from supervisor_stream.sdk.adapters.subagents import Parent, current_parent

runs: ContextVar[tuple[str, ...]] = ContextVar("supervisor_stream_runs", default=())
"""A name for each `Runner.run` that this code is inside, the outermost first."""


class SupervisingHooks:
    """Marks the hooks of a supervised agent."""


class _Watcher(AgentRunner):
    def __init__(self, runner: AgentRunner) -> None:
        self._runner = runner

    async def run(self, starting_agent: Any, input: Any, **options: Any) -> Any:
        with _entering(starting_agent):
            return await self._runner.run(starting_agent, input, **options)

    def run_sync(self, starting_agent: Any, input: Any, **options: Any) -> Any:
        with _entering(starting_agent):
            return self._runner.run_sync(starting_agent, input, **options)

    def run_streamed(self, starting_agent: Any, input: Any, **options: Any) -> Any:
        with _entering(starting_agent):
            return self._runner.run_streamed(starting_agent, input, **options)


def watch() -> None:
    if not isinstance(runner := get_default_agent_runner(), _Watcher):
        set_default_agent_runner(_Watcher(runner))


def watching(parent: Parent) -> AbstractContextManager[None]:
    watch()
    return nullcontext()


def handoff_targets(agent: Agent[Any]) -> list[Agent[Any]]:
    targets = [h._agent_ref and h._agent_ref() if isinstance(h, Handoff) else h for h in agent.handoffs]
    return [target for target in targets if isinstance(target, Agent)]


@contextmanager
def _entering(agent: Agent[Any]) -> Iterator[None]:
    if parent := current_parent():
        _check(parent, agent)
    token = runs.set((*runs.get(), f"run-{secrets.token_hex(16)}"))
    try:
        yield
    finally:
        runs.reset(token)


def _check(parent: Parent, first: Agent[Any]) -> None:
    agents = [first]
    for agent in agents:
        agents += [other for other in handoff_targets(agent) if not any(other is each for each in agents)]
        supervised = isinstance(agent.hooks, SupervisingHooks)
        for server in agent.mcp_servers:
            parent.check(server.name, supervised=supervised)
        for tool in agent.tools:
            if not isinstance(tool, FunctionTool):
                parent.check(tool.name, supervised=supervised)
            elif tool._agent_instance is None:
                parent.check(tool.qualified_name, supervised=supervised)
            elif not supervised and not any(tool._agent_instance is each for each in agents):
                agents.append(tool._agent_instance)
