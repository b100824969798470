"""`state accept-loss`: going on, on the record, without what is missing."""

from supervisor_stream.backup.rewrite import Rewrite, rewrite
from supervisor_stream.backup.survey import Holdings, Survey, surveying
from supervisor_stream.core.repair import repaired
from supervisor_stream.core.state import State
from supervisor_stream.protocol.connection import Connection
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.signatures import Notary
from supervisor_stream.runtime.shared import now_ms


async def accept_loss(connection: Connection, notary: Notary | None, *, by: str, why: str) -> list[str]:
    """Returns what had been lost. A partition that is whole is left alone."""
    async with surveying(connection) as survey:
        survey.require_equal_partition_counts()
        await survey.require_no_processors()
        rewrites, losses = [], []
        for partition in range(survey.partitions):
            found = await survey.holdings(partition)
            if (checkpoint := found.state.checkpoint) and checkpoint.partitions != survey.partitions:
                raise SupervisorError(
                    f"The state was built for {checkpoint.partitions} partitions, not {survey.partitions}.",
                    fix="nothing need be lost: move it to a new prefix with `state export` and `state import`",
                )
            if loss := found.state_loss or found.input_loss:
                losses.append(loss.message)
                rewrites.append(_going_on(survey, found, by, why, loss.message))
        await rewrite(survey, rewrites, notary)
        return losses


def _going_on(survey: Survey, found: Holdings, by: str, why: str, lost: str) -> Rewrite:
    stored, checkpoint = found.state.data, found.state.checkpoint
    if found.state_loss or checkpoint is None:
        # Nothing says which inputs were judged, and judging one again could grant it again.
        State(stored)  # refuses entries that are unreadable or of a newer format
        data, offsets = repaired(stored, now_ms()), found.ends
    else:
        data, offsets = stored, {}
        for topic, offset in checkpoint.offsets.items():
            recreated = checkpoint.topic_ids.get(topic) != survey.facts[topic].id
            start, end = found.starts[topic], found.ends[topic]
            offsets[topic] = start if recreated else min(max(offset, start), end)
    details = {"note": "accept-loss", "by": by, "why": why, "lost": lost, "offsets": offsets}
    reason = f"{by} accepted a loss: {why}"
    return Rewrite(found.partition, data, stored, offsets, found.state_loss is not None, reason, details)
