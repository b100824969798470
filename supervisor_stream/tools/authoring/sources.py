"""The tools that `init` drafts a policy from, and `check` compares one with: a Python program's, or an MCP server's."""

import inspect
import os
from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from typing import Any, NamedTuple, get_origin

from supervisor_stream.policy.diagnostics import quote
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.globs import is_glob
from supervisor_stream.sdk.executor import Executor
from supervisor_stream.sdk.executor.tools import Tool
from supervisor_stream.tools.authoring.importing import imported

_ADAPTER_OF_PACKAGE = {
    **dict.fromkeys(("langchain", "langchain_core", "langgraph"), "langchain"),
    "agents": "openai_agents",
    "pydantic_ai": "pydantic_ai",
}


class Offered(NamedTuple):
    """One tool, in its own words."""

    description: str
    schema: Mapping[str, Any] | None
    """None for a handler that takes the whole grant."""
    read_only: bool = False
    destroys: bool = False


class ToolSource(NamedTuple):
    given: str
    executor: str | None
    """None for a list of tools, which any executor may serve."""
    tools: Mapping[str, Offered]
    """By action."""
    is_mcp: bool = False
    has_fallback: bool = False
    left_out: Sequence[str] = ()
    """Why, for each item of a list that no executor could run, such as a provider's own tool."""


def from_either(given: str) -> ToolSource:
    in_python = given.endswith(".py") or (":" in given and not given.endswith(".json") and not os.path.exists(given))
    return from_python(given) if in_python else from_mcp(given)


def from_mcp(path: str) -> ToolSource:
    from supervisor_stream.gateways.mcp.catalogue import action_prefix, load  # needs the `mcp` extra

    catalogue, tools = load(path), {}
    for tool in catalogue.tools:
        hints = tool.get("annotations") or {}
        tools[action_prefix(catalogue.server) + tool["name"]] = Offered(
            tool.get("description") or "",
            tool.get("inputSchema") or tool["input_schema"],
            read_only=hints.get("readOnlyHint") is True,
            destroys=hints.get("destructiveHint") is not False,
        )
    return ToolSource(path, catalogue.server, tools, is_mcp=True)


def from_python(given: str) -> ToolSource:
    with imported(given) as found:
        executor, left_out = (found, []) if isinstance(found, Executor) else _serving(found)
        tools = {name: _offered(tool) for name, tool in executor.served.items() if name is not None}
        if not tools:
            message = " ".join(["It has no tool that an executor could run by name.", *left_out[:1]])
            raise SupervisorError(message, fix="add one when the file is imported, as `@executor.tool` does")
        if patterns := [name for name in tools if is_glob(name)]:
            raise SupervisorError(f"A policy could not name {quote(patterns[0])}.", fix="name it without `*` and `?`")
    name = executor.name if executor is found else None
    return ToolSource(given, name, tools, has_fallback=None in executor.served, left_out=left_out)


def _serving(tools: Any) -> tuple[Executor, list[str]]:
    """Through each framework's own `serve`, which knows what no executor could run."""
    if isinstance(tools, Mapping):
        tools = list(tools.values())
    if not isinstance(tools, list | tuple):
        fix = "name one that is; an agent's list may be `agent.tools` or `agent.toolsets`"
        raise SupervisorError(f"It is of type {type(tools).__name__}, not an executor or a list of tools.", fix=fix)
    executor, left_out = Executor(), []
    for number, tool in enumerate(tools, 1):
        if adapter := _adapter(tool):
            try:
                adapter.serve(executor, [tool], context=lambda _: None)
            except SupervisorError as refusal:
                left_out.append(refusal.message)
        elif callable(tool):
            executor.tool(tool)
        else:
            fix = "list only functions, and the tools of LangChain, the OpenAI Agents SDK or Pydantic AI"
            raise SupervisorError(f"Item {number} is of type {type(tool).__name__}, which is not a tool.", fix=fix)
    return executor, left_out


def _adapter(tool: Any) -> Any:
    """A bare function is a framework's if it takes that framework's context."""
    classes: Iterable[Any] = type(tool).__mro__
    if inspect.isroutine(tool):
        names = getattr(tool, "__globals__", {})
        hints = (each.annotation for each in inspect.signature(tool).parameters.values())
        classes = (names.get(h.partition("[")[0]) if isinstance(h, str) else get_origin(h) or h for h in hints)
    packages = (getattr(each, "__module__", "").partition(".")[0] for each in classes)
    name = next((_ADAPTER_OF_PACKAGE[package] for package in packages if package in _ADAPTER_OF_PACKAGE), None)
    return name and import_module(f"supervisor_stream.sdk.adapters.{name}")


def _offered(tool: object) -> Offered:
    if tool is None:
        return Offered("", None)
    if isinstance(tool, Tool):
        return Offered(*tool.describe()[1:], read_only=tool.read_only)
    return Offered(*_adapter(tool).describe(tool)[1:])
