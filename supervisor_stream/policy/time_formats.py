"""Durations and times in the spellings that people use. What could mean two things is refused."""

import re
from datetime import UTC, datetime
from fractions import Fraction

from supervisor_stream.policy.diagnostics import quote
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.times import to_ms

_DAY_MS = 86_400_000
MAX_DURATION_MS = 36_500 * _DAY_MS
_MAX_LENGTH = 100
_UNITS_MS = {
    spelling: length_ms
    for spellings, length_ms in (
        ("ms msec msecs millisecond milliseconds", 1),
        ("s sec secs second seconds", 1000),
        ("m min mins minute minutes", 60_000),
        ("h hr hrs hour hours", 3_600_000),
        ("d day days", _DAY_MS),
        ("w wk wks week weeks", 7 * _DAY_MS),
    )
    for spelling in spellings.split()
}
_UNEVEN_UNITS = frozenset({"mo", "mon", "month", "months", "y", "yr", "yrs", "year", "years"})
_AMOUNT = r"(\d+(?:\.\d+)?|\.\d+)"
_PART = re.compile(rf"{_AMOUNT}\s*([a-z]+)(?:,?\s*(?:and\s+)?(?=[\d.])|\Z)", re.IGNORECASE)
_ISO = re.compile(
    rf"P(?:{_AMOUNT}Y)?(?:{_AMOUNT}M)?(?:{_AMOUNT}W)?(?:{_AMOUNT}D)?"
    rf"(?:T(?=.)(?:{_AMOUNT}H)?(?:{_AMOUNT}M)?(?:{_AMOUNT}S)?)?",
    re.IGNORECASE,
)
_ISO_UNITS = ("year", "month", "w", "d", "h", "m", "s")
_TIME_FIX = "write it like `2027-01-05T10:00:00Z` or `2027-01-05 11:00 +01:00`"


def parse_duration(value: object) -> int:
    """Milliseconds, from `90s`, `1h30m`, `1.5h`, `2 hours` or `PT5M`. Raises `SupervisorError`."""
    text = str(value).strip()
    if re.fullmatch(_AMOUNT, text[:_MAX_LENGTH]):
        raise SupervisorError(f"{quote(text)} has no unit", fix=f"write {quote(text + 's')}, or use `m`, `h` or `d`")
    parts = _parts(text) if len(text) <= _MAX_LENGTH else []
    if not parts:
        raise SupervisorError(f"{quote(text)} is not a duration", fix="write it like `90s`, `5m`, `1h30m` or `7d`")
    total_ms = sum(Fraction(amount) * _unit_ms(amount, unit, text) for amount, unit in parts)
    if total_ms > MAX_DURATION_MS:
        raise SupervisorError(f"{quote(text)} is over the limit of 100 years", fix="use a shorter duration")
    if total_ms != int(total_ms):
        raise SupervisorError(f"{quote(text)} is not a whole number of milliseconds", fix="round it")
    return int(total_ms)


def _parts(text: str) -> list[tuple[str, str]]:
    if iso := _ISO.fullmatch(text):
        return [(amount, unit) for amount, unit in zip(iso.groups(), _ISO_UNITS, strict=True) if amount]
    parts = []
    position = 0
    while part := _PART.match(text, position):
        parts.append((part[1], part[2]))
        position = part.end()
    return parts if position == len(text) else []


def _unit_ms(amount: str, unit: str, text: str) -> int:
    if unit == "M":
        raise SupervisorError(
            f"{quote(text)} could mean minutes or months", fix=f"write `{amount}m` for minutes, or days, such as `30d`"
        )
    if unit.lower() in _UNEVEN_UNITS:
        raise SupervisorError(
            f"{quote(text)} has no fixed length",
            fix="write it in days, such as `30d`; a budget's window may be `month`",
        )
    if unit.lower() not in _UNITS_MS:
        raise SupervisorError(f"{quote(unit)} is not a unit of time", fix="use `ms`, `s`, `m`, `h`, `d` or `w`")
    return _UNITS_MS[unit.lower()]


def parse_time(value: object) -> int:
    """Milliseconds since 1970, from an ISO 8601 time with a zone. Raises `SupervisorError`."""
    text = str(value).strip()
    if re.fullmatch(_AMOUNT, text[:_MAX_LENGTH]):
        raise SupervisorError(f"the time {quote(text)} could be seconds, milliseconds or a date", fix=_TIME_FIX)
    spelled = re.sub(r" ?(?:UTC|GMT|Z)\Z", "Z", text[:_MAX_LENGTH].upper())
    spelled = re.sub(r" (?=[+-][\d:]+\Z)", "", spelled)
    try:
        moment = datetime.fromisoformat(spelled)
        if moment.tzinfo is None:
            raise SupervisorError(f"the time {quote(text)} has no time zone", fix=_TIME_FIX)
        return to_ms(moment.astimezone(UTC))
    except (ValueError, OverflowError):
        raise SupervisorError(f"{quote(text)} is not an ISO 8601 time", fix=_TIME_FIX) from None
