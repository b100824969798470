"""The export: JSON Lines with a header, one line for each entry, and a trailer that seals them."""

import hashlib
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import BinaryIO, Literal

import msgspec
from msgspec import Raw, Struct

from supervisor_stream.protocol.errors import SupervisorError

EXPORT_FORMAT = 1


class Header(Struct, kw_only=True):
    format: Literal["supervisor-stream state"]
    v: int
    exported_at: datetime
    prefix: str
    partitions: int


class _Line(Struct, omit_defaults=True):
    key: str | None = None
    value: Raw | msgspec.UnsetType = msgspec.UNSET
    sha256: str | None = None
    """Only in the trailer: of every byte before it."""


_read_line = msgspec.json.Decoder(_Line).decode


class ExportWriter:
    def __init__(self, file: BinaryIO, header: Header) -> None:
        self._file, self._hash = file, hashlib.sha256()
        self._write(header)

    def add(self, key: bytes, value: bytes) -> None:
        self._write(_Line(key.decode(), Raw(value)))

    def seal(self) -> None:
        self._write(_Line(sha256=self._hash.hexdigest()))

    def _write(self, line: Header | _Line) -> None:
        encoded = msgspec.json.encode(line) + b"\n"
        self._hash.update(encoded)
        self._file.write(encoded)


def read_export(path: Path) -> tuple[Header, list[tuple[bytes, bytes]], str]:
    """The header, the entries and the file's hash. Nothing is returned of a file that is not whole."""
    try:
        with path.open("rb") as file:
            # A checkout or an editor may have changed the line ends, which changes no entry.
            return _read(path, (line.removeprefix(b"\xef\xbb\xbf").strip() + b"\n" for line in file))
    except OSError as error:
        raise SupervisorError(f"Cannot read {path}: {error.strerror}.") from None


def _read(path: Path, lines: Iterator[bytes]) -> tuple[Header, list[tuple[bytes, bytes]], str]:
    def damaged(how: str) -> SupervisorError:
        return SupervisorError(f"{path} {how}. Nothing was written.", fix="use a whole file from `state export`")

    first = next(lines, b"")
    try:
        header = msgspec.json.decode(first, type=Header)
    except ValueError:
        raise damaged("is not an export of the state") from None
    if header.v > EXPORT_FORMAT:
        raise SupervisorError(f"{path} is in format {header.v}.", fix="import it with the newer release that wrote it")

    digest = hashlib.sha256(first)
    entries: list[tuple[bytes, bytes]] = []
    for number, text in enumerate(lines, 2):
        try:
            line = _read_line(text)
        except (ValueError, RecursionError):
            raise damaged(f"is damaged or cut short at line {number:,}") from None
        if line.key is None or not isinstance(line.value, Raw):
            if line.sha256 != digest.hexdigest():
                raise damaged("has been changed since it was exported")
            if any(rest.strip() for rest in lines):
                raise damaged(f"goes on after its last line, {number:,}")
            return header, entries, digest.hexdigest()
        digest.update(text)
        entries.append((line.key.encode(), bytes(line.value)))
    raise damaged("is cut short: its last line is missing")
