"""Numbers, durations, values and differences, spelt for people."""

import re
from decimal import Decimal
from difflib import SequenceMatcher
from typing import Any, Literal
from urllib.parse import quote, unquote

import msgspec

from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.records import Amount
from supervisor_stream.protocol.text import visible_json

_UNITS = (("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1_000))
_WORDS = re.compile(r"\s+|\S+")
_UNITS_IN_FULL = (("day", 86_400_000), ("hour", 3_600_000), ("minute", 60_000), ("second", 1_000), ("millisecond", 1))
_MASK = re.compile(r"\[(api_key|sensitive):([0-9a-f]{4})[0-9a-f]{28}\]")
MASK_IN_WORDS = re.compile(r"\[hidden (?:API key|value) [0-9a-f]{4}\]")
_LONG_TEXT = 60
# Indenting can make a value many times as long.
_MAX_INDENTED_BYTES = 32 * 1024
# Matching words can take cubic time, so past this many on a side the changed stretch is shown whole.
_MAX_MATCHED_WORDS = 600

Piece = tuple[Literal["same", "removed", "added"], str]


def duration(length_ms: int) -> str:
    """Its two largest units: `3h 20m`."""
    for index, (unit, size_ms) in enumerate(_UNITS[:-1]):
        if length_ms >= size_ms * (2 if unit == "d" else 1):
            small_unit, small_ms = _UNITS[index + 1]
            rest = length_ms % size_ms // small_ms
            return f"{length_ms // size_ms}{unit}" + (f" {rest}{small_unit}" if rest else "")
    return f"{max(length_ms, 0) // 1_000}s"


def exact_duration(length_ms: int) -> str:
    """`90 minutes`, which `parse_duration` reads too."""
    unit, size_ms = next(pair for pair in _UNITS_IN_FULL if length_ms % pair[1] == 0)
    return f"{length_ms // size_ms} {unit}{'s' * (length_ms != size_ms)}"


def has_mask(text: str) -> bool:
    return _MASK.search(text) is not None


def masks_in_words(text: str) -> str:
    """With enough of each hash to tell one secret from another."""
    return _MASK.sub(lambda mask: f"[hidden {'API key' if mask[1] == 'api_key' else 'value'} {mask[2]}]", text)


def amount(value: Amount) -> str:
    """Every digit, in groups. A fraction gets at least two places, since it is usually money."""
    whole, _, fraction = format(Decimal(value), ",f").partition(".")
    return f"{whole}.{fraction.rstrip('0'):0<2}" if fraction.rstrip("0") else whole


def as_json(value: Any) -> str:
    """JSON in which hidden characters are escapes, so that it reads truly and parses back exactly."""
    compact = encode(value)
    return visible_json(
        msgspec.json.format(compact, indent=2 if 60 < len(compact) <= _MAX_INDENTED_BYTES else 0)
    ).decode()


def literal(value: Any) -> str:
    """The same on one line. As JSON, text cannot pass for a number or for another argument."""
    return visible_json(encode(value)).decode()


def key_texts(key: list[Any]) -> list[str]:
    """A budget key's values, as `adjust --key` takes them."""
    return [part if isinstance(part, str) else literal(part) for part in key]


def pick(tenant: str | None, proposal_id: str) -> str:
    """How an address or a form names one of a selection."""
    return "/".join(quote(name, safe="") for name in (tenant, proposal_id) if name)


def picked(text: str) -> tuple[str | None, str]:
    tenant, _, proposal_id = text.rpartition("/")
    return unquote(tenant) or None, unquote(proposal_id)


def difference(before: Any, after: Any) -> list[Piece]:
    """Two long texts, word by word. Empty for other values, which are best seen whole."""
    if not (isinstance(before, str) and isinstance(after, str)) or max(len(before), len(after)) <= _LONG_TEXT:
        return []
    pieces: list[Piece] = []
    for same, old, new in _stretches(before.splitlines(keepends=True), after.splitlines(keepends=True)):
        for equal, gone, come in [(same, old, new)] if same else _stretches(_WORDS.findall(old), _WORDS.findall(new)):
            pieces += [("same", gone)] if equal else [("removed", gone), ("added", come)]
    return [piece for piece in pieces if piece[1]]


def _stretches(old: list[str], new: list[str]) -> list[tuple[bool, str, str]]:
    """Each is whether it is the same in both, and its text in each."""
    head = _shared_start(old, new)
    tail = _shared_start(old[head:][::-1], new[head:][::-1])
    start, end = "".join(old[:head]), "".join(old[len(old) - tail :])
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    middle = [(False, "".join(old), "".join(new))]
    if max(len(old), len(new)) <= 2 * _MAX_MATCHED_WORDS:  # the spaces count too
        steps = SequenceMatcher(str.isspace, old, new).get_opcodes()
        middle = [(tag == "equal", "".join(old[a:b]), "".join(new[c:d])) for tag, a, b, c, d in steps]
    return [(True, start, start), *middle, (True, end, end)]


def _shared_start(old: list[str], new: list[str]) -> int:
    return next((n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))
