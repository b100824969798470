"""The stretch of time that a report is asked for. Days are UTC's, and weeks start on Monday."""

import re
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple

from supervisor_stream.console.access import Denied

NAMED = ("today", "yesterday", "this-week", "last-week", "this-month", "last-month", "all")
MAX_HOURS = 48
DAY = timedelta(days=1)
_LENGTH = re.compile(r"([1-9][0-9]{0,3}) ?([dh])")


class Period(NamedTuple):
    since: datetime | None
    until: datetime | None
    """None for the present, which the console's clock may be behind."""
    hourly: bool = False
    """Whether it starts at a whole hour, and not at a whole day."""


def period_of(name: str | None, since: str | None, until: str | None, now: datetime, *, hours: bool) -> Period:
    """Dates, which are both included, win over a name."""
    today = now.date()
    if since or until:
        first, last = _date("since", since) if since else None, _date("until", until) if until else today
        if first and first > min(last, today):
            raise Denied(400, f"There is no period from {first} to {min(last, today)}.")
        return _days(first, last, now)
    name = (name or "").strip().lower()
    monday, month = today - today.weekday() * DAY, today.replace(day=1)
    bounds = [
        (today, today),
        (today - DAY, today - DAY),
        (monday, today),
        (monday - 7 * DAY, monday - DAY),
        (month, today),
        ((month - DAY).replace(day=1), month - DAY),
        (None, today),
    ]
    if (spelt := re.sub(r"[ _]", "-", name)) in NAMED:
        return _days(*bounds[NAMED.index(spelt)], now)
    length = _LENGTH.fullmatch(name)
    if length and length[2] == "d":
        return _days(today - (int(length[1]) - 1) * DAY, today, now)
    if length and hours and int(length[1]) <= MAX_HOURS:
        return Period(now.replace(minute=0, second=0, microsecond=0) - timedelta(hours=int(length[1])), None, True)
    lengths = f"hours up to {MAX_HOURS}h, days such as 7d" if hours else "whole days such as 7d"
    raise Denied(400, f"There is no period `{name[:40]}`. Give {lengths}, or one of {', '.join(NAMED)}.")


def start_of(day: date) -> datetime:
    return datetime.combine(day, time(), UTC)


def _days(first: date | None, last: date, now: datetime) -> Period:
    return Period(start_of(first) if first else None, None if last >= now.date() else start_of(last + DAY))


def _date(name: str, text: str) -> date:
    try:
        if (day := date.fromisoformat(text.strip())).year >= 1970:
            return day
    except ValueError:
        pass
    raise Denied(400, f"There is no day `{text[:40]}`. Write `{name}` as in 2027-01-31.")
