"""Replacing partitions' state from outside, with a note on audit.

A large state takes many transactions. So a partition whose entries are replaced is first marked as unfinished, which
stops a processor, and only its last transaction lifts the mark.
"""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from supervisor_stream.backup.survey import Survey
from supervisor_stream.core import Batch, Engine
from supervisor_stream.core.entries import PARTITION_KEY, POLICY_KEY, STATE_FORMAT, PartitionEntry, PolicyEntry
from supervisor_stream.policy import parse_policy
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.audit import CHAIN_START, AuditRecord, link
from supervisor_stream.protocol.codec import decoder, encode
from supervisor_stream.protocol.signatures import Notary
from supervisor_stream.protocol.times import to_ms
from supervisor_stream.runtime.checkpoint import IMPORTING, Checkpoint
from supervisor_stream.runtime.shared import now_ms
from supervisor_stream.runtime.writer import Writer

_NO_POLICY = "# The stored policy was lost. This one blocks everything until a processor loads its own.\nversion: 1\n"
_TRANSACTION_BYTES = 4 * 1024 * 1024


@dataclass(slots=True)
class Rewrite:
    partition: int
    data: dict[bytes, bytes]
    """The new state."""
    stored: Mapping[bytes, bytes]
    """What the changelog has now."""
    offsets: dict[str, int]
    """Where judging goes on."""
    gap: bool
    """Whether proposals may have been judged that `data` does not know of. If not, `data` is `stored`."""
    reason: str
    details: dict[str, Any]


async def rewrite(survey: Survey, rewrites: Sequence[Rewrite], notary: Notary | None) -> None:
    topic_ids = {topic: survey.facts[topic].id for topic in topics.INPUTS}
    # Building an engine checks every entry, and comes before any write.
    engines = [await _engine(survey, change, notary) for change in rewrites]
    async with AsyncExitStack() as stack:
        writers = []
        for change in rewrites:
            writers.append(writer := Writer(survey.connection, change.partition))
            stack.push_async_callback(writer.close)
            await writer.fence()
            await survey.require_unchanged(change.partition)
        for change, writer in zip(rewrites, writers, strict=True):
            if change.gap:
                unfinished = Checkpoint.fresh(survey.partitions, change.offsets, topic_ids, IMPORTING)
                await writer.write(Batch({}, [], [], []), unfinished)
        for change, writer, engine in zip(rewrites, writers, engines, strict=True):
            unfinished = Checkpoint.fresh(survey.partitions, change.offsets, topic_ids, IMPORTING)
            last = engine.take()
            for changes in _differences(change.stored, engine.state.data) if change.gap else ():
                await writer.write(Batch(changes, [], [], []), unfinished)
            await writer.write(last, unfinished.moved(change.offsets, len(engine.state.data)))


async def _engine(survey: Survey, change: Rewrite, notary: Notary | None) -> Engine:
    data, now = dict(change.data), now_ms()
    last = await survey.last_audit_record(change.partition)
    seq, prev = 0, CHAIN_START
    if last:
        record = decoder(AuditRecord).decode(last)
        # This machine's clock may be behind the processor's, and what was judged in between is in the gap too.
        seq, prev, now = record.seq + 1, link(last), max(now, to_ms(record.at))
    clock_ms = decoder(PartitionEntry).decode(data[PARTITION_KEY]).now_ms if PARTITION_KEY in data else now
    data[PARTITION_KEY] = encode(
        PartitionEntry(v=STATE_FORMAT, partitions=survey.partitions, now_ms=clock_ms, seq=seq, prev=prev)
    )
    policy = PolicyEntry(v=STATE_FORMAT, hash="", text=_NO_POLICY, retention_ms=0)
    if POLICY_KEY in data:
        policy = decoder(PolicyEntry).decode(data[POLICY_KEY])
    # With no hash, the policy is put on audit again. After a gap, an older proposal is undetermined, not new.
    forgotten_ms = max(policy.forgotten_before_ms, now if change.gap else 0)
    data[POLICY_KEY] = encode(replace(policy, hash="", forgotten_before_ms=forgotten_ms))

    engine = await asyncio.to_thread(
        Engine, data, partition=change.partition, partitions=survey.partitions, notary=notary
    )
    engine.load(parse_policy(policy.text, "the stored policy"), now)
    engine.note(change.reason, change.details, now)
    return engine


def _differences(before: Mapping[bytes, bytes], after: Mapping[bytes, bytes]) -> Iterator[dict[bytes, bytes | None]]:
    changes: dict[bytes, bytes | None] = {}
    size_bytes = 0
    for key in before.keys() | after.keys():
        if (value := after.get(key)) != before.get(key):
            changes[key] = value
            size_bytes += len(key) + len(value or b"")
            if size_bytes >= _TRANSACTION_BYTES:
                yield changes
                changes, size_bytes = {}, 0
    if changes:
        yield changes
