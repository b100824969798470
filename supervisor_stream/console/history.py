"""What happened lately: a bounded tail of `audit`, and the broker's time as its records tell it."""

import logging
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from itertools import chain
from operator import attrgetter
from sys import intern
from typing import Any

import msgspec
from msgspec import Raw, Struct

from supervisor_stream.kafka.clock import steady_ms
from supervisor_stream.protocol.audit import AuditInput, input_of
from supervisor_stream.protocol.codec import decoder
from supervisor_stream.protocol.commands import BaseCommand, Review
from supervisor_stream.protocol.records import Time
from supervisor_stream.protocol.times import to_ms
from supervisor_stream.protocol.topics import home_partition

log = logging.getLogger(__name__)

MAX_EVENTS = 50_000
MAX_BYTES = 96 * 1024 * 1024
_MAX_KEPT_INPUT_BYTES = 32 * 1024
_MAX_KEPT_RECORD_BYTES = 48 * 1024
_EVENT_OVERHEAD_BYTES = 400
_MAX_COMMENTS = 2_000
# After this long the clock takes a later record's time in any case, since the broker's may have been set back.
_CLOCK_KEPT_MS = 600_000


class _Rule(Struct, gc=False):
    rule: str


class _Record(Struct, gc=False):
    """As much of an audit record as the console shows."""

    seq: int
    at: Time
    kind: str
    result: str
    reason: str = ""
    tenant: str | None = None
    id: str | None = None
    agent: str | None = None
    run: str | None = None
    repeated: bool = False
    input: Raw = Raw()
    verdict: str | None = None
    state: str | None = None
    action: str | None = None
    findings: list[_Rule] = []
    shadow: list[_Rule] = []
    command: str | None = None


class HistoryEvent(Struct, gc=False):
    at_ms: int
    kind: str
    result: str
    reason: str
    tenant: str | None
    id: str | None
    agent: str | None
    run: str | None
    verdict: str | None
    state: str | None
    action: str | None
    rules: tuple[str, ...]
    shadow_rules: tuple[str, ...]
    input: bytes
    """A proposal or command. Empty if it is large, or of another kind."""
    record: bytes
    """The whole audit record, for a timeline. Empty if it is large."""

    @property
    def size_bytes(self) -> int:
        return _EVENT_OVERHEAD_BYTES + len(self.input) + len(self.reason) + len(self.record)


_read_record = decoder(_Record).decode


