"""LangChain's tools as an executor's handlers."""

import inspect
from collections.abc import Callable, Iterable
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolArg, InjectedToolCallId, ToolException
from langchain_core.tools import tool as make_tool
from langchain_core.tools.base import get_all_basemodel_annotations
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command

from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import Grant
from supervisor_stream.sdk.adapters.serving import MakeContext, register, require_context, validated, with_floats
from supervisor_stream.sdk.executor import Executor


def serve(
    executor: Executor, tools: Iterable[BaseTool | Callable[..., Any]], *, context: MakeContext | None = None
) -> Executor:
    """Make each tool the handler of the action with its name. `context` makes `runtime.context` from the grant."""
    for tool in tools:
        if isinstance(tool, dict):
            raise SupervisorError("A provider's tool has no code for an executor to run.", fix="leave it out")
        served = _Served(tool if isinstance(tool, BaseTool) else make_tool(tool), context)
        register(executor, served.tool.name, served.run, blocks=served.blocks)
    return executor


class _Served:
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
        marks = get_args(hint)[1:] if get_origin(hint) is Annotated else ()
        kinds = [mark if isinstance(mark, type) else type(mark) for mark in marks]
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
