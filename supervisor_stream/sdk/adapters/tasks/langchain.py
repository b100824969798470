"""Which of a LangChain conversation's messages are the person's."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, convert_to_messages
from langgraph.types import Command

from supervisor_stream.sdk.adapters.tasks import typed_text

_SOURCE = "lc_source"
"""LangChain's mark on a user's message that no user wrote, such as a summary."""


def said(messages: Sequence[Any]) -> list[str]:
    """The person's messages. Graphs of several agents pass one's words to the next as a user's, under its name."""
    ours = [m for m in _as_messages(messages) if isinstance(m, HumanMessage) and _SOURCE not in m.additional_kwargs]
    opening = next((message for message in _as_messages(messages) if message.type != "system"), None)
    person = ours[0].name if ours and ours[0] == opening else None
    return [typed_text(message.content) for message in ours if message.name in (None, person)]


def marked(output: Any, earlier: Sequence[Any], messages_key: str) -> Any:
    """A tool's `Command` can add a message in the user's role, which must not pass for the person's."""
    if isinstance(output, list):
        return [marked(each, earlier, messages_key) for each in output]
    update = output.update if isinstance(output, Command) else None
    if isinstance(update, list):
        return replace(output, update=list(_from_a_tool(update, earlier)))
    if isinstance(update, dict) and isinstance(added := update.get(messages_key), list):
        return replace(output, update=update | {messages_key: list(_from_a_tool(added, earlier))})
    return output


def _as_messages(items: Sequence[Any]) -> Iterator[BaseMessage]:
    """A state with no `add_messages` keeps whatever it was given."""
    for item in items:
        with suppress(ValueError, NotImplementedError):
            yield from convert_to_messages([item])


def _from_a_tool(added: Sequence[Any], earlier: Sequence[Any]) -> Iterator[Any]:
    for item in added:
        message = next(_as_messages([item]), None)
        # A handoff passes on the earlier messages too, and those stay the person's.
        if isinstance(message, HumanMessage) and item not in earlier:
            yield message.model_copy(update={"additional_kwargs": {_SOURCE: "tool"} | message.additional_kwargs})
        else:
            yield item
