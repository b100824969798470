"""A file or a pipe whose beginning can be read twice, so that a replay can look ahead for its first time."""

import io
import os
import select
import time
from collections import deque
from collections.abc import Callable
from typing import IO, Any

# A pipe cannot be rewound, so what is read ahead is kept, and nothing is printed meanwhile.
_AHEAD_BYTES = 32 * 1024 * 1024
_PATIENCE_S = 1.0


class Source(io.RawIOBase):
    def __init__(self, stream: IO[bytes], before_read: Callable[["Source"], None]) -> None:
        self._stream = stream
        self._before_read = before_read
        self._read: Callable[[int], bytes] = getattr(stream, "read1", stream.read)
        self._origin = stream.tell() if stream.seekable() else None
        self._kept: deque[bytes] = deque()
        self._patience_s = _PATIENCE_S
        self._looking_ahead = True
        self._ended = False
        self.read_bytes = 0
        self.size_bytes: int | None = None
        if self._origin is not None:
            self.size_bytes = stream.seek(0, os.SEEK_END) - self._origin
            stream.seek(self._origin)

    def isatty(self) -> bool:
        return self._stream.isatty()

    def rewind(self) -> None:
        self._looking_ahead, self.read_bytes = False, 0
        if self._origin is not None:
            self._stream.seek(self._origin)
            self._ended = False

    def read(self, size: int = -1, /) -> Any:
        """While looking ahead, a pipe seems to end once it has kept us waiting, or has given all that can be kept."""
        keeping = self._looking_ahead and self._origin is None
        if not self._looking_ahead:
            self._before_read(self)
        if self._kept and not self._looking_ahead:
            chunk = self._kept.popleft()
        elif self._ended or (keeping and self._kept and (self.read_bytes >= _AHEAD_BYTES or not self._has_more())):
            chunk = b""
        else:
            chunk = self._read(size)
            self._ended = not chunk
            if keeping:
                self._kept.append(chunk)
        self.read_bytes += len(chunk)
        return chunk

    def _has_more(self) -> bool:
        started_s = time.monotonic()
        try:
            ready, _, _ = select.select([self._stream], [], [], max(self._patience_s, 0))
        except (OSError, ValueError):  # Windows cannot wait on a pipe
            return True
        self._patience_s -= time.monotonic() - started_s
        return bool(ready)
