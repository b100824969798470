"""Timestamps and durations, in whole nanoseconds as CEL defines them."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from supervisor_stream.policy.scope import ExpressionError
from supervisor_stream.protocol.text import shorten

MILLISECOND_NS = 1_000_000
SECOND_NS = 1_000_000_000
UNITS_NS = {
    "ns": 1,
    "us": 1_000,
    "\N{MICRO SIGN}s": 1_000,
    "ms": MILLISECOND_NS,
    "s": SECOND_NS,
    "m": 60 * SECOND_NS,
    "h": 3600 * SECOND_NS,
}

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# The ranges of protobuf's Timestamp (years 1 to 9999) and Duration (10,000 years).
_FIRST_NS = -62_135_596_800 * SECOND_NS
_END_NS = 253_402_300_800 * SECOND_NS
_LONGEST_NS = 315_576_000_001 * SECOND_NS
_MAX_CHARACTERS = 64

_TIMESTAMP = re.compile(r"(\d{4}-\d\d-\d\d)T(\d\d:\d\d:\d\d)(?:\.(\d+))?(Z|[+-]\d\d:[0-5]\d)", re.ASCII)
_TERM = re.compile(rf"(?=\.?\d)(\d*)(?:\.(\d*))?({'|'.join(UNITS_NS)})", re.ASCII)
_OFFSET = re.compile(r"([+-]?)([01]\d|2[0-3]):([0-5]\d)", re.ASCII)
# The capital keeps out `localtime` and `posixrules`, which differ from one machine to the next.
_ZONE_NAME = re.compile(r"[A-Z][\w+-]{0,30}(?:/[\w+-]{1,30}){0,2}", re.ASCII)


@dataclass(frozen=True, slots=True, order=True)
class Timestamp:
    since_epoch_ns: int

    def __post_init__(self) -> None:
        if not _FIRST_NS <= self.since_epoch_ns < _END_NS:
            raise ExpressionError("a timestamp is outside the years 1 to 9999")

    def local(self, zone: tzinfo) -> datetime:
        try:
            return (_EPOCH + timedelta(microseconds=self.since_epoch_ns // 1000)).astimezone(zone)
        except OverflowError:
            raise ExpressionError("a timestamp is outside the years 1 to 9999") from None

    def __str__(self) -> str:
        return f"{self.local(UTC).isoformat()[:19]}{_fraction(self.since_epoch_ns)}Z"


@dataclass(frozen=True, slots=True, order=True)
class Duration:
    length_ns: int

    def __post_init__(self) -> None:
        if abs(self.length_ns) >= _LONGEST_NS:
            raise ExpressionError("a duration is longer than 10,000 years")

    def count(self, unit: str) -> int:
        """Whole units, toward zero. CEL counts only the milliseconds since the last whole second."""
        units = (abs(self.length_ns) % SECOND_NS if unit == "ms" else abs(self.length_ns)) // UNITS_NS[unit]
        return -units if self.length_ns < 0 else units

    def __str__(self) -> str:
        size_ns = abs(self.length_ns)
        return f"{'-' if self.length_ns < 0 else ''}{size_ns // SECOND_NS}{_fraction(size_ns)}s"


def _fraction(time_ns: int) -> str:
    """No digits, or 3, 6 or 9, as in protobuf's JSON."""
    return f".{time_ns % SECOND_NS:09}".removesuffix("000").removesuffix("000").removesuffix(".000")


def read_timestamp(text: str) -> Timestamp:
    if len(text) <= _MAX_CHARACTERS and (match := _TIMESTAMP.fullmatch(text.upper())):
        day, time, fraction, offset = match.groups("")
        try:
            seconds = (datetime.fromisoformat(f"{day}T{time}{offset}") - _EPOCH) // timedelta(seconds=1)
        except ValueError:
            pass
        else:
            return Timestamp(seconds * SECOND_NS + int(fraction[:9].ljust(9, "0")))
    raise ExpressionError(f"{shorten(text, 60)!r} is not a timestamp such as '2027-01-05T10:00:00Z'")


def read_duration(text: str) -> Duration:
    terms = text[1:] if text.startswith(("+", "-")) else text
    if terms == "0":
        return Duration(0)
    at = total_ns = 0
    while len(terms) <= _MAX_CHARACTERS and (match := _TERM.match(terms, at)):
        units, fraction, unit = match.groups("")
        total_ns += int(units + fraction) * UNITS_NS[unit] // 10 ** len(fraction)
        if (at := match.end()) == len(terms):
            return Duration(-total_ns if text.startswith("-") else total_ns)
    raise ExpressionError(f"{shorten(text, 60)!r} is not a duration such as '90s' or '1h30m'; a day is '24h'")


@lru_cache(maxsize=64)
def read_zone(name: str) -> tzinfo:
    if match := _OFFSET.fullmatch(name):
        offset = timedelta(hours=int(match[2]), minutes=int(match[3]))
        return timezone(-offset if match[1] == "-" else offset)
    if _ZONE_NAME.fullmatch(name):
        try:
            return ZoneInfo(name)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            pass
    raise ExpressionError(f"{shorten(name, 60)!r} is not a time zone such as 'Europe/Paris' or '+05:30'")


# CEL counts months, days of the month and days of the year from 0, and the week from Sunday.
CALENDAR: dict[str, Callable[[datetime], int]] = {
    "getFullYear": lambda time: time.year,
    "getMonth": lambda time: time.month - 1,
    "getDate": lambda time: time.day,
    "getDayOfMonth": lambda time: time.day - 1,
    "getDayOfWeek": lambda time: time.isoweekday() % 7,
    "getDayOfYear": lambda time: time.timetuple().tm_yday - 1,
    "getHours": lambda time: time.hour,
    "getMinutes": lambda time: time.minute,
    "getSeconds": lambda time: time.second,
    "getMilliseconds": lambda time: time.microsecond // 1000,
}
