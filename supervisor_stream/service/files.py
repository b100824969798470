"""A file that a program follows while it runs. Half a file may well load, so only a finished one is handed over."""

import asyncio
import os
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from supervisor_stream.kafka.clock import BrokerClock, steady_ms
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.service.background import off_loop
from supervisor_stream.service.writers import Writers

T = TypeVar("T")

POLL_S = 0.5
QUIET_MS = 5_000
"""How long a file must stand still where nothing tells whether it is open for writing."""
# More than any file that loads, so that a wrong path cannot fill the memory.
_MAX_FILE_BYTES = 8 * 1024 * 1024
# Some file systems round a time down to two seconds.
_ROUNDING_MS = 2_000


class _Version(NamedTuple):
    """With the time, since writing the same text again is a change too."""

    content: bytes
    modified_ns: int


class Written:
    """When a version was written. A file's time comes from its machine's clock, which may be wrong or jump."""

    def __init__(self, modified_ms: int | None, unwatched_ms: int | None) -> None:
        """Made when the version is first seen, `unwatched_ms` after the look before, if there was one."""
        self.seen_ms = steady_ms()
        self._modified_ms = modified_ms
        self.age_ms = 0 if modified_ms is None else time.time_ns() // 1_000_000 - modified_ms
        """When it was seen, by this machine's clock."""
        self._witnessed = unwatched_ms is not None and 0 <= self.age_ms <= unwatched_ms + _ROUNDING_MS
        self._at_ms: int | None = None

    def at_ms(self, clock: BrokerClock) -> int:
        """In the broker's time. A time in the future counts as when it was first seen, and stays that."""
        if self._at_ms is None:
            self._at_ms = seen_ms = clock.now_ms() - (steady_ms() - self.seen_ms)
            if self._modified_ms is not None:
                # What was written under our eyes is new, however slow the clock that dated it.
                earliest_ms = seen_ms - self.age_ms if self._witnessed else 0
                self._at_ms = min(max(self._modified_ms, earliest_ms), seen_ms)
        return self._at_ms


class WatchedFile:
    """It looks through the path each time, which sees every way of replacing a file, a swap of symlinks too."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._writers = Writers(path)
        self._seen: _Version | None = None
        self._written = Written(None, None)
        self._looked_ms: int | None = None
        self._loaded: list[_Version | None] = []
        """Empty until the first load."""

    async def next(self, load: Callable[[], T], on_open: Callable[[], None]) -> tuple[T | SupervisorError, Written]:
        """Wait for a finished version that has not been loaded, and `load` it on a thread. A refusal is returned.

        `on_open` is called once if a writer is found to hold it open. A path that is no regular file is loaded
        unread, since a pipe can be read only once, and the loader has the words for a file that is missing.
        """
        told = False
        while True:
            if self._looked_ms is not None:
                await asyncio.sleep(POLL_S)
            first = self._looked_ms is None
            # A script may close a file between the parts that it appends, so a change must also stand still.
            if (await off_loop(self._changed) and not first) or self._loaded == [self._seen]:
                continue
            writing = False if self._seen is None else await off_loop(self._writers.any)
            if writing and not told:
                told = True
                on_open()
            if writing or (writing is None and not self._quiet()):
                continue
            result: T | SupervisorError
            try:
                result = await off_loop(load)
            except SupervisorError as refusal:
                result = refusal
            if not await off_loop(self._changed):
                self._loaded = [self._seen]
                self._writers.forget()
                return result, self._written

    def _quiet(self) -> bool:
        # Only the first version can have stood still before we looked.
        before_ms = 0 if self._loaded else max(0, self._written.age_ms)
        return before_ms + steady_ms() - self._written.seen_ms >= QUIET_MS

    def _changed(self) -> bool:
        unwatched_ms = None if self._looked_ms is None else steady_ms() - self._looked_ms
        self._looked_ms = steady_ms()
        self._writers.watch()
        before, self._seen = self._seen, self._read()
        if self._seen != before:
            self._written = Written(self._seen.modified_ns // 1_000_000 if self._seen else None, unwatched_ms)
        return self._seen != before

    def _read(self) -> _Version | None:
        if not os.path.isfile(self.path):
            return None
        try:
            with open(self.path, "rb") as file:
                return _Version(file.read(_MAX_FILE_BYTES), os.fstat(file.fileno()).st_mtime_ns)
        except OSError:
            return None
