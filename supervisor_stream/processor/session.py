"""An open partition: inputs go through the engine, and what comes out is committed in batches.

The next batch is judged while one commits, but nothing of it is sent until that commit is known to be good.
Any failure ends the session, and the engine, which is then ahead of the log, must be thrown away.
"""

import asyncio
import logging
import time
import traceback
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from msgspec.structs import replace

from supervisor_stream.core.context import Batch
from supervisor_stream.core.engine import Engine
from supervisor_stream.kafka.clock import BrokerClock
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.kafka.feed import Feed, Route
from supervisor_stream.processor.checkpoint import Checkpoint
from supervisor_stream.processor.inbox import Inbox, LogEnds
from supervisor_stream.processor.metadata import Metadata
from supervisor_stream.processor.reload import Keys, Policies
from supervisor_stream.processor.slices import Slicer, Turns
from supervisor_stream.processor.telemetry import Telemetry
from supervisor_stream.processor.writer import Writer
from supervisor_stream.protocol import topics
from supervisor_stream.service.background import cancel, let_others_run, wait_for_event

log = logging.getLogger(__name__)

BATCH_INPUTS = 1_000
BATCH_BYTES = 4 * 1024 * 1024
BATCH_JUDGING_S = 0.12
_SLICE_INPUTS = 100
_SLICE_BYTES = 256 * 1024
# A proposal leaves up to a few entries to forget, and sweeps must keep up.
_TIMERS_PER_TICK = 64
_TICKS_PER_SLICE = 6
# How far the engine's clock may have run on since the logs' ends were asked for, for timers still to fire by them.
_TIMER_SLACK_MS = 500
# A position that passes only a marker wakes nobody.
_ENDS_POLL_S = 0.05
IDLE_CHECKPOINT_S = 5.0
# Only a commit tells the broker's time. A steady clock drifts by some tens of milliseconds in this long.
IDLE_CLOCK_MS = 600_000
# A broker drops an idle transactional id, by default after 7 days, and the partition would have to be restored.
IDLE_COMMIT_S = 3_600


@dataclass(slots=True)
class Pending:
    """Judged, and not yet committed."""

    batch: Batch = field(default_factory=lambda: Batch({}, [], [], []))
    proposal_times_ms: dict[int, int] = field(default_factory=dict)
    """By offset."""
    inputs: int = 0
    size_bytes: int = 0
    judging_s: float = 0.0

    @property
    def full(self) -> bool:
        return self.inputs >= BATCH_INPUTS or self.size_bytes >= BATCH_BYTES or self.judging_s >= BATCH_JUDGING_S

    @property
    def empty(self) -> bool:
        return not (self.inputs or self.batch.changes or self.batch.outputs)

    def add(self, more: Batch) -> None:
        self.batch.changes.update(more.changes)
        self.batch.outputs += more.outputs
        self.batch.records += more.records
        self.size_bytes += sum([len(output.value) for output in more.outputs])
        self.size_bytes += sum([len(key) + len(value or b"") for key, value in more.changes.items()])


@dataclass(frozen=True, slots=True)
class Resources:
    """What all of a processor's partitions use."""

    connection: Connection
    partitions: int
    feed: Feed
    metadata: Metadata
    policies: Policies
    keys: Keys
    telemetry: Telemetry
    clock: BrokerClock
    """Known by the time that any partition is open."""
    turns: Turns = field(default_factory=Turns)


