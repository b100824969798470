"""The broker's time, which every program goes by, so that no machine's own clock can change a verdict."""

import time


def steady_ms() -> int:
    """A clock that nobody can set. Where the system has one that runs on through a suspend, that one."""
    if hasattr(time, "CLOCK_BOOTTIME"):
        return time.clock_gettime_ns(time.CLOCK_BOOTTIME) // 1_000_000
    return time.monotonic_ns() // 1_000_000


class BrokerClock:
    """The last time that a broker stamped on a record of ours, carried forward by the steady clock."""

    def __init__(self) -> None:
        self._ahead_ms: int | None = None
        self._heard_ms = 0

    @property
    def known(self) -> bool:
        return self._ahead_ms is not None

    def observe(self, stamped_ms: int, sent_ms: int) -> None:
        """The broker stamped a record between `sent_ms`, by `steady_ms`, and now. Never pass a sender's timestamp."""
        self._heard_ms = steady_ms()
        # The clock moves no further than this answer proves it wrong, so a slow answer does no harm.
        least_ms, most_ms = stamped_ms - self._heard_ms, stamped_ms - sent_ms
        self._ahead_ms = least_ms if self._ahead_ms is None else max(least_ms, min(self._ahead_ms, most_ms))

    def heard_within(self, interval_ms: int) -> bool:
        return self.known and steady_ms() - self._heard_ms < interval_ms

    def now_ms(self) -> int:
        assert self._ahead_ms is not None, "the broker has not been heard yet"
        return steady_ms() + self._ahead_ms
