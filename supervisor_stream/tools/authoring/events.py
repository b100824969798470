"""Reading an events file or pipe. Only the envelope of a line is read here: a value reaches the core byte for byte."""

import io
import json
import os
import re
import select
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

import msgspec
from msgspec import Raw

from supervisor_stream.core.replay import clock_time
from supervisor_stream.policy.diagnostics import PolicyError, Report, listing, quote, respell
from supervisor_stream.policy.yaml_reader import encoding_error
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.errors import SupervisorError

MAX_LINE_BYTES = 4 * 1024 * 1024
_CHUNK_BYTES = 64 * 1024
_ENVELOPE = ("at", "topic", "value")
_OF_A_PROPOSAL = ("actions", "agent", "op", "id")
_read_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_TEXT_FIELD = rb'"(?:at|topic)"\s*:\s*"[^"\\]{0,100}"'
# An envelope that is whole although its value is not JSON, as when Python has written NaN.
_AROUND_BAD_VALUE = re.compile(
    rb'(\s*\{\s*(?:%b\s*,\s*){0,2}"value"\s*:)(.*?)((?:,\s{0,9}%b\s{0,9}){0,2}\})' % (_TEXT_FIELD, _TEXT_FIELD),
    re.DOTALL,
)

# A pipe cannot be rewound, so what is read ahead is kept, and nothing is printed meanwhile.
_AHEAD_BYTES = 32 * 1024 * 1024
_PATIENCE_S = 1.0


class ReplayEvent(NamedTuple):
    at_ms: int | None
    topic: str | None
    """None for a line that only moves the clock."""
    value: bytes


def read_event(line: bytes, file: str, number: int) -> ReplayEvent:
    """Whatever is not an envelope is a proposal, for the core to judge. Raises `PolicyError` for a broken envelope."""

    def broken(message: str, fix: str) -> PolicyError:
        return Report(file).fatal(number, "bad-event", message, fix)

    fields = _fields(line)
    if fields.keys().isdisjoint(_ENVELOPE):
        return ReplayEvent(None, topics.PROPOSALS, line)
    try:
        at_ms = None if fields.get("at", b"null") == b"null" else clock_time(_text(fields["at"]))
    except SupervisorError as error:
        raise broken(f"`at`: {error.message}", error.fix or "") from None
    if "actions" in fields or ("value" not in fields and "topic" not in fields and fields.keys() & _OF_A_PROPOSAL):
        return ReplayEvent(at_ms, topics.PROPOSALS, line)

    for key in fields:
        if key not in _ENVELOPE:
            fix = respell(key, set(_ENVELOPE) - fields.keys(), "put the record under `value`")
            raise broken(f"{quote(key)} is not one of {listing(_ENVELOPE)}", fix)
        spelt = f'"{key}"'.encode()
        if line.count(spelt) - sum(value.count(spelt) for value in fields.values()) > 1:
            raise broken(f"{quote(key)} is given twice", "put each event on a line of its own")
    if fields.keys() == {"at"}:
        return ReplayEvent(at_ms, None, b"")
    if "value" not in fields:
        raise broken("it has a `topic` and no `value`", "put the record under `value`")
    if "topic" not in fields:
        raise broken("it has a `value` and no `topic`", f"add `topic`, as one of {listing(topics.INPUTS)}")
    if (topic := _text(fields["topic"])) not in topics.INPUTS:
        fix = respell(topic, topics.INPUTS, f"use one of {listing(topics.INPUTS)}", 0.7)
        raise broken(f"{quote(topic)} is not a topic that the processor reads", fix)
    return ReplayEvent(at_ms, topic, fields["value"])


