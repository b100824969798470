"""When a charge leaves its budget's window."""

from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

from supervisor_stream.core.entries import WindowShape
from supervisor_stream.protocol.times import from_ms, to_ms

SLICES = 60
"""A rolling window keeps one sum per slice, so it forgets a charge up to one slice late."""


def charged_until(window: WindowShape, now_ms: int) -> int | None:
    if window.kind == "never":
        return None
    if window.kind == "rolling":
        slice_ms = max(1, window.length_ms // SLICES)
        return -(-now_ms // slice_ms) * slice_ms + window.length_ms

    zone = ZoneInfo(window.timezone or "UTC")
    today = from_ms(now_ms).astimezone(zone).date()
    if window.kind == "day":
        first_day = today + timedelta(days=1)
    elif window.kind == "week":
        first_day = today + timedelta(days=7 - today.weekday())
    else:
        first_day = (today.replace(day=1) + timedelta(days=32)).replace(day=1)
    # Where a clock change skips midnight, this is the moment of the change.
    midnight = datetime.combine(first_day, time(), zone)
    return max(to_ms(midnight), now_ms + 1)
