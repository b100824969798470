"""When each entry is next due, in the order of time and then of key."""

import heapq
from collections.abc import Container, Iterator


class Timers:
    """Many entries are due in the same second, so each time is kept once, with its keys."""

    def __init__(self) -> None:
        self._times: list[int] = []
        self._keys: dict[int, list[bytes]] = {}
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        """Earliest time first."""
        return ((due_ms, key) for due_ms in sorted(self._times) for key in self._keys[due_ms])

    @property
    def next_ms(self) -> int | None:
        return self._times[0] if self._times else None

    @property
    def next_key(self) -> bytes:
        return self._keys[self._times[0]][0]

    def add(self, due_ms: int, key: bytes) -> None:
        if (keys := self._keys.get(due_ms)) is None:
            self._keys[due_ms] = [key]
            heapq.heappush(self._times, due_ms)
        else:
            heapq.heappush(keys, key)
        self._count += 1

    def pop(self) -> tuple[int, bytes]:
        """The next, with any copies of it."""
        due_ms = self._times[0]
        keys = self._keys[due_ms]
        key = keys[0]
        while keys and keys[0] == key:
            heapq.heappop(keys)
            self._count -= 1
        if not keys:
            del self._keys[heapq.heappop(self._times)]
        return due_ms, key

    def thinned(self, wanted: Container[bytes]) -> "Timers":
        """Only the earliest of each wanted key."""
        thin, seen = Timers(), set()
        for due_ms, key in self:
            if key in wanted and key not in seen:
                seen.add(key)
                thin.add(due_ms, key)
        return thin
