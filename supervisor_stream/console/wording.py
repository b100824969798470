"""Numbers, durations and values, spelt for people."""

from decimal import Decimal
from typing import Any

import msgspec

from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.records import Amount
from supervisor_stream.protocol.text import visible_json

_UNITS = (("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1_000))


def duration(length_ms: int) -> str:
    """Its two largest units: `3h 20m`."""
    for index, (unit, size_ms) in enumerate(_UNITS[:-1]):
        if length_ms >= size_ms * (2 if unit == "d" else 1):
            small_unit, small_ms = _UNITS[index + 1]
            rest = length_ms % size_ms // small_ms
            return f"{length_ms // size_ms}{unit}" + (f" {rest}{small_unit}" if rest else "")
    return f"{max(length_ms, 0) // 1_000}s"


def amount(value: Amount) -> str:
    """Every digit, in groups. A fraction gets at least two places, since it is usually money."""
    whole, _, fraction = format(Decimal(value), ",f").partition(".")
    return f"{whole}.{fraction.rstrip('0'):0<2}" if fraction.rstrip("0") else whole


def as_json(value: Any) -> str:
    """JSON in which hidden characters are escapes, so that it reads truly and parses back exactly."""
    compact = encode(value)
    return visible_json(msgspec.json.format(compact, indent=2 if len(compact) > 60 else 0)).decode()


def literal(value: Any) -> str:
    """The same on one line. As JSON, text cannot pass for a number or for another argument."""
    return visible_json(encode(value)).decode()


def key_texts(key: list[Any]) -> list[str]:
    """A budget key's values, as `adjust --key` takes them."""
    return [part if isinstance(part, str) else literal(part) for part in key]