class Session:
    def __init__(self, resources: Resources, writer: Writer, engine: Engine, checkpoint: Checkpoint) -> None:
        self.engine = engine
        self.checkpoint = checkpoint
        """The last one committed."""
        self.commits = 0
        self._resources, self._writer, self._number = resources, writer, writer.partition
        self._now_ms = resources.clock.now_ms
        self._inboxes = {topic: Inbox(resources.feed, topic, self._number) for topic in topics.INPUTS}
        self._pending = Pending()
        self._committing: asyncio.Task[None] | None = None
        self._committed_at = time.monotonic()
        self._wake = asyncio.Event()
        self._closing = False
        self._failure: Exception | None = None
        self._slicer = Slicer(resources.turns, self._number)
        self._revocations = checkpoint.revocations
        self._policy_version = self._keys_version = -1
        self._pauses = -1
        self._ends_for_proposals: LogEnds | None = None
        self._ends_for_timers: LogEnds | None = None
        self._slack_ms = _TIMER_SLACK_MS

    @property
    def lag(self) -> dict[str, int]:
        return {topic: max(0, inbox.end - inbox.offset) for topic, inbox in self._inboxes.items()}

    @property
    def busy(self) -> bool:
        due = self._timer_due(self._now_ms())
        return bool(self._committing or self._ends_for_proposals or due or any(self.lag.values()))

    def wake(self) -> None:
        self._wake.set()

    def close(self) -> None:
        """Commit what has been judged, and judge no more."""
        self._closing = True
        self.wake()

    def fail(self, error: Exception) -> None:
        self._failure = error
        self.wake()

    async def run(self) -> None:
        """Returns only when the engine and the log agree."""
        try:
            self.seek()
            while not (self._closing or self._writer.worn_out):
                self._wake.clear()
                self._reap()
                judged = not self._pending.full and await self.judge()
                # A backlog fills a batch first; a lone input goes out at once.
                more = judged and not self._pending.full and self._has_work()
                if self._committing is None and not more and self._worth_committing():
                    self._start_commit()
                if more or self._wake.is_set():
                    await let_others_run()
                else:
                    await wait_for_event(self._wake, self._sleep_s())
            await self._drain()
        finally:
            self._resources.feed.park(inbox.place for inbox in self._inboxes.values())
            for ends in (self._ends_for_proposals, self._ends_for_timers):
                if ends is not None:
                    ends.abandon()
            if self._committing is not None:
                await cancel(self._committing)

    def seek(self) -> None:
        for topic, inbox in self._inboxes.items():
            route = Route(partial(self._deliver, inbox), self.fail)
            self._resources.feed.follow(inbox.place, self.checkpoint.offsets[topic], route)

    async def judge(self) -> bool:
        """One slice: commands or outcomes, timers, and proposals once nothing else waits. True if it did anything."""
        commands, outcomes, proposals = (self._inboxes[topic] for topic in topics.INPUTS)
        async with self._slicer.turn():
            self._raise_failure()
            now = self._now_ms()
            self._follow_files()
            urgent = commands if commands.records or not self._commands_caught_up(now) else outcomes
            if worked := bool(urgent.records):
                await self._handle(urgent, now)
            if self._caught_up(now):
                worked |= self._fire_timers(now)
                if proposals.records and not (commands.records or outcomes.records):
                    await self._handle(proposals, now)
                    worked = True
        self._collect()
        return worked

    async def commit(self, pending: Pending, checkpoint: Checkpoint) -> None:
        if pending.inputs and not (pending.full or self._slicer.slow):
            self._resources.turns.light_commits.add(self._number)
        try:
            await self._writer.write(pending.batch, checkpoint)
        except Exception:
            self._resources.telemetry.transaction_failed(self._number)
            raise
        finally:
            self._resources.turns.light_commits.discard(self._number)
        self.checkpoint, self._committed_at = checkpoint, time.monotonic()
        self.commits += 1
        if pending.batch.records:
            self._resources.telemetry.committed(self._number, pending.batch.records, pending.proposal_times_ms)

    def _deliver(self, inbox: Inbox, records: list[Any]) -> None:
        inbox.add(records)
        self.wake()

    def _has_work(self) -> bool:
        return self._ends_for_timers is not None or any(inbox.records for inbox in self._inboxes.values())

    def _follow_files(self) -> None:
        keys, policies = self._resources.keys, self._resources.policies
        if self._keys_version != keys.version:
            self._keys_version = keys.version
            self.engine.notary, self._revocations = keys.offer(self._revocations, self._number)
        if self._policy_version != policies.version:
            self._policy_version = policies.version
            policies.offer(self.engine, self._number)

    async def _handle(self, inbox: Inbox, now: int) -> None:
        inputs, backlog = inbox.peek(_SLICE_INPUTS, _SLICE_BYTES), len(inbox.records) >= 2 * _SLICE_INPUTS
        count, took_s = await self._slicer.judge(lambda stop: self.engine.handle(inputs, now, stop), backlog=backlog)
        self._raise_failure()
        inbox.drop(count)
        self._pending.inputs += count
        self._pending.judging_s += took_s
        if inbox.topic == topics.PROPOSALS:
            self._pending.proposal_times_ms |= {i.offset: i.written_ms for i in inputs[:count] if i.written_ms}

    def _collect(self) -> None:
        batch = self.engine.take()
        self._pending.add(batch)
        for error in batch.errors:
            # Never the exception's text: it could quote a sensitive value.
            frames = traceback.extract_tb(error.__traceback__)
            where = [f"{frame.filename}:{frame.lineno}" for frame in frames]
            details = {"partition": self._number, "error": type(error).__name__, "where": where}
            log.error("The core failed on one input or timer, and undid it", extra=details)

    def _caught_up(self, now: int) -> bool:
        """After opening or standing still, a halt that is already in the log comes before any proposal."""
        if self._pauses != (pauses := self._resources.feed.count_pauses()):
            self._pauses = pauses
            if self._ends_for_proposals is not None:
                self._ends_for_proposals.abandon()
            self._ends_for_proposals = self._ask_ends(now)
        if self._ends_for_proposals is not None and self._ends_for_proposals.reached(self._inboxes):
            self._ends_for_proposals = None
        return self._ends_for_proposals is None

    def _commands_caught_up(self, now: int) -> bool:
        """An outcome releases its plan's next step, so it too must wait for a halt that is in the log."""
        if self._caught_up(now) or self._ends_for_proposals is None:
            return True
        return self._ends_for_proposals.commands_reached(self._inboxes)

    def _fire_timers(self, now: int) -> bool:
        ends = self._ends_for_timers
        if ends is None:
            self._ends_for_timers = self._ask_ends(now) if self._timer_due(now) else None
            return False
        if not ends.reached(self._inboxes):
            return False
        # The engine fires by its own clock, which inputs move. Each answer that came too late doubles the slack.
        if self.engine.now_ms - ends.at_ms > self._slack_ms:
            self._slack_ms *= 2
            self._ends_for_timers = self._ask_ends(now)
            return False
        began = time.thread_time()
        for _ in range(_TICKS_PER_SLICE):
            self.engine.tick(ends.at_ms, _TIMERS_PER_TICK)
            self._collect()
            if self._pending.size_bytes >= BATCH_BYTES or not self._timer_due(ends.at_ms):
                break
        self._pending.judging_s += time.thread_time() - began
        self._slack_ms = max(_TIMER_SLACK_MS, 2 * (self.engine.now_ms - ends.at_ms))
        if not self._timer_due(ends.at_ms):
            self._ends_for_timers = None
        return True

    def _ask_ends(self, now: int) -> LogEnds:
        return LogEnds(self._resources.metadata, self._number, max(now, self.engine.now_ms), self.wake)

    def _timer_due(self, now: int) -> bool:
        due_ms = self.engine.next_due_ms
        return due_ms is not None and due_ms <= max(now, self.engine.now_ms)

    def _sleep_s(self) -> float:
        if self._pending.full:
            return IDLE_CHECKPOINT_S
        if self._ends_for_proposals or self._ends_for_timers:
            return _ENDS_POLL_S
        due_ms = self.engine.next_due_ms
        return IDLE_CHECKPOINT_S if due_ms is None else min(IDLE_CHECKPOINT_S, max(due_ms - self._now_ms(), 1) / 1000)

    def _offsets(self) -> dict[str, int]:
        return {topic: inbox.offset for topic, inbox in self._inboxes.items()}

    def _worth_committing(self) -> bool:
        if not self._pending.empty or self._revocations != self.checkpoint.revocations:
            return True
        # A marker after the checkpoint, once retention has deleted it, would look like lost input.
        idle_s = time.monotonic() - self._committed_at
        idle = self._closing or idle_s >= IDLE_CHECKPOINT_S
        drifting = not (self._closing or self._resources.clock.heard_within(IDLE_CLOCK_MS))
        return idle and (drifting or idle_s >= IDLE_COMMIT_S or self._offsets() != self.checkpoint.offsets)

    def _start_commit(self) -> None:
        pending, self._pending = self._pending, Pending()
        checkpoint = self.checkpoint.moved(self._offsets(), len(self.engine.state.data))
        checkpoint = replace(checkpoint, revocations=self._revocations)
        self._committing = asyncio.create_task(self.commit(pending, checkpoint))
        self._committing.add_done_callback(lambda _: self.wake())
        if self._has_work():
            self.wake()

    def _raise_failure(self) -> None:
        """Call it after every wait: a failed fetch parks the inputs, and their positions then mean nothing."""
        if self._failure is not None:
            raise self._failure

    def _reap(self) -> None:
        self._raise_failure()
        if self._committing is not None and self._committing.done():
            self._committing.result()
            self._committing = None

    async def _drain(self) -> None:
        self._follow_files()  # `load` may have left a record that waits for the notary
        self._collect()
        if self._committing is not None:
            await self._committing
        self._raise_failure()
        if self._worth_committing():
            self._start_commit()
            assert self._committing is not None
            await self._committing
