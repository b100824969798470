"""Logs on stderr: JSON lines from the processor, and text from the programs that people watch.

A JSON line is ASCII, so nothing in it can start another line or drive a terminal. Bytes are never shown, nor is
the text of an exception that might quote an input, nor the objects that libraries put in their messages.
"""

import json
import logging
import os
import re
import sys
import threading
import traceback
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import PurePath
from typing import Any, Literal

import orjson
from opentelemetry import trace

from supervisor_stream.kafka import silence_client_logs
from supervisor_stream.kafka.errors import ClientError
from supervisor_stream.protocol import headers
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.text import shorten, visible
from supervisor_stream.service.settings import setting

MAX_TEXT_LENGTH = 4_000
REPEAT_SECONDS = 10
_MAX_ITEMS = 100
_MAX_DEPTH = 4
MAX_WAITING_BYTES = 4 * 1024 * 1024
FLUSH_SECONDS = 0.1
_STDERR = 2

_OURS = "supervisor_stream"
_NOISY = ("faust", "mode", "aiokafka", "kafka")
_STANDARD_FIELDS = frozenset(vars(logging.makeLogRecord({}))) | {"message", "asctime", "traceparent"}
_QUOTABLE_ERRORS = (SupervisorError, ClientError, OSError, ImportError)
_BYTES_LITERAL = re.compile(r"""\bb(?:'(?:[^'\\]|\\.)*(?:'|$)|"(?:[^"\\]|\\.)*(?:"|$))""")
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")


def log_as_text(level: int = logging.INFO, *, tracebacks: bool = True) -> None:
    """`level` is for our own messages. Libraries' begin at WARNING."""
    handler = logging.StreamHandler()
    usual = logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s")
    handler.setFormatter(usual if tracebacks else _MessageOnly())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger(_OURS).setLevel(level)
    silence_client_logs()


class _MessageOnly(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return visible(f"{self.formatTime(record)} {record.levelname} {record.getMessage()}", keep="\n")


def log_as_json() -> None:
    """Send all of this process's logging, warnings and uncaught exceptions to stderr as JSON. Safe to repeat."""
    root = logging.getLogger()
    writer = next((handler for handler in root.handlers if isinstance(handler, LogWriter)), None)
    if writer is None:
        writer = LogWriter()
        writer.setFormatter(JsonFormatter())
        writer.addFilter(_Repeats())
    root.handlers = [writer]
    name = setting("SUPERVISOR_LOG_LEVEL", Literal["debug", "info", "warning", "error"], "info")
    level = logging.getLevelNamesMapping()[name.upper()]
    logging.getLogger(_OURS).setLevel(level)
    # Below WARNING, Kafka's clients log whole requests, so no setting lets that through.
    root.setLevel(max(level, logging.WARNING))
    for library in _NOISY:
        logging.getLogger(library).setLevel(logging.WARNING if level == logging.DEBUG else logging.ERROR)
    logging.captureWarnings(True)
    sys.excepthook = lambda _kind, error, _traceback: _log_uncaught(error)
    threading.excepthook = lambda failure: _log_uncaught(failure.exc_value)


def _log_uncaught(error: BaseException | None) -> None:
    failure = None if error is None else (type(error), error, error.__traceback__)
    record = logging.LogRecord(_OURS, logging.CRITICAL, __file__, 0, "An exception was not caught.", None, failure)
    logging.getLogger().handle(record)  # even after `logging.disable`, which the processor calls as it ends


class _Repeats(logging.Filter):
    """Lets a library say the same thing once in a while: with a broker down, aiokafka says it ten times a second."""

    def __init__(self) -> None:
        super().__init__()
        self._last: dict[tuple[str, int, str], tuple[float, int]] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name.startswith(_OURS):
            return True
        key = record.name, record.lineno, str(record.msg)[:200]
        shown_at, held_back = self._last.get(key, (0.0, 0))
        if 0 <= record.created - shown_at < REPEAT_SECONDS:
            self._last[key] = shown_at, held_back + 1
            return False
        if len(self._last) >= 1_000:
            self._last.clear()
        self._last[key] = record.created, 0
        if held_back:
            record.repeats = held_back
        return True


class JsonFormatter(logging.Formatter):
    """`extra={"traceparent": ...}` gives a line its trace ids; otherwise the current span does."""

    def format(self, record: logging.LogRecord) -> str:
        ours = record.name.startswith(_OURS)
        line: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")[:-6] + "Z",
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": shorten(_message(record, ours), MAX_TEXT_LENGTH),
            **_trace_ids(record),
        }
        if record.exc_info and record.exc_info[1] is not None:
            line["exception"] = _exception(record.exc_info[1])
        for name, value in vars(record).items():
            if name not in _STANDARD_FIELDS and (ours or name == "repeats"):
                line.setdefault(name, _plain(value))
        return _ascii_json(line)


