"""Replies as the results of MCP tool calls."""

import json
from typing import Any

from mcp.types import CallToolResult, TextContent
from msgspec.structs import replace
from pydantic import ValidationError

from supervisor_stream.gateways.mcp.catalogue import RESULT_TOOL
from supervisor_stream.protocol.records import Action, Reply
from supervisor_stream.sdk.adapters.feedback import as_text, describe, describe_edit
from supervisor_stream.sdk.adapters.serving import with_floats


def refusal(text: str) -> CallToolResult:
    """A tool's error reaches the model, where a protocol error might stop at the client."""
    return CallToolResult(content=[TextContent(text=text)], is_error=True)


def noted(note: str, result: CallToolResult) -> CallToolResult:
    # Some clients show the model only the structured content when there is any, and it would miss the note.
    content = [TextContent(text=note), *result.content]
    structured = result.structured_content
    if structured is not None and not any(_spells(block, structured) for block in result.content):
        content.append(TextContent(text=as_text(structured)))
    return CallToolResult(content=content, is_error=result.is_error)


def how_to_ask(id: str) -> str:
    return f'To learn how it ends, call {RESULT_TOOL}({{"proposal":"{id}"}}), which runs nothing.'


def answer(reply: Reply, action_prefix: str) -> CallToolResult:
    reply = _with_tool_names(reply, action_prefix)
    if not reply.final:
        state = f"is waiting for a person's review, and will run if they approve it. {reply.reason}"
        if reply.state == "approved":
            state = "was approved, but no executor has reported on it. It may have run, or may yet run."
        return refusal(f"PENDING. This call {state}\nDo not make it again, or another way. {how_to_ask(reply.id)}")
    if not reply.ok:
        return refusal(describe(reply))
    if not reply.results:
        return CallToolResult(content=[TextContent(text=describe(reply))])
    result = _result(reply.result)
    return noted(describe_edit(reply), result) if reply.edited else result


def _spells(block: object, value: Any) -> bool:
    try:
        return isinstance(block, TextContent) and (value == {"result": block.text} or value == json.loads(block.text))
    except (ValueError, RecursionError):
        return False


def _result(value: Any) -> CallToolResult:
    if isinstance(value, dict) and value.keys() == {"omitted"}:
        text = f"The call ran and succeeded, so do not make it again. {as_text(value['omitted'])}"
        return CallToolResult(content=[TextContent(text=text)])
    if isinstance(value, dict) and value.keys() <= {"content", "structuredContent"}:
        try:
            return CallToolResult.model_validate(with_floats(value))
        except ValidationError:
            pass
    # From an executor that is not an MCP server's, or from an operator's `resolve`.
    return CallToolResult(content=[TextContent(text="The call succeeded." if value is None else as_text(value))])


def _with_tool_names(reply: Reply, action_prefix: str) -> Reply:
    """The model knows a tool by its own name, not its action's."""

    def renamed(actions: list[Action]) -> list[Action]:
        return [replace(action, name=action.name.removeprefix(action_prefix)) for action in actions]

    suggestion = reply.suggestion and replace(reply.suggestion, actions=renamed(reply.suggestion.actions))
    return replace(reply, actions=renamed(reply.actions), suggestion=suggestion)
