"""Notes that are saved with an OpenAI Agents `RunState`.

A RunState has no place for an extension's data: the context belongs to the application and may not be saved at
all, and a field added to a tool call would be sent to the API. It does save rejections with their messages. So
a note is the message of a rejected call to a tool that does not exist, which cannot permit anything.
"""

import json
from typing import Any

from agents import Agent, RunContextWrapper, ToolApprovalItem

from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.sdk.adapters.stamps import KEY


def read(context: RunContextWrapper[Any], subject: str) -> Any:
    text = context.get_rejection_message(KEY, f"{KEY}/{subject}")
    return None if text is None else json.loads(text)


def write(context: RunContextWrapper[Any], agent: Agent[Any], subject: str, note: Any) -> None:
    # Decisions on function calls belong to an agent, and are not saved if that agent cannot be named.
    call = {"type": "custom_tool_call", "name": KEY, "call_id": f"{KEY}/{subject}", "input": ""}
    context.reject_tool(ToolApprovalItem(agent=agent, raw_item=call), rejection_message=json.dumps(note))
    if read(context, subject) != note:
        raise SupervisorError(
            "This version of openai-agents does not keep the notes that make a run safe to resume.",
            fix="upgrade supervisor-stream, or go back to the earlier openai-agents",
        )
