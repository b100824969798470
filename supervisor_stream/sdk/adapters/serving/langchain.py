"""LangChain's tools in an executor."""

import inspect
from collections.abc import Callable, Collection, Iterable
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from langchain_core.documents import Document
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolArg, InjectedToolCallId, ToolException
from langchain_core.tools import tool as make_tool
from langchain_core.tools.base import _handle_tool_error, get_all_basemodel_annotations
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.prebuilt import ToolRuntime
from langgraph.runtime import Runtime
from langgraph.types import Command
from pydantic import PydanticUserError, create_model

from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import Grant
from supervisor_stream.sdk.adapters import results
from supervisor_stream.sdk.adapters.serving import (
    TOLD,
    MakeContext,
    own_error,
    register,
    require_context,
    validated,
    with_floats,
)
from supervisor_stream.sdk.adapters.tasks import typed_text
from supervisor_stream.sdk.executor import Executor

MEDIA = (Document,)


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
    executor: Executor,
    tools: Iterable[BaseTool | Callable[..., Any]],
    *,
    context: MakeContext | None = None,
    unsupervised: Collection[str] = (),
) -> Executor:
    """Make each tool the handler of the action with its name. `context` makes `runtime.context` from the grant.

    `unsupervised` names the tools that these tools' own sub-agents may use.
    """
    for tool in tools:
        if isinstance(tool, dict):
            raise SupervisorError("A provider's tool has no code for an executor to run.", fix="leave it out")
        served = _ServedTool(tool if isinstance(tool, BaseTool) else make_tool(tool), context)
        register(
            executor, served.tool.name, served.run, blocks=served.blocks, tool=served.tool, unsupervised=unsupervised
        )
    return executor


class _ServedTool:
    def __init__(self, tool: BaseTool, context: MakeContext | None) -> None:
        # A handled error would be reported as a success.
        self.tool = tool.model_copy(update={"handle_tool_error": False, "handle_validation_error": False})
        self._context, self._on_error = context, tool.handle_tool_error
        self.blocks = not getattr(tool, "coroutine", type(tool)._arun is not BaseTool._arun)
        self._runtimes: list[str] = []
        self._call_ids: list[str] = []
        for name, hint in _hints(tool).items():
            self._sort(name, hint)
        # LangChain drops the artifact of a call that has no id.
        self._returns_pair = tool.response_format == "content_and_artifact" and not self._call_ids
        if self._returns_pair:
            self.tool.response_format = "content"

    async def run(self, grant: Grant) -> Any:
        # `get_stream_writer` and `get_runtime` look for the graph's runtime here.
        runtime = Runtime(context=self._context(grant) if self._context else None)
        config: RunnableConfig = {"configurable": {"grant": grant, "__pregel_runtime": runtime}}
        args = with_floats(grant.args) | dict.fromkeys(self._call_ids, grant.idempotency_key)
        args |= {name: self._runtime(grant, config, runtime) for name in self._runtimes}
        if isinstance(schema := self.tool.args_schema, type):
            validate = getattr(schema, "model_validate", None) or schema.parse_obj
            validated(self.tool.name, lambda: validate(args))
        # Given a call id, LangChain turns the result into text, which a policy could not read.
        call_id = grant.idempotency_key if self._call_ids else None
        try:
            output = await self.tool.arun(args, config=config, tool_call_id=call_id)
        except ToolException as error:
            if not self._on_error:
                raise
            raise own_error(TOLD, typed_text(_handle_tool_error(error, flag=self._on_error)), error) from None
        content, artifact = output if self._returns_pair else (output, None)
        if isinstance(content, Command):
            return {"omitted": "The result was left out, because a Command cannot reach the graph from an executor."}
        if isinstance(message := content, ToolMessage):
            if message.status == "error":
                raise own_error(TOLD, typed_text(message.content))
            content, artifact = message.content, message.artifact
        return results.wrap(grant, results.text_if_opaque(content), media=MEDIA, artifact=artifact)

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

    def _runtime(self, grant: Grant, config: RunnableConfig, runtime: Runtime[Any]) -> ToolRuntime[Any, Any]:
        return ToolRuntime(
            state={},
            context=runtime.context,
            config=config,
            stream_writer=runtime.stream_writer,
            tool_call_id=grant.idempotency_key,
            store=None,
        )


def function_of(tool: BaseTool) -> Any:
    return getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run


def _hints(tool: BaseTool) -> dict[str, Any]:
    function = function_of(tool)
    hints = get_type_hints(function, include_extras=True) if inspect.isroutine(function) else {}
    return hints | (get_all_basemodel_annotations(tool.args_schema) if isinstance(tool.args_schema, type) else {})


def _mentions(hint: Any, kind: type) -> bool:
    return hint is kind or get_origin(hint) is kind or any(_mentions(part, kind) for part in get_args(hint))
