"""The broker's time as the console knows it, so that deadlines and lengths of time do not go by its own clock."""

import time

from supervisor_stream.kafka.clock import steady_ms

# Past this the best sighting gives way to the next, in case the broker's clock was set back.
_KEPT_MS = 600_000


class Clock:
    """The console may write nothing but commands, so it cannot ask. It goes by audit records as they arrive."""

    def __init__(self) -> None:
        self._ahead_ms: int | None = None
        self._seen_ms = 0

    def observe(self, at_ms: int) -> None:
        """A record has just been written with this time. It can only be late, so the least late is the best."""
        seen_ms = steady_ms()
        if self._ahead_ms is None or at_ms - seen_ms >= self._ahead_ms or seen_ms - self._seen_ms > _KEPT_MS:
            self._ahead_ms, self._seen_ms = at_ms - seen_ms, seen_ms

    def now_ms(self) -> int:
        """This machine's own time, until the first record arrives."""
        return time.time_ns() // 1_000_000 if self._ahead_ms is None else steady_ms() + self._ahead_ms