def _fields(line: bytes) -> dict[str, bytes]:
    try:
        return {key: bytes(value) for key, value in _read_fields(line).items()}
    except (ValueError, RecursionError):
        found = _AROUND_BAD_VALUE.fullmatch(line.rstrip())
    if found is None or b'"topic"' not in found[1] + found[3]:
        return {}
    try:
        around = _read_fields(found[1] + b"0" + found[3])
    except ValueError:
        return {}
    return {key: bytes(value) for key, value in around.items()} | {"value": found[2].strip()}


def _text(raw: bytes) -> str:
    try:
        return msgspec.json.decode(raw, type=str)
    except (ValueError, RecursionError):
        return raw[:200].decode(errors="replace")


class EventStream(io.RawIOBase):
    """A file or a pipe whose beginning can be read twice, so that a replay can look ahead for its first time."""

    def __init__(self, stream: IO[bytes], before_read: Callable[["EventStream"], None]) -> None:
        self._stream = stream
        self._before_read = before_read
        self._read: Callable[[int], bytes] = getattr(stream, "read1", stream.read)
        self._origin = stream.tell() if stream.seekable() else None
        self._kept: deque[bytes] = deque()
        self._unread = io.BytesIO()
        self._patience_s = _PATIENCE_S
        self._looking_ahead = True
        self._ended = self._gave_up = False
        self.read_bytes = 0
        self.size_bytes: int | None = None
        if self._origin is not None:
            self.size_bytes = stream.seek(0, os.SEEK_END) - self._origin
            stream.seek(self._origin)

    def isatty(self) -> bool:
        return self._stream.isatty()

    def rewind(self) -> None:
        self._looking_ahead, self.read_bytes, self._unread = False, 0, io.BytesIO()
        if self._origin is not None:
            self._stream.seek(self._origin)
            self._ended = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any, /) -> int:
        if size := self._unread.readinto(buffer):
            return size
        self._unread = io.BytesIO(self._next_chunk())
        return self._unread.readinto(buffer)

    def _next_chunk(self) -> bytes:
        """While looking ahead, a pipe seems to end once it has kept us waiting, or has given all that can be kept."""
        keeping = self._looking_ahead and self._origin is None
        if not self._looking_ahead:
            self._before_read(self)
        if keeping and self._kept and not self._ended:
            self._gave_up = self._gave_up or self.read_bytes >= _AHEAD_BYTES or not self._has_more()
        if self._kept and not self._looking_ahead:
            chunk = self._kept.popleft()
        elif self._ended or (keeping and self._gave_up):
            chunk = b""
        else:
            chunk = self._read(_CHUNK_BYTES)
            # The first four bytes tell the encoding, so they must arrive together.
            while 0 < self.read_bytes + len(chunk) < 4 and (more := self._read(_CHUNK_BYTES)):
                chunk += more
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


def read_lines(stream: EventStream, name: str, max_line_bytes: int = MAX_LINE_BYTES) -> Iterator[tuple[int, bytes]]:
    """Each line that is not blank, with its number, as UTF-8 without its line end, as soon as it has arrived.

    Bad UTF-8 is passed on as it is, so that one bad line need not cost the caller the others. A line over
    the limit is cut to `max_line_bytes + 1` bytes, which keeps memory bounded and lets the caller tell.
    """
    buffered = io.BufferedReader(stream)
    encoding = json.detect_encoding(buffered.peek(4))
    text = io.TextIOWrapper(buffered, encoding, "surrogateescape" if encoding.startswith("utf-8") else "strict")
    number = 0
    try:
        while start := text.readline(max_line_bytes + 2):
            end = start
            while end and not end.endswith("\n"):
                end = text.readline(_CHUNK_BYTES)
            number += 1
            # Files joined with `cat` have a byte-order mark at each joint.
            line = start.removeprefix("\ufeff").removesuffix("\n").encode(errors="surrogateescape")
            if len(line) > max_line_bytes or line.strip():
                yield number, line[: max_line_bytes + 1]
    except UnicodeDecodeError as error:
        raise encoding_error(name, error, number) from None
    finally:
        text.detach().detach()  # or they would close the stream, which is read twice
