"""CEL's string functions, with `matches` and the strings extension. Each pays before it builds anything."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import ROUND_HALF_EVEN, Decimal, localcontext
from typing import Any

import re2

from supervisor_stream.policy.cel import numbers
from supervisor_stream.policy.cel.display import describe, pieces
from supervisor_stream.policy.cel.values import CHARACTERS_PER_STEP, ITEMS_PER_STEP, type_name
from supervisor_stream.policy.scope import ExpressionError, Number, Scope
from supervisor_stream.protocol.limits import MAX_INPUT_BYTES
from supervisor_stream.protocol.text import shorten

# Unicode's White_Space. Python's `strip` would also take the four ASCII separators.
_SPACES = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_ESCAPES = {ord(raw): "\\" + letter for raw, letter in zip('\a\b\f\n\r\t\v\\"', 'abfnrtv\\"', strict=True)}
_CLAUSE = re.compile(r"%(?:\.([0-9]{1,2}))?(.?)", re.DOTALL)
_CLAUSE_STEPS = 20

MAX_PATTERN_CHARACTERS = 4096
MAX_MEMORY_BYTES = 1 << 20
# A pattern that is not a literal pays these whether or not RE2's cache has it, so that a replay spends the same.
_COMPILE_STEPS = 100
_CLASS_STEPS = 2_500
"""For a Unicode class, or a range whose case may be folded. RE2 spells each out, however small the result."""
_REFUSAL_STEPS = 50_000
_VISITS_PER_STEP = 96
"""Set so that the slowest patterns found, such as `a.{20}c` on random letters, use the step limit in about 0.2 s."""
_FULL_PRICE_BYTES = 256 * 1024
"""The largest proposal pays for only this much, or a pattern of 30 characters could not read it."""

# A short list of plain words, such as `(?i)\b(password|api key)\b`. Its automaton is small, so RE2 builds all of it.
_WORDS = re.compile(r"(?:\(\?i\))?(?:\^|\\b)?(?:\((?:\?:)?)?(?:[\w |@:/,=-]|\\\.){1,256}\)?(?:\$|\\b)?", re.ASCII)
_WORDS_STATES = 3
_WIDE_RANGE = re.compile(r"-(?:\\x\{|[^\x00-\xff])")

_OPTIONS = re2.Options()
_OPTIONS.max_mem = MAX_MEMORY_BYTES
_OPTIONS.log_errors = False
_OPTIONS.never_capture = True


def pay(scope: Scope, characters: int) -> None:
    scope.spend(characters // CHARACTERS_PER_STEP)


def _pay_for_search(scope: Scope, text: str, part: str) -> None:
    # Python's search takes the product of the lengths at worst, until they are long enough for its linear method.
    scope.spend(len(text) * (1 + min(len(part), 1024) // 8) // CHARACTERS_PER_STEP)


def _position(text: str, number: Number) -> int:
    if not 0 <= number <= len(text):
        raise ExpressionError(f"position {numbers.plain(number)} is outside a string of size {len(text)}")
    return numbers.whole(number)


def _count(number: Number, most: int) -> int:
    """A negative count means no limit."""
    count = numbers.whole(number)
    return most if count < 0 else min(count, most)


def concatenate(scope: Scope, left: Any, right: Any) -> Any:
    pay(scope, len(left) + len(right))
    return left + right


def contains(scope: Scope, text: str, part: str) -> bool:
    if len(text) >= CHARACTERS_PER_STEP:
        _pay_for_search(scope, text, part)
    return part in text


def starts_with(scope: Scope, text: str, part: str) -> bool:
    if len(part) >= CHARACTERS_PER_STEP:
        pay(scope, len(part))
    return text.startswith(part)


def ends_with(scope: Scope, text: str, part: str) -> bool:
    if len(part) >= CHARACTERS_PER_STEP:
        pay(scope, len(part))
    return text.endswith(part)


def char_at(scope: Scope, text: str, at: Number) -> str:
    position = _position(text, at)
    return text[position : position + 1]


def index_of(scope: Scope, text: str, part: str, start: Number = 0) -> int:
    _pay_for_search(scope, text, part)
    return text.find(part, _position(text, start))


def last_index_of(scope: Scope, text: str, part: str, start: Number | None = None) -> int:
    _pay_for_search(scope, text, part)
    pay(scope, len(text) + len(part))
    head = text if start is None else text[: _position(text, start) + len(part)]
    # Unlike `find`, `rfind` never changes to a linear method.
    found = head[::-1].find(part[::-1])
    return -1 if found < 0 else len(head) - found - len(part)


def lower_ascii(scope: Scope, text: str) -> str:
    pay(scope, len(text) if text.isascii() else 4 * len(text))
    return text.encode().lower().decode()


def upper_ascii(scope: Scope, text: str) -> str:
    pay(scope, len(text) if text.isascii() else 4 * len(text))
    return text.encode().upper().decode()


def replace(scope: Scope, text: str, old: str, new: str, limit: Number = -1) -> str:
    _pay_for_search(scope, text, old)
    count = _count(limit, text.count(old))
    pay(scope, len(text) + count * (len(new) + 4))
    return text.replace(old, new, count)


def split(scope: Scope, text: str, separator: str, limit: Number = -1) -> list[str]:
    _pay_for_search(scope, text, separator)
    count = _count(limit, text.count(separator) + 1 if separator else max(len(text), 1))
    scope.spend(count // ITEMS_PER_STEP + len(text) // CHARACTERS_PER_STEP)
    if count == 0:
        return []
    return text.split(separator, count - 1) if separator else [*text[: count - 1], text[count - 1 :]]


def substring(scope: Scope, text: str, start: Number, end: Number | None = None) -> str:
    first, stop = _position(text, start), len(text) if end is None else _position(text, end)
    if first > stop:
        raise ExpressionError(f"the start, {first}, is after the end, {stop}")
    pay(scope, stop - first)
    return text[first:stop]


def trim(scope: Scope, text: str) -> str:
    pay(scope, 4 * len(text))
    trimmed = text.strip(_SPACES)
    pay(scope, 6 * (len(text) - len(trimmed)))
    return trimmed


def reverse(scope: Scope, text: str) -> str:
    pay(scope, len(text))
    return text[::-1]


def quote(scope: Scope, text: str) -> str:
    pay(scope, 32 * len(text))
    return f'"{text.translate(_ESCAPES)}"'


def join(scope: Scope, items: list[Any], separator: str = "") -> str:
    scope.spend(len(items) // ITEMS_PER_STEP)
    for item in items:
        if not isinstance(item, str):
            raise ExpressionError(f"an item is {describe(item)}, not a string")
    pay(scope, sum(map(len, items)) + len(separator) * len(items))
    return separator.join(items)


def format_text(scope: Scope, text: str, values: list[Any]) -> str:
    pay(scope, len(text))
    used = 0

    def fill(clause: re.Match[str]) -> str:
        nonlocal used
        scope.spend(_CLAUSE_STEPS)
        if clause[0] == "%%":
            return "%"
        if used == len(values):
            raise ExpressionError(f"no value is left for {clause[0]}")
        used += 1
        return _paid_for(scope, _clause(scope, clause[2], int(clause[1] or 6), values[used - 1]))

    return _CLAUSE.sub(fill, text)


def _paid_for(scope: Scope, parts: Iterable[str]) -> str:
    kept = []
    for part in parts:
        scope.spend(3 + len(part) // CHARACTERS_PER_STEP)
        kept.append(part)
    return "".join(kept)


def _clause(scope: Scope, letter: str, precision: int, value: Any) -> Iterable[str]:
    kind = type_name(value)
    if letter == "s":
        return pieces(value, scope.spend)
    if letter == "d" and kind == "number":
        return [numbers.plain(value)]
    if letter in ("f", "e") and kind == "number" and numbers.in_range(value):
        return [_rounded(Decimal(value or 0), precision, letter)]
    if (letter in ("b", "o", "x", "X") and kind == "number") or (letter == "b" and kind == "bool"):
        return [format(numbers.whole(value), letter)]
    if letter in ("x", "X") and kind in ("string", "bytes"):
        digits = (value.encode() if kind == "string" else value).hex()
        return [digits.upper() if letter == "X" else digits]
    raise ExpressionError(f"%{letter} cannot format {describe(value)}")


def _rounded(number: Decimal, precision: int, letter: str) -> str:
    with localcontext(rounding=ROUND_HALF_EVEN):
        digits, _, exponent = format(number, f".{precision}{letter}").partition("e")
    return f"{digits}e{int(exponent) if number else 0:+03}" if exponent else digits


METHODS: dict[str, tuple[Callable[..., Any], str, tuple[str, ...]]] = {
    "contains": (contains, "bool", ("string string",)),
    "startsWith": (starts_with, "bool", ("string string",)),
    "endsWith": (ends_with, "bool", ("string string",)),
    "charAt": (char_at, "string", ("string number",)),
    "indexOf": (index_of, "number", ("string string", "string string number")),
    "lastIndexOf": (last_index_of, "number", ("string string", "string string number")),
    "lowerAscii": (lower_ascii, "string", ("string",)),
    "upperAscii": (upper_ascii, "string", ("string",)),
    "replace": (replace, "string", ("string string string", "string string string number")),
    "split": (split, "list", ("string string", "string string number")),
    "substring": (substring, "string", ("string number", "string number number")),
    "trim": (trim, "string", ("string",)),
    "reverse": (reverse, "string", ("string",)),
    "join": (join, "string", ("list", "list string")),
    "format": (format_text, "string", ("string list",)),
}
"""By name: what does it, the kind that it returns, and the kinds that it takes."""


@dataclass(frozen=True, slots=True)
class Pattern:
    """A regular expression on RE2, whose time is linear in the text."""

    regex: Any
    states: int
    """At worst, RE2 visits this many for each byte."""


def read_pattern(scope: Scope, source: str) -> Pattern:
    if len(source) > MAX_PATTERN_CHARACTERS:
        raise ExpressionError(f"the pattern is over the limit of {MAX_PATTERN_CHARACTERS:,} characters")
    classes = source.count("\\p") + source.count("\\P") + (len(_WIDE_RANGE.findall(source)) if "(?" in source else 0)
    scope.spend(_CLASS_STEPS * classes)
    try:
        regex = re2.compile(source.encode(), _OPTIONS)
    except re2.error as error:
        scope.spend(_REFUSAL_STEPS)
        cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        if "too large" in cause:
            cause = f"it needs more than the limit of {MAX_MEMORY_BYTES >> 20} MiB"
        raise ExpressionError(f"{shorten(source, 60)!r} is not a usable RE2 pattern: {shorten(cause, 80)}") from None
    size = regex.programsize
    scope.spend(_COMPILE_STEPS + 2 * size + len(source))
    if _WORDS.fullmatch(source):
        return Pattern(regex, _WORDS_STATES)
    # A Unicode class is a thousand states of which few are live at once. Only `{n}` makes more live than was written.
    return Pattern(regex, size if "{" in source else min(size, len(source) + 1))


def matches(scope: Scope, text: str, pattern: Pattern) -> bool:
    data = text.encode()
    paid_bytes = max(min(len(data), _FULL_PRICE_BYTES), len(data) * _FULL_PRICE_BYTES // MAX_INPUT_BYTES)
    scope.spend(paid_bytes * pattern.states // _VISITS_PER_STEP)
    return pattern.regex.search(data) is not None
