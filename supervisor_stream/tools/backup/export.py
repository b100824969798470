"""`state export`."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import BinaryIO

from supervisor_stream.kafka.connection import Connection
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.tools.backup.file import EXPORT_FORMAT, ExportWriter, Header
from supervisor_stream.tools.backup.survey import Holdings, Survey, surveying

_TRIES = 3


@dataclass(slots=True)
class Exported:
    entries: int
    partitions: int
    processors: int
    unjudged: bool = False
    """Whether inputs were waiting, which a move would leave behind."""


async def export_state(connection: Connection, file: BinaryIO) -> Exported:
    async with surveying(connection) as survey:
        done = Exported(0, survey.partitions, await survey.processors())
        header = Header(
            format="supervisor-stream state",
            v=EXPORT_FORMAT,
            exported_at=datetime.now(UTC),
            prefix=connection.prefix,
            partitions=survey.partitions,
            processors=done.processors,
        )
        writer = ExportWriter(file, header)
        for partition in range(survey.partitions):
            found = await _whole(survey, partition)
            data, checkpoint = found.state.data, found.state.checkpoint
            writer.add(partition, data, checkpoint)
            done.entries += len(data)
            done.unjudged |= found.ends != (checkpoint.offsets if checkpoint else found.starts)
        if not done.processors and await survey.processors():
            raise SupervisorError("A processor started during the export.", fix="export again")
        writer.seal()
        return done


async def _whole(survey: Survey, partition: int) -> Holdings:
    """Beside a running processor, compaction may remove a record before we reach it, so a gap is read again."""
    for _ in range(_TRIES):
        found = await survey.holdings(partition)
        if found.state_loss is None:
            return found
    assert found.state_loss is not None
    raise found.state_loss
