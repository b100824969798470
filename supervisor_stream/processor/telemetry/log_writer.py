"""Writing log lines from a thread of their own, so that a pipe that nobody reads cannot stop verdicts."""

import logging
import os
import threading
from contextlib import suppress

MAX_WAITING_BYTES = 4 * 1024 * 1024
FLUSH_SECONDS = 0.1
_STDERR = 2


class LogWriter(logging.Handler):
    def __init__(self, descriptor: int = _STDERR) -> None:
        super().__init__()
        self._descriptor = descriptor
        self._changed = threading.Condition()
        self._waiting = bytearray()
        self._dropped = 0
        self._stalled = False
        threading.Thread(target=self._write_forever, name="log-writer", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            line = self.format(record)
        except Exception:  # logging's own fallback would print the arguments
            line = self._notice(f"A line from {record.pathname}:{record.lineno} could not be formatted.")
        with self._changed:
            if len(self._waiting) >= MAX_WAITING_BYTES:
                self._dropped += 1
                return
            if self._dropped:
                line = self._notice(f"{self._dropped} lines were dropped, because stderr was not read.") + "\n" + line
                self._dropped = 0
            self._waiting += f"{line}\n".encode()
            self._changed.notify_all()
        if record.levelno >= logging.ERROR:
            self.flush()  # the process may be about to exit without cleaning up

    def flush(self) -> None:
        """Wait briefly for the lines so far. Once that has failed, nothing waits until stderr has caught up."""
        with self._changed:
            if not self._stalled:
                self._stalled = not self._changed.wait_for(lambda: not self._waiting, FLUSH_SECONDS)

    def _notice(self, message: str) -> str:
        return self.format(logging.LogRecord(__name__, logging.WARNING, __file__, 0, message, None, None))

    def _write_forever(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
                chunk = bytes(self._waiting[:65_536])
            written = len(chunk)
            # Not through `sys.stderr`: Python aborts at exit if a daemon thread holds its lock.
            with suppress(OSError):
                written = os.write(self._descriptor, chunk)
            with self._changed:
                del self._waiting[:written]
                if not self._waiting:
                    self._stalled = False
                    self._changed.notify_all()
