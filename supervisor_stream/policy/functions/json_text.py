"""`json(text)`: the value that JSON text holds. Text on which parsers disagree is an error."""

import json
from typing import Any, NoReturn

from supervisor_stream.policy.cel import numbers
from supervisor_stream.policy.cel.display import excerpt, require_text
from supervisor_stream.policy.scope import ExpressionError, Number, Scope
from supervisor_stream.protocol.limits import MAX_DEPTH
from supervisor_stream.protocol.text import UNCARRIED

_TOO_DEEP = f"it is nested past the limit of {MAX_DEPTH} levels"


def read_json(scope: Scope, value: Any) -> Any:
    text = require_text("json", value)
    scope.spend(1 + len(text) // 1000)
    if ("json", text) not in scope.calls:
        scope.spend(20 + len(text) // 32 + 2 * sum(map(text.count, ",:[{")))
        try:
            scope.calls["json", text] = _parse(scope, text.removeprefix("\ufeff"))
        except ValueError as problem:
            raise ExpressionError(f"json() cannot read this: {problem}") from None
    return scope.calls["json", text]


def _parse(scope: Scope, text: str) -> Any:
    def number(numeral: str) -> Number:
        if len(numeral) < 19 and numeral.isdigit():
            return int(numeral)
        scope.spend(8)
        return _refuse("a number is too large, too small or too long") if (n := numbers.read(numeral)) is None else n

    try:
        value = json.loads(
            text,
            parse_int=number,
            parse_float=number,
            parse_constant=lambda name: _refuse(f"{name} is not JSON"),
            object_pairs_hook=_map,
        )
    except RecursionError:
        _refuse(_TOO_DEEP)
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        if any(isinstance(item, str) and UNCARRIED.search(item) for item in level):
            _refuse("a string holds NUL or a lone surrogate")
        if not (holders := [item for item in level if isinstance(item, dict | list)]):
            return value
        level = [part for item in holders for part in ((*item, *item.values()) if isinstance(item, dict) else item)]
    raise ValueError(_TOO_DEEP)


def _map(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for key, item in pairs:
        if key in entries:
            _refuse(f"it has the key {excerpt(key)} twice")
        entries[key] = item
    return entries


def _refuse(problem: str) -> NoReturn:
    raise ValueError(problem)