def _ascii_json(line: dict[str, Any]) -> str:
    """orjson cannot escape what is not ASCII, and refuses half a surrogate pair. `json` takes those rare lines."""
    with suppress(orjson.JSONEncodeError):
        if (text := orjson.dumps(line).decode()).isascii() and text.isprintable():
            return text
    return json.dumps(line, separators=(",", ":"))


def _message(record: logging.LogRecord, ours: bool) -> str:
    args = record.args or ()
    template = record.msg if isinstance(record.msg, str) else str(_plain(record.msg))
    try:
        message = template % (_plain(args) if isinstance(args, Mapping) else tuple(map(_plain, args))) if args else ""
    except (TypeError, ValueError, KeyError):
        message = ""
    message = message or template
    return message if ours else _scrubbed(message)


def _scrubbed(text: str) -> str:
    return _URL_CREDENTIALS.sub("", _BYTES_LITERAL.sub("<bytes>", text[: 2 * MAX_TEXT_LENGTH]))


def _plain(value: Any, depth: int = 0) -> Any:
    """A value as JSON can hold it. An object is shown by its type alone, since its `repr` may hold a record."""
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float):
        return value if value - value == 0 else str(value)
    if isinstance(value, str | Decimal | PurePath | datetime):
        return shorten(str(value), MAX_TEXT_LENGTH)
    if isinstance(value, bytes | bytearray | memoryview):
        return f"<{len(value)} bytes>"
    if isinstance(value, BaseException):
        return _summary(value)
    if depth < _MAX_DEPTH and isinstance(value, Mapping):
        return {str(_plain(key)): _plain(item, depth + 1) for key, item in list(value.items())[:_MAX_ITEMS]}
    if depth < _MAX_DEPTH and isinstance(value, list | tuple | set | frozenset):
        return [_plain(item, depth + 1) for item in list(value)[:_MAX_ITEMS]]
    return f"<{type(value).__name__}>"


def _summary(error: BaseException) -> str:
    name = type(error).__name__
    text = _scrubbed(str(error)) if isinstance(error, _QUOTABLE_ERRORS) else ""
    return shorten(f"{name}: {text}", MAX_TEXT_LENGTH) if text else name


def _exception(error: BaseException, depth: int = 0) -> dict[str, Any]:
    frames = list(traceback.walk_tb(error.__traceback__))[-30:]
    found: dict[str, Any] = {
        "error": _summary(error),
        "stack": [f"{frame.f_code.co_filename}:{line} in {frame.f_code.co_name}" for frame, line in frames],
    }
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    if cause is not None and depth < _MAX_DEPTH:
        found["cause"] = _exception(cause, depth + 1)
    return found


def _trace_ids(record: logging.LogRecord) -> dict[str, str]:
    given = getattr(record, "traceparent", None)
    if isinstance(given, str) and headers.traceparent(given.encode(errors="replace")):
        return {"trace_id": given[3:35], "span_id": given[36:52]}
    context = trace.get_current_span().get_span_context()
    return {"trace_id": f"{context.trace_id:032x}", "span_id": f"{context.span_id:016x}"} if context.is_valid else {}


class LogWriter(logging.Handler):
    """Writes from a thread of its own, so that a pipe that nobody reads cannot stop verdicts."""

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
