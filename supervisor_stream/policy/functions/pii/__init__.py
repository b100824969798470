"""Personal data and secrets in a value: `pii(any)` names their kinds, and the core masks them.

Everything here reads a value as compact JSON. That is one pass for each pattern however many strings there are,
and it puts each map key before its value, where it says what a number is.
This catches accidents: it does not see through encoding or spelled-out digits.
"""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from decimal import Decimal
from typing import Any

from supervisor_stream.policy.functions.pii.keys import key_spans, may_hold_key
from supervisor_stream.policy.functions.pii.personal import FINDERS, plain
from supervisor_stream.policy.functions.pii.shapes import Span
from supervisor_stream.policy.scope import Scope
from supervisor_stream.protocol import codec

__all__ = ["KINDS", "find_keys", "masked", "may_hold_key", "pii"]

KINDS = ("api_key", *FINDERS)

_REST_OF_NUMBER = re.compile(r"[\d.eE+-]*")
_SURROGATE = re.compile("[\ud800-\udfff]")
_MAX_DEPTH = 200
_HOLDERS = (dict, list)


def pii(scope: Scope, value: Any) -> list[str]:
    _pay_for_encoding(scope, value)
    raw = _as_json(value)
    if (kinds := scope.calls.get(("pii", raw))) is None:
        text = raw.decode()
        scope.spend(40 + len(raw) // 16 + (len(raw) - len(text)) // 8)
        data = plain(text)
        kinds = ["api_key"] if any(key_spans(raw, scope.spend)) else []
        kinds += [kind for kind, find in FINDERS.items() if any(find(data, scope.spend))]
        scope.calls["pii", raw] = kinds
    return list(kinds)


def find_keys(value: Any) -> list[str]:
    """The text of each `api_key` in a JSON value, map keys included: once each, in order."""
    raw = _as_json(value)
    found = dict.fromkeys(raw[start:end] for start, end, _ in _joined(_key_finds(raw)))
    return [json.loads(b'"%b"' % text) for text in found]


def masked(value: Any, kinds: Collection[str]) -> Any:
    """A JSON value with each find of these kinds replaced by `[kind]`. With none, it is the same object."""
    raw = _as_json(value)
    # Keys go first, and whole: a part of one may look like a number or an address.
    keys = _joined(_key_finds(raw)) if "api_key" in kinds else []
    text = _without_keys(raw, keys).decode()
    finds = []
    if wanted := [kind for kind in FINDERS if kind in kinds]:
        data = plain(text)
        finds = _joined((*_whole_escapes(data, span), kind) for kind in wanted for span in FINDERS[kind](data, _free))
        text = "".join(_replaced(text, data, finds))
    return json.loads(text, parse_float=Decimal, object_pairs_hook=_map) if keys or finds else value


def _free(steps: int) -> None:
    pass


def _pay_for_encoding(scope: Scope, value: Any) -> None:
    pending: list[Any] = [[value]]
    while pending:
        holder = pending.pop()
        parts = (*holder, *holder.values()) if isinstance(holder, dict) else holder
        scope.spend(2 + len(parts) // 3)
        characters = 0
        for part in parts:
            if type(part) is str:
                characters += len(part)
            elif isinstance(part, _HOLDERS):
                pending.append(part)
        scope.spend(characters // 500)


def _as_json(value: Any) -> bytes:
    try:
        return codec.encode(value)
    except (TypeError, ValueError, RecursionError):
        return codec.encode(_encodable(value, 0))


def _encodable(value: Any, depth: int) -> Any:
    """An expression can make what JSON cannot hold, such as a map whose key is `true`."""
    if isinstance(value, str):
        return _SURROGATE.sub("\ufffd", value)
    if isinstance(value, dict) and depth < _MAX_DEPTH:
        return {_encodable(str(key), depth): _encodable(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list) and depth < _MAX_DEPTH:
        return [_encodable(item, depth + 1) for item in value]
    return value if isinstance(value, int | float | Decimal) else None


_Find = tuple[int, int, str]


def _key_finds(raw: bytes) -> Iterator[_Find]:
    return ((*_whole_escapes(raw, span), "api_key") for span in key_spans(raw, _free) if not _is_number(raw, span))


def _is_number(raw: bytes, span: Span) -> bool:
    """As in `"secret":1.2345678901234e-7`."""
    return raw[span[0] - 2 : span[0]] == b'":' and not raw[span[0] : span[1]].strip(b"0123456789.eE+-")


def _whole_escapes(data: bytes, span: Span) -> Span:
    """A find that starts at the letter of an escape takes its backslash too, or the JSON would break."""
    start = first = span[0]
    while data[first - 1 : first] == b"\\":
        first -= 1
    return start - (start - first) % 2, span[1]


def _joined(finds: Iterable[_Find]) -> list[_Find]:
    """In order. Finds that overlap become one, of the first one's kind."""
    joined: list[_Find] = []
    for start, end, kind in sorted(finds):
        if joined and start < joined[-1][1]:
            joined[-1] = (joined[-1][0], max(end, joined[-1][1]), joined[-1][2])
        else:
            joined.append((start, end, kind))
    return joined


def _without_keys(raw: bytes, keys: list[_Find]) -> bytes:
    edges = [0, *(edge for start, end, _ in keys for edge in (start, end)), len(raw)]
    return b"[api_key]".join(raw[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))


def _replaced(text: str, data: bytes, finds: list[_Find]) -> Iterator[str]:
    position = quotes = 0
    for start, end, kind in finds:
        if start < position:
            continue
        quotes += data.count(b'"', position, start)
        if quotes % 2:
            yield f"{text[position:start]}[{kind}]"
            position = end
        else:
            yield f'{text[position:start].rstrip("0123456789.eE+-")}"[{kind}]"'
            rest = _REST_OF_NUMBER.match(text, end)
            position = rest.end() if rest else end
    yield text[position:]


def _map(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Keys that have become equal are numbered, so that no entry is lost."""
    if len(result := dict(pairs)) == len(pairs):
        return result
    result, repeats = {}, Counter[str]()
    for key, item in pairs:
        name = key
        while name in result:
            repeats[key] += 1
            name = f"{key} ({repeats[key] + 1})"
        result[name] = item
    return result
