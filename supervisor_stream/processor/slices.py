"""How partitions share one event loop: in short slices, and off the loop where a single input outlasts a slice.

Everything is measured in CPU time. By the clock, a process short of CPU would shrink its slices and batches just
when transactions are slowest, and fall far behind.
"""

import asyncio
import contextlib
import gc
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field

from supervisor_stream.service.background import off_loop

_SLICE_S = 0.01
# A transaction waits behind about eight slices of a partition that has a backlog.
_GIVING_WAY_SLICE_S = 0.001
_SLOW_SLICE_S = 2.5 * _SLICE_S
# After a slow slice a partition stays off the loop for this many times as long, so it blocks the loop 1% of the time.
_SLOW_FOR = 100
_SLOW_FOR_AT_MOST_S = 60.0
_GIVING_WAY_POLL_S = 0.002

Handle = Callable[[Callable[[], bool]], int]
"""Judges inputs until the function that it is given says to stop, and returns how many it judged."""


@dataclass(frozen=True, slots=True)
class Turns:
    """What a processor's partitions know of each other."""

    light_commits: set[int] = field(default_factory=set)
    """The partitions that are committing less than a full batch. Slow ones and those with a backlog give way."""
    thread: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Slow partitions take turns, since each further thread would make the loop wait longer for the interpreter."""


class Slicer:
    """One partition's."""

    def __init__(self, turns: Turns, partition: int) -> None:
        self._turns, self._partition = turns, partition
        self._slow_until = 0.0
        self._last_s = 0.0
        self._has_thread = False

    @property
    def slow(self) -> bool:
        return time.monotonic() < self._slow_until

    @contextlib.asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Waits only if the partition is slow."""
        if not self.slow:
            yield
            return
        async with self._turns.thread:
            # Compiled code can keep the interpreter for a whole input. Slow partitions still get half of the time.
            gives_way_until = time.monotonic() + self._last_s
            while self._others_commit and time.monotonic() < gives_way_until:
                await asyncio.sleep(_GIVING_WAY_POLL_S)
            self._has_thread = True
            try:
                yield
            finally:
                self._has_thread = False

    async def judge(self, handle: Handle, *, backlog: bool) -> tuple[int, float]:
        """Within a `turn`, `handle` inputs for one slice. Returns how many, and their CPU time."""
        length_s = _GIVING_WAY_SLICE_S if backlog and self._others_commit else _SLICE_S

        def timed() -> tuple[int, float]:
            began = time.thread_time()
            ends_at, not_before = began + length_s, time.perf_counter() + length_s

            def is_over() -> bool:
                """Reading the CPU time is a system call, and reading the clock is not."""
                nonlocal not_before
                if (now := time.perf_counter()) < not_before:
                    return False
                not_before = now + ends_at - time.thread_time()
                return not_before <= now

            return handle(is_over), time.thread_time() - began

        collections = gc.get_count()[1:]
        count, took_s = await off_loop(timed) if self._has_thread else timed()
        self._last_s = took_s
        # Collecting garbage takes long in a large state, and is no input's doing.
        if took_s >= _SLOW_SLICE_S and collections == gc.get_count()[1:]:
            slow_until = time.monotonic() + min(_SLOW_FOR * took_s, _SLOW_FOR_AT_MOST_S)
            self._slow_until = max(self._slow_until, slow_until)
        return count, took_s

    @property
    def _others_commit(self) -> bool:
        return bool(self._turns.light_commits - {self._partition})
