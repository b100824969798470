"""Which of a Pydantic AI conversation's prompts are the person's."""

import hashlib
from collections.abc import Sequence
from typing import Any

from pydantic_ai.messages import ModelMessage, ModelResponse, TextContent, UserContent, UserPromptPart

from supervisor_stream.sdk.adapters.calls import KEY

SAID = "said"
"""In a response's stamp: digests of the person's messages that its run began with."""
_OUTPUT_TOOL = "final_result"


def said(messages: Sequence[ModelMessage], prompt: str | Sequence[UserContent] | None) -> tuple[list[str], list[str]]:
    """The person's messages that a response has answered, and those since.

    What a tool returns as `content`, what it enqueues and a history processor's summary are all user prompts too.
    So a supervised response notes which were the person's. Without such a note, only the opening of a run is.
    """
    noted = {each for message in messages for each in _stamp(message).get(SAID, ())}
    answered: list[str] = []
    since: list[tuple[str, bool]] = []
    begun: set[str | None] = set()
    has_results = False
    for message in messages:
        if isinstance(message, ModelResponse):
            has_note = SAID in _stamp(message)
            answered += [text for text, opens in since if digest(text) in noted or (opens and not has_note)]
            since, has_results = [], False
        else:
            answers = [name for part in message.parts if (name := getattr(part, "tool_name", None))]
            has_results |= any(not name.startswith(_OUTPUT_TOOL) for name in answers)
            # A history that has been through a chat page has lost its runs.
            opens = not answers and (not has_results if message.run_id is None else message.run_id not in begun)
            since += [(_typed(part.content), opens) for part in message.parts if isinstance(part, UserPromptPart)]
        begun.add(message.run_id)
    return answered, [text for text, opens in since if opens] + ([_typed(prompt)] if prompt else [])


def _stamp(message: ModelMessage) -> dict[str, Any]:
    saved = (message.metadata or {}).get(KEY)
    return saved if isinstance(saved, dict) else {}


def _typed(content: str | Sequence[UserContent]) -> str:
    """Not `StructuredContent`, a subclass that holds an application's data."""
    items = [content] if isinstance(content, str) else content
    texts = (item.content if type(item) is TextContent else item for item in items)
    return "\n".join(text for text in texts if isinstance(text, str))


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]
