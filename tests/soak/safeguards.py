"""Ways to break a processor on purpose, to show that the checker notices."""

import asyncio
import os
import time
from types import SimpleNamespace
from typing import Any

from supervisor_stream.core.context import Context
from supervisor_stream.core.engine import Engine
from supervisor_stream.kafka.clock import BrokerClock
from supervisor_stream.processor import writer
from supervisor_stream.processor.checkpoint import Checkpoint
from supervisor_stream.processor.partition import Partition
from supervisor_stream.protocol.records import Recall
from supervisor_stream.protocol.topics import Names


def _remove_fence() -> None:
    """Each process gets its own transactional id. The check of changelog offsets, a second fence, goes too."""
    Names.transactional_id = lambda self, partition: f"{self.processor_group}-{partition}-{os.getpid()}"
    writer.follows = lambda offset, last_offset: True


def _remove_awaiting_sends() -> None:
    """A send that failed does not stop the commit."""

    async def carry_on(self: writer.Writer, sends: list[asyncio.Future[Any]]) -> list[Any]:
        receipts = await asyncio.gather(*sends, return_exceptions=True)
        return [SimpleNamespace(topic_partition=None) if isinstance(r, Exception) else r for r in receipts]

    writer.Writer.await_sends = carry_on


def _remove_checkpoint() -> None:
    """Resume from the group's offsets, which are committed after the transaction, as a plain consumer does."""
    check = Partition.check

    async def from_group(self: Partition, writer: Any, stored: Any, keys: int, history: Any) -> Checkpoint:
        checkpoint = await check(self, writer, stored, keys, history)
        offsets = {topic: history.group_offsets.get(topic, (0, ""))[0] for topic in checkpoint.offsets}
        return checkpoint.moved(offsets, keys)

    Partition.check = from_group


def _remove_renewal() -> None:
    """A producer goes on under the same epoch after a commit request of its own went unanswered."""
    writer.Writer.check_commits_answered = lambda self: None


def _remove_policy_age() -> None:
    """Whatever file a processor has is loaded, however old."""
    load = Engine.load
    Engine.load = lambda self, policy, now_ms, written_ms=None: load(self, policy, now_ms)


def _remove_recalls() -> None:
    """A halt is acknowledged, and executors hear nothing of it."""
    send = Context.send
    Context.send = lambda self, *output: None if isinstance(output[-1], Recall) else send(self, *output)


def _remove_broker_time() -> None:
    BrokerClock.now_ms = lambda self: time.time_ns() // 1_000_000


REMOVALS = {
    "fence": _remove_fence,
    "awaiting-sends": _remove_awaiting_sends,
    "checkpoint": _remove_checkpoint,
    "renewal": _remove_renewal,
    "policy-age": _remove_policy_age,
    "recalls": _remove_recalls,
    "broker-time": _remove_broker_time,
}
