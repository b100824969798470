"""`state accept-loss`: rebuilding from audit what can be, and going on, on the record, without the rest."""

from dataclasses import dataclass, field

from supervisor_stream.core.state import PartitionState
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.keys import Keyring
from supervisor_stream.tools.backup.partitions import StateReader, StoredPartition, reading_state
from supervisor_stream.tools.backup.restoring import Report, Restore
from supervisor_stream.tools.backup.rewrite import Rewrite, rewrite


@dataclass(slots=True)
class Accepted(Report):
    accepted: list[str] = field(default_factory=list)
    """What had been lost."""


async def accept_loss(connection: Connection, keyring: Keyring | None, *, by: str, why: str) -> Accepted:
    """A partition that is whole is left alone."""
    async with reading_state(connection) as reader:
        reader.require_equal_partition_counts()
        await reader.require_no_processors()
        done, restores = Accepted(), []
        for partition in range(reader.partitions):
            found = await reader.read_and_check(partition)
            if (checkpoint := found.state.checkpoint) and checkpoint.partitions != reader.partitions:
                raise SupervisorError(
                    f"The state was built for {checkpoint.partitions} partitions, not {reader.partitions}.",
                    fix="nothing need be lost: move it to a new prefix with `state export` and `state import`",
                )
            if loss := found.state_loss or found.input_loss:
                done.accepted.append(loss.message)
                restores.append(await _restore(reader, keyring, found))

        def finish(restore: Restore, lost: str, now_ms: int) -> Rewrite:
            details = {"note": "accept-loss", "by": by, "why": why, "lost": lost}
            go_on = restore.finish if restore.found.state_loss else restore.finish_without_inputs
            return go_on(done, now_ms, f"{by} accepted a loss: {why}", details)

        await rewrite(
            reader,
            [restore.found.partition for restore in restores],
            lambda now_ms: [finish(*each, now_ms) for each in zip(restores, done.accepted, strict=True)],
        )
        return done


async def _restore(reader: StateReader, keyring: Keyring | None, found: StoredPartition) -> Restore:
    stored, checkpoint = found.state.data, found.state.checkpoint
    if checkpoint is not None and checkpoint.keys == len(stored):
        # At most its end is missing, so it is a whole state of an earlier time.
        restore = Restore(reader, keyring, found, dict(stored), checkpoint)
    else:
        PartitionState(stored)  # refuses entries that are unreadable or of a newer format
        restore = Restore(reader, keyring, found, {}, checkpoint, survivors=stored)
    if found.state_loss:
        await restore.read_audit()
    return restore
