"""`state export`."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import BinaryIO

from supervisor_stream.kafka.connection import Connection
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.tools.backup.file import EXPORT_FORMAT, ExportWriter, Header
from supervisor_stream.tools.backup.partitions import StateReader, StoredPartition, reading_state

_TRIES = 3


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
        header = Header(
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
