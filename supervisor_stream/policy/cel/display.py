"""Values as text for people and as JSON for records.

A few steps can build a list that holds the same list a billion times, so each walk here has its own bound.
"""

import base64
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from supervisor_stream.policy.cel import numbers
from supervisor_stream.policy.cel.values import CHARACTERS_PER_STEP, Spend, a_kind, free, keys_of, to_key, type_name
from supervisor_stream.policy.scope import ExpressionError
from supervisor_stream.protocol.limits import MAX_INPUT_BYTES
from supervisor_stream.protocol.text import shorten

MAX_JSON_BYTES = 2 * MAX_INPUT_BYTES
"""Twice the largest input, so that whatever arrived can be written out again."""
MAX_JSON_DEPTH = 64
_COPIED_AS_THEY_ARE = frozenset({type(None), bool, int, str, list, dict})
_PREVIEW_CHARACTERS = 200
_PREVIEW_ITEMS = 20


def scalar_text(value: Any) -> str:
    """Anything but a list or a map, with no quotes."""
    match type_name(value):
        case "null":
            return "null"
        case "bool":
            return "true" if value else "false"
        case "number":
            return numbers.plain(value)
        case "bytes":
            return bytes(value).decode(errors="backslashreplace")
        case "type":
            return str(value.kind)
    return str(value)


def pieces(value: Any, spend: Spend) -> Iterator[str]:
    """The text of any value, lazily, so that the caller can stop."""
    # A stack, because a piece that passed through one generator for each level would cost its depth.
    pending: list[Iterator[Any]] = [iter([value])]
    while pending:
        for item in pending[-1]:
            kind = type_name(item)
            if kind == "list" or kind == "map":
                spend(4)
                pending.append(_list_parts(item) if kind == "list" else _map_parts(item, spend))
                break
            yield scalar_text(item)
        else:
            pending.pop()


def _list_parts(items: list[Any]) -> Iterator[Any]:
    yield "["
    for position, item in enumerate(items):
        if position:
            yield ", "
        yield item
    yield "]"


def _map_parts(mapping: Mapping[Any, Any], spend: Spend) -> Iterator[Any]:
    keys = keys_of(mapping, spend)
    if keys and type(keys[0]) is not str:
        keys.sort(key=scalar_text)  # CEL orders them by their text
    yield "{"
    for position, key in enumerate(keys):
        yield f"{', ' if position else ''}{scalar_text(key)}: "
        yield mapping[to_key(key)]
    yield "}"


def readable(value: Any, limit: int, spend: Spend) -> str:
    """As part of a sentence: a list is `a, b, c`."""
    is_list = type_name(value) == "list"
    if is_list and not value:
        return "(none)"
    text = ""
    for part in islice(pieces(value, spend), is_list, None):
        text += part[: limit + 2]
        if len(text) > limit + 1:
            return shorten(text, limit)
    return shorten(text[:-1] if is_list else text, limit)


def describe(value: Any) -> str:
    """For an error message: `the string '5'`, `null`, `a list`."""
    kind = type_name(value)
    if kind == "string":
        return f"the string {shorten(value, 40)!r}"
    if kind == "number":
        return f"the number {shorten(numbers.plain(value), 40)}"
    return scalar_text(value) if kind == "bool" else a_kind(kind)


def _scalar_json(value: Any) -> Any:
    match kind := type_name(value):
        case "null" | "bool" | "string":
            return value
        case "number" if isinstance(value, int) or value.is_finite():
            return numbers.simplest(value)
        case "timestamp" | "duration":
            return str(value)
        case "bytes":
            return base64.b64encode(value).decode()
    raise ExpressionError(f"{a_kind(kind)} cannot be written as JSON")


def to_json(value: Any, spend: Spend = free) -> Any:
    """A copy as JSON data, in which equal numbers are spelt alike (7.0 is 7).

    Timestamps are RFC 3339, durations are seconds (`90s`) and bytes are base64.
    """
    if type(value) is int or (type(value) is str and len(value) < CHARACTERS_PER_STEP):
        return value
    room_bytes = MAX_JSON_BYTES

    def convert(item: Any, depth: int) -> Any:
        nonlocal room_bytes
        kind = type_name(item)
        length = len(item) if kind == "string" or kind == "bytes" else 0
        room_bytes -= 2 + length
        spend((3 if type(item) in _COPIED_AS_THEY_ARE else 16) + length // CHARACTERS_PER_STEP)
        if room_bytes < 0:
            raise ExpressionError(f"the value is over the limit of {MAX_JSON_BYTES // 1024} KiB")
        if depth > MAX_JSON_DEPTH:
            raise ExpressionError(f"the value is nested past the limit of {MAX_JSON_DEPTH} levels")
        if kind == "list":
            return [convert(each, depth + 1) for each in item]
        if kind != "map":
            return _scalar_json(item)
        if not all(isinstance(key, str) for key in item):
            raise ExpressionError("a map cannot be written as JSON unless its keys are strings")
        return {convert(key, depth): convert(each, depth + 1) for key, each in item.items()}

    return convert(value, 0)


def preview(value: Any) -> Any:
    """A small JSON likeness of a value, with `…` where something was left out."""
    items_left = _PREVIEW_ITEMS

    def convert(item: Any) -> Any:
        nonlocal items_left
        kind = type_name(item)
        if kind != "list" and kind != "map":
            scalar = _scalar_json(item)
            return shorten(scalar, _PREVIEW_CHARACTERS) if isinstance(scalar, str) else scalar
        shown = min(len(item), items_left)
        items_left -= shown
        rest = f"… {len(item) - shown:,} more" if shown < len(item) else None
        if kind == "list":
            return [convert(each) for each in item[:shown]] + ([rest] if rest else [])
        entries = {shorten(str(key), _PREVIEW_CHARACTERS): convert(each) for key, each in islice(item.items(), shown)}
        return entries | ({"…": rest} if rest else {})

    return convert(value)


def require_text(function: str, value: Any) -> str:
    if not isinstance(value, str):
        raise ExpressionError(f"{function}() needs a string, not {a_kind(type_name(value))}")
    return value


def excerpt(text: str) -> str:
    """A short, printable quotation of a user's text, for an error message."""
    return ascii(text if len(text) <= 60 else text[:60] + "...")
