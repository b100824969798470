"""The fields in which a person names one key of a budget or a memory."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from supervisor_stream.console.access import Denied
from supervisor_stream.console.wording import key_texts
from supervisor_stream.protocol import codec

ALWAYS_TEXT = ("tenant", "agent", "run", "branch", "action")


def typed_key(per: Sequence[str], given: Mapping[str, str], in_use: Iterable[list[Any]] = ()) -> list[Any]:
    """`7` and `"7"` are different keys. One that is in use says which is meant, and otherwise the person must."""
    texts = [given.get(f"key{n}", "").strip() for n in range(len(per))]
    kinds = [given.get(f"kind{n}", "") for n in range(len(per))]
    if not any(kinds) and len(known := [key for key in in_use if key_texts(key) == texts]) == 1:
        return known[0]
    return [_value(*field) for field in zip(per, texts, kinds, strict=True)]


def _value(name: str, text: str, kind: str) -> Any:
    if not text and kind != "text":
        raise Denied(400, f"Give a value for `{name}`.")
    if kind == "text" or name in ALWAYS_TEXT:
        return text
    try:
        value = codec.parse(text.encode())[0]
    except codec.Unreadable as cause:
        if kind:
            raise Denied(400, f"`{name}` is to be a number or JSON, but {cause}.") from None
        return text
    if not kind:
        raise Denied(400, f"Is `{name}` the text {text}, or a number or JSON? They are different keys, so choose one.")
    return value
