"""Text as people save it: UTF-8, UTF-16 or UTF-32, with or without a byte-order mark, and any line ends."""

import codecs
import io
import os
from collections.abc import Iterator
from typing import IO

from supervisor_stream.policy.diagnostics import PolicyError, Report

MAX_FILE_BYTES = 512 * 1024
"""A policy travels whole in one Kafka record, which holds 1 MB by default."""
MAX_LINE_BYTES = 4 * 1024 * 1024
_CHUNK_BYTES = 64 * 1024
# UTF-32 comes first, because its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


def detect_encoding(head: bytes) -> str:
    """By the mark, else by where the zeros are: YAML and JSON start with an ASCII character."""
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    match [byte == 0 for byte in head[:4]]:
        case [True, True, True, False]:
            return "utf-32-be"
        case [False, True, True, True]:
            return "utf-32-le"
        case [True, False, *_]:
            return "utf-16-be"
        case [False, True, *_]:
            return "utf-16-le"
    return "utf-8"


def normalize(text: str) -> str:
    """With LF line ends and no byte-order mark."""
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def decode(data: bytes, name: str) -> str:
    """Normalized text. A legacy encoding is refused, since a wrong guess would change names silently."""
    encoding = detect_encoding(data)
    try:
        return normalize(data.decode(encoding))
    except UnicodeDecodeError as error:
        line = normalize(data[: error.start].decode(encoding, "replace")).count("\n") + 1
        raise _undecodable(name, line, encoding, error) from None


def read_text(path: str | os.PathLike[str], max_bytes: int = MAX_FILE_BYTES) -> str:
    """A whole file, decoded. Raises `PolicyError` if it cannot be read or is over `max_bytes` as UTF-8."""
    name = os.fspath(path)
    most_bytes = 4 * max_bytes + 4  # The same text as UTF-32, with a mark.
    try:
        with open(path, "rb") as file:
            data = file.read(most_bytes + 1)
    except OSError as error:
        message = f"the file cannot be read: {error.strerror or error}"
        raise Report(name).fatal(1, "unreadable-file", message, "check the path and its permissions") from None
    if len(data) > most_bytes:
        raise _too_large(name, max_bytes)
    text = decode(data, name)
    check_size(text, name, max_bytes)
    return text


def check_size(text: str, name: str, max_bytes: int = MAX_FILE_BYTES) -> None:
    if len(text) > max_bytes or len(text.encode(errors="replace")) > max_bytes:
        raise _too_large(name, max_bytes)


def read_lines(stream: IO[bytes], name: str, max_line_bytes: int = MAX_LINE_BYTES) -> Iterator[tuple[int, bytes]]:
    """Each line that is not blank, with its number, as UTF-8 without its line end, as soon as it has arrived.

    A UTF-8 stream is not validated, so that one bad line need not cost the caller the others. A line over
    the limit is cut to `max_line_bytes + 1` bytes, which keeps memory bounded and lets the caller tell.
    """
    number = 0
    pending = bytearray()
    after_cr = False
    try:
        for chunk in _utf8_chunks(stream):
            # A CRLF may be split between two chunks.
            pieces = (chunk.removeprefix(b"\n") if after_cr else chunk).splitlines(keepends=True)
            after_cr = chunk.endswith(b"\r")
            for piece in pieces:
                pending += piece.rstrip(b"\r\n")[: max_line_bytes + 1 - len(pending)]
                if piece.endswith((b"\n", b"\r")):
                    number += 1
                    yield from _unless_blank(number, bytes(pending), max_line_bytes)
                    pending.clear()
    except UnicodeDecodeError as error:
        raise _undecodable(name, number + 1, error.encoding, error) from None
    yield from _unless_blank(number + 1, bytes(pending), max_line_bytes)


def _unless_blank(number: int, line: bytes, max_line_bytes: int) -> Iterator[tuple[int, bytes]]:
    # Files joined with `cat` have a mark at each joint.
    if len(line) > max_line_bytes or (line := line.removeprefix(codecs.BOM_UTF8)).strip():
        yield number, line


def _utf8_chunks(stream: IO[bytes]) -> Iterator[bytes]:
    # `read` would wait for a full chunk, and hold up lines that a pipe has already delivered.
    read = stream.read1 if isinstance(stream, io.BufferedIOBase) else stream.read
    chunk = b""
    while len(chunk) < 4 and (more := read(_CHUNK_BYTES)):
        chunk += more
    encoding = detect_encoding(chunk)
    decoder = codecs.getincrementaldecoder(encoding)()
    while chunk:
        try:
            if converted := chunk if encoding == "utf-8" else decoder.decode(chunk).encode():
                yield converted
        except UnicodeDecodeError as error:
            yield error.object[: error.start].decode(encoding).encode()
            raise
        chunk = read(_CHUNK_BYTES)
    decoder.decode(b"", final=True)


def _undecodable(name: str, line: int, encoding: str, error: UnicodeDecodeError) -> PolicyError:
    cause = "it may be Windows-1252 or Latin-1" if encoding == "utf-8" else error.reason
    message = f"the file is not valid {encoding.upper()} at byte 0x{error.object[error.start]:02X}: {cause}"
    return Report(name).fatal(line, "encoding", message, "save it as UTF-8")


def _too_large(name: str, max_bytes: int) -> PolicyError:
    message = f"the file is over the limit of {max_bytes // 1024:,} KiB"
    return Report(name).fatal(1, "too-large", message, "shorten it: globs and YAML anchors remove repetition")
