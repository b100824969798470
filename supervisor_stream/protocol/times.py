"""Times travel as RFC 3339 and are kept as whole milliseconds since 1970."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


def to_ms(time: datetime) -> int:
    return (time - _EPOCH) // _MILLISECOND


@lru_cache(maxsize=16)  # the grants of a batch expire together
def from_ms(time_ms: int) -> datetime:
    return _EPOCH + _MILLISECOND * time_ms


def spell(time_ms: int) -> str:
    """For a sentence: to the second, in UTC."""
    return from_ms(time_ms).isoformat(timespec="seconds").replace("+00:00", "Z")
