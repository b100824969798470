"""A proposal's `task`: the person's own messages, as many of the latest as fit."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.limits import MAX_TASK_BYTES
from supervisor_stream.protocol.text import UNCARRIED

TaskOption = Callable[[Any], str | Sequence[str] | None] | Literal[False] | None

_TEXT_BLOCKS = ("text", "input_text")
_BETWEEN = "\n\n"


def joined(messages: Iterable[str]) -> str:
    """No message is cut: half of an address or an account would be a mention of another."""
    kept: list[str] = []
    room = MAX_TASK_BYTES + len(_BETWEEN)
    for message in reversed([each for each in messages if each.strip()]):
        text = UNCARRIED.sub("\ufffd", message[: MAX_TASK_BYTES + 1])
        room -= len(text.encode()) + len(_BETWEEN)
        if room < 0:
            break
        kept.append(text)
    return _BETWEEN.join(reversed(kept))


def given(answer: object) -> str:
    """From what the application's `task=` function returned."""
    messages = [] if answer is None else [answer] if isinstance(answer, str) else answer
    if not isinstance(messages, list | tuple) or not all(isinstance(each, str) for each in messages):
        raise SupervisorError(
            f"The `task` function returned a {type(answer).__name__} that is not text.",
            fix="return a string, a list of strings or None, from a function that is not async",
        )
    return joined(messages)


def typed_text(content: object) -> str:
    """Of a message whose content may be blocks. A file, an image or a tool's result is a block of another type."""
    blocks: Sequence[Any] = content if isinstance(content, list | tuple) else [content]
    texts = (b.get("text") if isinstance(b, Mapping) and b.get("type") in _TEXT_BLOCKS else b for b in blocks)
    return "\n".join(text for text in texts if isinstance(text, str))