class AuditHistory:
    """When it is full the partition with the most gives way, so a busy tenant cannot push a quiet one out."""

    def __init__(self, max_events: int = MAX_EVENTS) -> None:
        self.partitions = 1
        self.next_seq: dict[int, int] = defaultdict(int)
        self.last_ms: int | None = None
        """The time on the record that was read last."""
        self.comments: dict[str, str | None] = {}
        """Of operators' latest commands, by id."""
        self._max_events = max_events
        self._events: dict[int, deque[HistoryEvent]] = defaultdict(deque)
        self._sizes_bytes: dict[int, int] = defaultdict(int)
        self._cut: set[int] = set()

    def start(self, ranges: dict[int, range]) -> dict[int, int]:
        self.partitions = len(ranges)
        # On a quiet partition every other offset is a commit marker.
        left, starts = 2 * self._max_events, {}
        for done, (partition, offsets) in enumerate(sorted(ranges.items(), key=lambda item: len(item[1]))):
            share = min(len(offsets), left // (len(ranges) - done))
            starts[partition], left = offsets.stop - share, left - share
            if starts[partition] > 0:
                self._cut.add(partition)
        return starts

    def apply(self, partition: int, messages: Sequence[Any]) -> None:
        events = self._events[partition]
        for message in messages:
            try:
                record = _read_record(message.value or b"")
            except msgspec.DecodeError as error:
                log.warning("The audit record at %d/%d is unreadable: %s", partition, message.offset, error)
                continue
            self.next_seq[partition], self.last_ms = record.seq + 1, to_ms(record.at)
            if record.command:
                self._note_comment(record.command, input_of(record))
            if (record.id or record.verdict) and record.kind != "status" and not record.repeated:
                events.append(event := _event(record, message.value))
                self._sizes_bytes[partition] += event.size_bytes
        self._trim()

    def _note_comment(self, command_id: str, command: AuditInput | None) -> None:
        if isinstance(command, BaseCommand) and not isinstance(command, Review):
            self.comments.setdefault(command_id, command.comment)
            if len(self.comments) > _MAX_COMMENTS:
                del self.comments[next(iter(self.comments))]

    def _trim(self) -> None:
        sizes = self._sizes_bytes
        while sum(map(len, self._events.values())) > self._max_events or sum(sizes.values()) > MAX_BYTES:
            largest = max(sizes, key=sizes.__getitem__)
            events = self._events[largest]
            self._cut.add(largest)
            for _ in range(1 + len(events) // 100):
                sizes[largest] -= events.popleft().size_bytes

    def newest_first(self, tenant: str | None = None) -> list[HistoryEvent]:
        """With a tenant, it skips most of the others but not all."""
        tails = (reversed(self._events[partition]) for partition in self._partitions_of(tenant))
        # `sorted` merges sorted runs, and several times faster than `heapq.merge`.
        return sorted(chain.from_iterable(tails), key=attrgetter("at_ms"), reverse=True)

    def of_proposal(self, tenant: str, proposal_id: str) -> list[HistoryEvent]:
        return [e for e in self._home(tenant) if e.id == proposal_id and e.tenant == tenant and e.kind != "invalid"]

    def tenants_with(self, proposal_id: str) -> set[str]:
        every = (event for events in self._events.values() for event in events)
        return {e.tenant for e in every if e.id == proposal_id and e.tenant and e.kind == "proposal"}

    def of_run(self, tenant: str, run: str) -> list[HistoryEvent]:
        return [e for e in self._home(tenant) if e.run == run and e.tenant == tenant and e.kind != "invalid"]

    def complete_since_ms(self, tenant: str | None = None) -> int | None:
        """Before this, some events are no longer kept. None if all of them are."""
        cut = [self._events[partition] for partition in self._partitions_of(tenant) if partition in self._cut]
        return max((events[0].at_ms for events in cut if events), default=None)

    def _home(self, tenant: str) -> deque[HistoryEvent]:
        return self._events[home_partition(tenant, self.partitions)]

    def _partitions_of(self, tenant: str | None) -> Sequence[int]:
        return [home_partition(tenant, self.partitions)] if tenant else range(self.partitions)


def _event(record: _Record, whole: bytes) -> HistoryEvent:
    kept = record.kind in ("proposal", "command") and len(record.input) <= _MAX_KEPT_INPUT_BYTES
    return HistoryEvent(
        to_ms(record.at),
        intern(record.kind),
        intern(record.result),
        record.reason,
        record.tenant,
        record.id,
        record.agent,
        record.run,
        record.verdict and intern(record.verdict),
        record.state and intern(record.state),
        record.action,
        tuple(finding.rule for finding in record.findings),
        tuple(finding.rule for finding in record.shadow),
        bytes(record.input) if kept else b"",
        whole if len(whole) <= _MAX_KEPT_RECORD_BYTES else b"",
    )


class AuditClock:
    """The broker's time, so that deadlines do not go by this machine's clock.

    The console may write nothing but commands, so it cannot ask. It goes by audit records as they arrive.
    """

    def __init__(self) -> None:
        self._ahead_ms: int | None = None
        self._seen_ms = 0

    def observe(self, at_ms: int) -> None:
        """A record has just been written with this time. It can only be late, so the least late is the best."""
        seen_ms = steady_ms()
        if self._ahead_ms is None or at_ms - seen_ms >= self._ahead_ms or seen_ms - self._seen_ms > _CLOCK_KEPT_MS:
            self._ahead_ms, self._seen_ms = at_ms - seen_ms, seen_ms

    def now_ms(self) -> int:
        """This machine's own time, until the first record arrives."""
        return time.time_ns() // 1_000_000 if self._ahead_ms is None else steady_ms() + self._ahead_ms
