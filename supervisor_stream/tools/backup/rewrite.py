"""Replacing partitions' state from outside, with a note on audit.

A large state takes many transactions. So a partition whose entries are replaced is first marked as unfinished, which
stops a processor, and only its last transaction lifts the mark.
"""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass

from msgspec.structs import replace

from supervisor_stream.core import Batch, Engine
from supervisor_stream.kafka.clock import BrokerClock
from supervisor_stream.processor.checkpoint import IMPORTING, Checkpoint, Revocations
from supervisor_stream.processor.writer import Writer
from supervisor_stream.protocol import topics
from supervisor_stream.tools.backup.partitions import StateReader

_TRANSACTION_BYTES = 4 * 1024 * 1024


@dataclass(slots=True)
class Rewrite:
    engine: Engine
    """With the new state, and the note that it has yet to hand over."""
    stored: Mapping[bytes, bytes]
    """What the changelog has now."""
    offsets: dict[str, int]
    """Where judging goes on."""
    revocations: Revocations | None
    replaces: bool = True
    """If not, the entries stay as they are, and one transaction does it all."""


async def rewrite(reader: StateReader, partitions: Sequence[int], prepare: Callable[[int], list[Rewrite]]) -> None:
    """`prepare` is given the broker's time, and returns each partition's change before any is written."""
    if not partitions:
        return
    topic_ids = {topic: reader.facts[topic].id for topic in topics.INPUTS}
    async with AsyncExitStack() as stack:
        clock, writers = BrokerClock(), []
        for partition in partitions:
            writers.append(writer := Writer(reader.connection, partition, clock))
            stack.push_async_callback(writer.close)
            await writer.fence()
            await reader.require_unchanged(partition)
        await writers[0].barrier()
        rewrites = await asyncio.to_thread(prepare, clock.now_ms())
        marks = [
            replace(
                Checkpoint.fresh(reader.partitions, each.offsets, topic_ids, IMPORTING), revocations=each.revocations
            )
            for each in rewrites
        ]
        for change, writer, unfinished in zip(rewrites, writers, marks, strict=True):
            if change.replaces:
                await writer.write(Batch({}, [], [], []), unfinished)
        for change, writer, unfinished in zip(rewrites, writers, marks, strict=True):
            last = change.engine.take()
            for changes in _differences(change, last):
                await writer.write(Batch(changes, [], [], []), unfinished)
            await writer.write(last, unfinished.moved(change.offsets, len(change.engine.state.data)))


def _differences(change: Rewrite, last: Batch) -> Iterator[dict[bytes, bytes | None]]:
    before, after = change.stored, change.engine.state.data
    changes: dict[bytes, bytes | None] = {}
    size_bytes = 0
    for key in (before.keys() | after.keys()) - last.changes.keys():
        if (value := after.get(key)) != before.get(key):
            changes[key] = value
            size_bytes += len(key) + len(value or b"")
            if size_bytes >= _TRANSACTION_BYTES:
                yield changes
                changes, size_bytes = {}, 0
    if changes:
        yield changes
