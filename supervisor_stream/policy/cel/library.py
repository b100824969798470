"""CEL's own functions and arithmetic, as a table of what each takes and returns."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from typing import Any

from supervisor_stream.policy.cel import numbers, strings, timestamps
from supervisor_stream.policy.cel.display import describe, scalar_text
from supervisor_stream.policy.cel.timestamps import SECOND_NS, Duration, Timestamp
from supervisor_stream.policy.cel.values import ITEMS_PER_STEP, Type, type_name
from supervisor_stream.policy.scope import ExpressionError, Number, Scope

_ZONE_STEPS = 1000
"""A zone that is not cached is read from a file."""
_TRUTHS = dict.fromkeys(("1", "t", "true", "TRUE", "True"), True)
_TRUTHS |= dict.fromkeys(("0", "f", "false", "FALSE", "False"), False)


@dataclass(frozen=True, slots=True)
class Overload:
    takes: tuple[str, ...]
    """Kinds, or `any`. A method's target comes first."""
    returns: str | None
    call: Callable[..., Any]
    """Called with the scope, then the values."""
    steps: int
    prepare: Callable[[Scope, str], Any] | None
    """Reads the last argument, a pattern or a time zone: just once, if it is a constant."""


LIBRARY: dict[tuple[str, str], list[Overload]] = {}
"""By form (`function`, `method` or `operator`) and name."""


def _define(
    form: str,
    name: str,
    takes: str,
    returns: str | None,
    call: Callable[..., Any],
    steps: int = 3,
    prepare: Callable[[Scope, str], Any] | None = None,
) -> None:
    LIBRARY.setdefault((form, name), []).append(Overload(tuple(takes.split()), returns, call, steps, prepare))


def _same(scope: Scope, value: Any) -> Any:
    return value


def _append(scope: Scope, left: list[Any], right: list[Any]) -> list[Any]:
    scope.spend((len(left) + len(right)) // ITEMS_PER_STEP)
    return [*left, *right]


def _double(scope: Scope, text: str) -> Number:
    if (number := numbers.read(text)) is None:
        raise ExpressionError(f"{describe(text)} is not a number")
    return number


def _unsigned(number: int) -> int:
    if number < 0:
        raise ExpressionError(f"{describe(number)} is negative")
    return number


def _bool(scope: Scope, text: str) -> bool:
    if text not in _TRUTHS:
        raise ExpressionError(f"{describe(text)} is not true or false")
    return _TRUTHS[text]


def _decode(scope: Scope, data: bytes) -> str:
    strings.pay(scope, len(data))
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise ExpressionError("the bytes are not UTF-8") from None


def _encode(scope: Scope, text: str) -> bytes:
    strings.pay(scope, len(text) if text.isascii() else 4 * len(text))
    return text.encode()


def _zone(scope: Scope, name: str) -> tzinfo:
    scope.spend(_ZONE_STEPS)
    return timestamps.read_zone(name)


def _define_arithmetic() -> None:
    def define(name: str, takes: str, returns: str, call: Callable[..., Any], steps: int = 4) -> None:
        _define("operator", name, takes, returns, call, steps)

    define("negate", "number", "number", lambda _, a: numbers.negate(a))
    define("+", "number number", "number", lambda _, a, b: numbers.add(a, b))
    define("-", "number number", "number", lambda _, a, b: numbers.subtract(a, b))
    define("*", "number number", "number", lambda _, a, b: numbers.multiply(a, b))
    define("/", "number number", "number", lambda _, a, b: numbers.divide(a, b))
    define("%", "number number", "number", lambda _, a, b: numbers.remainder(a, b))
    define("+", "string string", "string", strings.concatenate)
    define("+", "bytes bytes", "bytes", strings.concatenate)
    define("+", "list list", "list", _append)
    define("+", "timestamp duration", "timestamp", lambda _, a, b: Timestamp(a.since_epoch_ns + b.length_ns))
    define("+", "duration timestamp", "timestamp", lambda _, a, b: Timestamp(a.length_ns + b.since_epoch_ns))
    define("+", "duration duration", "duration", lambda _, a, b: Duration(a.length_ns + b.length_ns))
    define("-", "timestamp duration", "timestamp", lambda _, a, b: Timestamp(a.since_epoch_ns - b.length_ns))
    define("-", "timestamp timestamp", "duration", lambda _, a, b: Duration(a.since_epoch_ns - b.since_epoch_ns))
    define("-", "duration duration", "duration", lambda _, a, b: Duration(a.length_ns - b.length_ns))


def _define_conversions() -> None:
    def define(name: str, takes: str, call: Callable[..., Any], steps: int = 4) -> None:
        _define("function", name, takes, "number" if name in ("int", "uint", "double") else name, call, steps)

    for kind in ("bool", "string", "bytes", "timestamp", "duration"):
        define(kind, kind, _same)
    for kind in ("bool", "number", "timestamp", "duration"):
        define("string", kind, lambda _, value: scalar_text(value), 20 if kind == "timestamp" else 10)
    define("string", "bytes", _decode)
    define("bytes", "string", _encode)
    define("bool", "string", _bool)
    define("double", "number", _same)
    define("double", "string", _double, 24)
    define("int", "number", lambda _, number: numbers.truncate(number))
    define("int", "string", lambda scope, text: numbers.whole(_double(scope, text)), 24)
    define("int", "timestamp", lambda _, time: time.since_epoch_ns // SECOND_NS)
    define("uint", "number", lambda _, number: _unsigned(numbers.truncate(number)))
    define("uint", "string", lambda scope, text: _unsigned(numbers.whole(_double(scope, text))), 24)
    define("timestamp", "string", lambda _, text: timestamps.read_timestamp(text), 20)
    define("timestamp", "number", lambda _, seconds: Timestamp(numbers.truncate(numbers.multiply(seconds, SECOND_NS))))
    define("duration", "string", _duration, 8)
    define("type", "any", lambda _, value: Type(type_name(value)))
    _define("function", "dyn", "any", None, _same)


def _duration(scope: Scope, text: str) -> Duration:
    scope.spend(min(len(text), 64) * 2)
    return timestamps.read_duration(text)


def _define_calendar(name: str, read: Callable[[datetime], int]) -> None:
    _define("method", name, "timestamp", "number", lambda _, time: read(time.local(UTC)), 10)
    _define("method", name, "timestamp any", "number", lambda _, time, zone: read(time.local(zone)), 10, _zone)


def _define_length(name: str, unit: str) -> None:
    _define("method", name, "duration", "number", lambda _, duration: duration.count(unit))


def _define_all() -> None:
    _define_arithmetic()
    _define_conversions()
    for form in ("function", "method"):
        for kind in ("string", "list", "map", "bytes"):
            _define(form, "size", kind, "number", lambda _, value: len(value), 2)
        _define(form, "matches", "string any", "bool", strings.matches, 12, strings.read_pattern)
    _define("function", "strings.quote", "string", "string", strings.quote)
    for name, (call, returns, signatures) in strings.METHODS.items():
        for takes in signatures:
            _define("method", name, takes, returns, call, 2 + len(takes.split()))
    for name, read in timestamps.CALENDAR.items():
        _define_calendar(name, read)
    for name, unit in (("getHours", "h"), ("getMinutes", "m"), ("getSeconds", "s"), ("getMilliseconds", "ms")):
        _define_length(name, unit)


_define_all()
