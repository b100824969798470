"""JSON that carries values exactly.

What the processor checks must be what an executor reads, whatever its language. So `parse` refuses the
documents on which JSON parsers disagree: duplicate keys, NUL, lone surrogates, and numbers that a 64-bit
integer or a double cannot hold. Fractions are `Decimal` throughout.
"""

import hashlib
import json
from decimal import Decimal
from typing import Any, TypeVar

import msgspec

from supervisor_stream.protocol.limits import MAX_DEPTH, MAX_INPUT_BYTES, MAX_TASK_BYTES
from supervisor_stream.protocol.text import shorten

T = TypeVar("T")


class Unreadable(ValueError):
    """Why a value was refused. It may name keys, but never quotes a value: that could be a secret."""


_INEXACT = "a number would change when parsed; send at most 15 significant digits, or send it as a string"
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"
_INTEGERS = range(-(2**63), 2**64)
_ALL_DIGITS_ZERO = bytes.maketrans(b"123456789", b"000000000")
_LONG_INTEGER = b"0" * 19


def _exact_fraction(text: str) -> Decimal:
    try:
        number = Decimal(text)
    except ArithmeticError:
        raise Unreadable(_INEXACT) from None
    if len(text) <= 15 and "e" not in text and "E" not in text:  # a double holds any 15 digits
        return number
    nearest = Decimal(repr(float(text)))
    if nearest != number:
        raise Unreadable(_INEXACT)
    # A long spelling would cost its length in every sum, and 0e999999 is a million digits when spelt out.
    return number if number and len(text) <= 15 else nearest


def _one_spelling(number: Decimal) -> int | msgspec.Raw:
    if number == (whole := number.to_integral_value()):
        return msgspec.Raw(format(whole, "f")) if whole else 0  # `int` is slow on 1e308, and -0 is 0
    return msgspec.Raw(format(number, "f").rstrip("0"))


encode = msgspec.json.Encoder(decimal_format="number").encode
canonical = msgspec.json.Encoder(decimal_format=_one_spelling, order="deterministic").encode
"""Equal bytes for equal values: keys are sorted, and 7.0 is 7."""
_decode_exact = msgspec.json.Decoder(float_hook=_exact_fraction).decode


def decoder(kind: type[T]) -> msgspec.json.Decoder[T]:
    """For records that the processor wrote, which need none of `parse`'s checks."""
    return msgspec.json.Decoder(kind, float_hook=Decimal)


def fingerprint(value: Any) -> str:
    return hashlib.sha256(canonical(value)).hexdigest()[:32]


def parse(raw: bytes | None, max_bytes: int = MAX_INPUT_BYTES) -> tuple[Any, bytes]:
    """The value, and its compact JSON. Raises `Unreadable`."""
    if not raw:
        raise Unreadable("it has no value (a tombstone)" if raw is None else "it is empty")
    if len(raw) > max_bytes:
        raise Unreadable(f"it is {len(raw):,} bytes, over the limit of {max_bytes:,}")
    try:
        value = _decode_exact(raw)
        compact = encode(value)
    except RecursionError:
        raise Unreadable(_TOO_DEEP) from None
    except ValueError as error:
        raise Unreadable(_syntax_cause(raw, error)) from None

    # Each test is a cheap sign that the slow check beneath it might find something.
    escapes = b"\\u00" in raw
    if raw != compact and (escapes or raw.count(b":") != compact.count(b":")):
        _refuse_duplicate_keys(raw)
    if escapes or raw.count(b"{") + raw.count(b"[") > MAX_DEPTH or _LONG_INTEGER in raw.translate(_ALL_DIGITS_ZERO):
        _walk(value, 1)
    return value, compact


def convert(value: Any, kind: Any) -> Any:
    """A parsed value as a record. Raises `Unreadable`, naming the field."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise Unreadable(shorten(str(error), 300)) from None


def check_task(task: str | None) -> None:
    """Raises `Unreadable`."""
    if task and (size_bytes := len(task.encode())) > MAX_TASK_BYTES:
        raise Unreadable(f"its `task` is {size_bytes:,} bytes, over the limit of {MAX_TASK_BYTES:,}")


def _syntax_cause(raw: bytes, error: ValueError) -> str:
    if _INEXACT in str(error) or "out of range" in str(error):
        return _INEXACT
    try:
        _walk(json.loads(raw.decode(), parse_int=float), 1)
    except UnicodeDecodeError:
        return "it is not UTF-8"
    except Unreadable as cause:
        return str(cause)
    except (ValueError, RecursionError):
        pass
    return f"it is not JSON ({error})"


def _refuse_duplicate_keys(raw: bytes) -> None:
    def check(pairs: list[tuple[str, Any]]) -> None:
        seen = set()
        for key, _ in pairs:
            if key in seen:
                raise Unreadable(f"it has the duplicate key {shorten(key, 80)!a}")
            seen.add(key)

    try:
        json.loads(raw, object_pairs_hook=check, parse_int=str, parse_float=str)
    except RecursionError:
        raise Unreadable(_TOO_DEEP) from None


def _walk(value: Any, depth: int) -> None:
    if isinstance(value, str):
        if "\0" in value:
            raise Unreadable("a string contains NUL")
        if not value.isascii() and any("\ud800" <= c <= "\udfff" for c in value):
            raise Unreadable("a string contains a lone surrogate")
    elif isinstance(value, dict | list):
        if depth > MAX_DEPTH:
            raise Unreadable(_TOO_DEEP)
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            _walk(item, depth + 1)
    elif type(value) is int and value not in _INTEGERS:
        raise Unreadable(_INEXACT)
