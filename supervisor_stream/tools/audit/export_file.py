"""The JSON Lines export: a header, one line for each record, and a trailer that counts them.

A line holds the record's exact bytes, so that its hash and signature still hold.
"""

import stat
from collections.abc import AsyncGenerator, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, Literal

import msgspec
from msgspec import Raw, Struct

from supervisor_stream.protocol.codec import decoder, encode
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import Record, Time
from supervisor_stream.tools.audit.log import BrokenExport, Extent, Progress, Stored

EXPORT_FORMAT = 1
MAX_PARTITIONS = 100_000
_MAX_LINE_BYTES = 8 * 1024 * 1024
_LINES_AT_ONCE = 1_000


class AuditExportHeader(Extent, kw_only=True):
    format: Literal["supervisor-stream-audit"]
    version: int
    exported_at: Time


class _HeaderStart(Struct):
    format: Literal["supervisor-stream-audit"]
    version: int


class _Line(Record, kw_only=True):
    partition: int
    offset: int
    generation: str | None = None
    signature: str | None = None
    omitted: int = 0
    redacted: bool = False
    record: Raw = Raw()
    base64: bytes | None = None
    """In place of `record`, for bytes that are not one line of JSON."""


class _Trailer(Struct):
    end: Literal[True]
    records: int
    by_partition: list[int]


_read_line = decoder(_Line).decode
_read_json = decoder(Raw).decode


class JsonLinesWriter:
    def __init__(self, file: BinaryIO, header: AuditExportHeader) -> None:
        self._file = file
        self._counts = [0] * header.partitions
        file.write(encode(header) + b"\n")

    def write(self, records: list[Stored]) -> None:
        for stored in records:
            line = _Line(
                partition=stored.partition,
                offset=stored.offset,
                generation=stored.generation.decode("latin-1") if stored.generation else None,
                signature=stored.signature.decode("latin-1") if stored.signature else None,
                omitted=stored.omitted,
                redacted=stored.redacted,
            )
            if _fits_on_a_line(stored.value):
                line.record = Raw(stored.value)
            else:
                line.base64 = stored.value
            self._file.write(encode(line) + b"\n")
            self._counts[stored.partition] += 1

    def close(self) -> None:
        self._file.write(encode(_Trailer(True, sum(self._counts), self._counts)) + b"\n")


def _fits_on_a_line(value: bytes) -> bool:
    try:
        return "\n" not in value.decode() and len(_read_json(value)) == len(value)
    except (ValueError, RecursionError):
        return False


class ExportFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.name = f"the export {path}"

    async def extent(self) -> Extent:
        with self._open() as file:
            return self._header(file)

    async def read(
        self, partitions: Sequence[int] | None = None, *, containing: bytes = b"", progress: Progress | None = None
    ) -> AsyncGenerator[list[Stored], None]:
        """Raises `BrokenExport` only after it has given all that it can read."""
        with self._open() as file:
            size, count = self._path.stat().st_size, 0
            for records in _in_lists(self._records(file)):
                if partitions is None or records[0].partition in partitions:
                    if found := [stored for stored in records if containing in stored.value] if containing else records:
                        yield found
                    count += len(found)
                if progress:
                    progress(file.tell() / size, count)

    def _open(self) -> BinaryIO:
        try:
            if not stat.S_ISREG(self._path.stat().st_mode):
                raise SupervisorError(f"{self._path} is not a file.", fix="save the export to a file first")
            return self._path.open("rb", buffering=1 << 20)
        except OSError as error:
            raise SupervisorError(f"Cannot read {self._path}: {error.strerror}.") from None

    def _header(self, file: BinaryIO) -> AuditExportHeader:
        line = file.readline(_MAX_LINE_BYTES).removeprefix(b"\xef\xbb\xbf")
        if not line.endswith(b"\n") and b'{"prefix":'.startswith(line[:10]):
            raise BrokenExport(f"{self._path} is truncated: it ends before its header does.", truncated=True)
        try:
            if (version := decoder(_HeaderStart).decode(line).version) > EXPORT_FORMAT:
                raise SupervisorError(f"{self._path} has format {version}.", fix="upgrade supervisor-stream")
            header = decoder(AuditExportHeader).decode(line)
            if 0 < header.partitions <= MAX_PARTITIONS:
                return header
        except (ValueError, RecursionError):
            pass
        if line.startswith(b"\x1f\x8b"):
            raise SupervisorError(f"{self._path} is compressed.", fix="gunzip it first")
        raise SupervisorError(
            f"{self._path} does not start with the header of an audit export.",
            fix="use the JSON Lines that `supervisor-stream audit export` wrote; CSV cannot be read back",
        )

    def _records(self, file: BinaryIO) -> Iterator[Stored]:
        counts, number, damage = [0] * self._header(file).partitions, 1, None
        while text := file.readline(_MAX_LINE_BYTES):
            number += 1
            try:
                line = _read_line(text)
            except (ValueError, RecursionError):
                if (trailer := _trailer(text)) is not None:
                    break
                if text.strip():
                    damage = damage or f"line {number:,} is unreadable"
                continue
            if not 0 <= line.partition < len(counts):
                damage = damage or f"line {number:,} is from partition {line.partition}, which does not exist"
                continue
            counts[line.partition] += 1
            generation = line.generation.encode() if line.generation else None
            signature = line.signature.encode() if line.signature else None
            value = line.base64 or bytes(line.record)
            yield Stored(line.partition, line.offset, value, generation, signature, line.omitted, line.redacted)
        else:
            message = f"{self._path} is truncated: it ends at line {number:,}, with no trailer."
            raise BrokenExport(message, truncated=True)
        if damage := damage or _disagreement(trailer, counts, file):
            raise BrokenExport(f"{self._path} is damaged: {damage}.", truncated=False)


def _trailer(text: bytes) -> _Trailer | None:
    try:
        return msgspec.json.decode(text, type=_Trailer)
    except (ValueError, RecursionError):
        return None


def _disagreement(trailer: _Trailer, counts: list[int], rest: BinaryIO) -> str | None:
    if rest.read(_MAX_LINE_BYTES).strip():
        return "it goes on after its trailer"
    if trailer.records != sum(counts):
        return f"its trailer counts {trailer.records:,} records, but it holds {sum(counts):,}"
    return None if trailer.by_partition == counts else "its trailer's counts by partition are not those of its records"


def _in_lists(records: Iterator[Stored]) -> Iterator[list[Stored]]:
    gathered: list[Stored] = []
    size_bytes = 0
    try:
        for stored in records:
            full = len(gathered) == _LINES_AT_ONCE or size_bytes > _MAX_LINE_BYTES
            if gathered and (full or stored.partition != gathered[0].partition):
                yield gathered
                gathered, size_bytes = [], 0
            gathered.append(stored)
            size_bytes += len(stored.value)
    except BrokenExport:
        if gathered:
            yield gathered
        raise
    if gathered:
        yield gathered
