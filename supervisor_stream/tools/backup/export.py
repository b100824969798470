"""`state export`, and its file: JSON Lines with a header, one line for each entry, and a trailer with their hash."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO, Literal

import msgspec
from msgspec import Raw, Struct

from supervisor_stream.core.entries import PARTITION_KEY, kind_and_tenant
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.processor.checkpoint import Checkpoint
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import EVERY_TENANT
from supervisor_stream.tools.backup.partitions import StateReader, StoredPartition, reading_state

EXPORT_FORMAT = 1
_TRIES = 3


class StateExportHeader(Struct, kw_only=True):
    format: Literal["supervisor-stream state"]
    v: int
    exported_at: datetime
    prefix: str
    partitions: int
    processors: int = 0
    """How many were running. If any, the export is a backup, and not the last word."""


class ExportedEntry(Struct, omit_defaults=True, gc=False):
    key: str = ""
    value: Raw = msgspec.field(default_factory=Raw)
    partition: int | None = None
    """Whose copy this is, of an entry that every partition has. Early exports do not say."""
    checkpoint: Checkpoint | None = None
    """Beside a partition's own entry: which inputs its state reflects."""
    sha256: str | None = None
    """Only in the trailer: of every byte before it."""


@dataclass(slots=True)
class StateExport:
    header: StateExportHeader
    lines: list[ExportedEntry]
    sha256: str


_read_line = msgspec.json.Decoder(ExportedEntry).decode


class ExportWriter:
    def __init__(self, file: BinaryIO, header: StateExportHeader) -> None:
        self._file, self._hash = file, hashlib.sha256()
        self._write(header)

    def add(self, partition: int, data: dict[bytes, bytes], checkpoint: Checkpoint | None) -> None:
        for key, value in data.items():
            line = ExportedEntry(key.decode(), Raw(value))
            if kind_and_tenant(key)[1] == EVERY_TENANT:
                line.partition, line.checkpoint = partition, checkpoint if key == PARTITION_KEY else None
            self._write(line)

    def seal(self) -> None:
        self._write({"sha256": self._hash.hexdigest()})

    def _write(self, line: StateExportHeader | ExportedEntry | dict[str, str]) -> None:
        encoded = msgspec.json.encode(line) + b"\n"
        self._hash.update(encoded)
        self._file.write(encoded)


def read_export(path: Path) -> StateExport:
    """Nothing is returned of a file that is not whole."""
    try:
        with path.open("rb") as file:
            # A checkout or an editor may have changed the line ends, which changes no entry.
            return _read(path, (line.removeprefix(b"\xef\xbb\xbf").strip() + b"\n" for line in file))
    except OSError as error:
        raise SupervisorError(f"Cannot read {path}: {error.strerror}.") from None


def _read(path: Path, lines: Iterator[bytes]) -> StateExport:
    def damaged(how: str) -> SupervisorError:
        return SupervisorError(f"{path} {how}. Nothing was written.", fix="use a whole file from `state export`")

    first = next(lines, b"")
    try:
        header = msgspec.json.decode(first, type=StateExportHeader)
    except ValueError:
        raise damaged("is not an export of the state") from None
    if header.v > EXPORT_FORMAT:
        raise SupervisorError(f"{path} is in format {header.v}.", fix="import it with the newer release that wrote it")

    digest = hashlib.sha256(first)
    entries: list[ExportedEntry] = []
    for number, text in enumerate(lines, 2):
        try:
            line = _read_line(text)
        except (ValueError, RecursionError):
            raise damaged(f"is damaged or cut short at line {number:,}") from None
        if not line.key or not line.value:
            if line.sha256 != digest.hexdigest():
                raise damaged("has been changed since it was exported")
            if any(rest.strip() for rest in lines):
                raise damaged(f"goes on after its last line, {number:,}")
            return StateExport(header, entries, digest.hexdigest())
        digest.update(text)
        entries.append(line)
    raise damaged("is cut short: its last line is missing")


@dataclass(slots=True)
class Exported:
    entries: int
    partitions: int
    processors: int
    unjudged: bool = False
    """Whether inputs were waiting, which a move would leave behind."""


async def export_state(connection: Connection, file: BinaryIO) -> Exported:
    async with reading_state(connection) as reader:
        done = Exported(0, reader.partitions, await reader.processors())
        header = StateExportHeader(
            format="supervisor-stream state",
            v=EXPORT_FORMAT,
            exported_at=datetime.now(UTC),
            prefix=connection.prefix,
            partitions=reader.partitions,
            processors=done.processors,
        )
        writer = ExportWriter(file, header)
        for partition in range(reader.partitions):
            found = await _whole(reader, partition)
            data, checkpoint = found.state.data, found.state.checkpoint
            writer.add(partition, data, checkpoint)
            done.entries += len(data)
            done.unjudged |= found.ends != (checkpoint.offsets if checkpoint else found.starts)
        if not done.processors and await reader.processors():
            raise SupervisorError("A processor started during the export.", fix="export again")
        writer.seal()
        return done


async def _whole(reader: StateReader, partition: int) -> StoredPartition:
    """Beside a running processor, compaction may remove a record before we reach it, so a gap is read again."""
    for _ in range(_TRIES):
        found = await reader.read_and_check(partition)
        if found.state_loss is None:
            return found
    assert found.state_loss is not None
    raise found.state_loss
