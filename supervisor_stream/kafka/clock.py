"""The broker's time, which every program goes by, so that no machine's own clock can change a verdict."""

import time

# A slower answer says little about when the broker stamped the record.
_TRUSTED_ROUND_TRIP_MS = 1_000


def steady_ms() -> int:
    """A clock that nobody can set. Where the system has one that runs on through a suspend, that one."""
    if hasattr(time, "CLOCK_BOOTTIME"):
        return time.clock_gettime_ns(time.CLOCK_BOOTTIME) // 1_000_000
    return time.monotonic_ns() // 1_000_000


class BrokerClock:
    """The last time that a broker stamped on a record of ours, carried forward by the steady clock."""

    def __init__(self) -> None:
        self._ahead_ms: int | None = None
        self._round_trip_ms = 0

    @property
    def known(self) -> bool:
        return self._ahead_ms is not None

    def observe(self, stamped_ms: int, sent_ms: int) -> None:
        """The broker stamped a record between `sent_ms`, by `steady_ms`, and now. Never pass a sender's timestamp."""
        answered_ms = steady_ms()
        round_trip_ms = answered_ms - sent_ms
        if self._ahead_ms is None or round_trip_ms <= max(_TRUSTED_ROUND_TRIP_MS, self._round_trip_ms):
            self._ahead_ms, self._round_trip_ms = stamped_ms - answered_ms, round_trip_ms

    def now_ms(self) -> int:
        assert self._ahead_ms is not None, "the broker has not been heard yet"
        return steady_ms() + self._ahead_ms
