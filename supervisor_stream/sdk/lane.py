"""One partition of `approved`, as its owner sees it: which grants are waiting, and which must never start."""

import logging
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from supervisor_stream.protocol import headers
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import Grant
from supervisor_stream.protocol.times import to_ms
from supervisor_stream.sdk.marks import MARK_FORMAT, Mark
from supervisor_stream.sdk.transport import Commit, Delivery

# Each takes a few bytes of the mark, and a broker allows 4,096 by default.
MAX_OPEN = 200
MAX_BACKLOG_BYTES = 1024 * 1024
MAX_RECENT = 50_000
# Grants from different processors may be this far out of order and still not be mistaken for copies.
_DISORDER_MS = 60_000

log = logging.getLogger(__name__)


@dataclass(slots=True, eq=False)
class Ticket:
    """A verified grant that is not finished with."""

    offset: int
    grant: Grant
    traceparent: str | None
    redelivered: bool
    """An at-least-once executor took it before, and did not report."""
    doubtful: bool
    """It may have been started before, so it must not be reported as `expired`."""
    running: bool = False

    @property
    def run(self) -> tuple[str, str]:
        return self.grant.tenant, self.grant.run


class Lane:
    def __init__(
        self,
        partition: int,
        mark: Mark,
        read: Callable[[int, Delivery, bool], Grant | None],
        *,
        at_least_once: bool,
    ) -> None:
        self.partition = partition
        self.position = mark.recent
        """The next offset to look at."""
        self.open: dict[int, Ticket] = {}
        self.committed: Commit | None = None
        self.paused = False
        self._start, self._read, self._at_least_once = mark, read, at_least_once
        self._inherited = {mark.offset + n: False for n in mark.waiting}
        if at_least_once:
            self._inherited |= {mark.offset + n: True for n in mark.started}
        self._backlog: deque[Delivery] = deque()
        self._backlog_bytes = 0
        self._fetched = self.position
        self._recent: OrderedDict[str, tuple[int, int, int]] = OrderedDict()
        """By idempotency key: offset, `decided_at` and `expires_at`."""
        self._forgotten_ms = mark.forgotten_ms
        self._newest_ms = self._active_ms = 0

    @property
    def full(self) -> bool:
        return self._backlog_bytes >= MAX_BACKLOG_BYTES

    def feed(self, deliveries: Sequence[Delivery], position: int) -> None:
        if deliveries and deliveries[0].offset < self._fetched:
            raise SupervisorError(
                f"Partition {self.partition} of the approved topic has gone back to an earlier offset.",
                fix="find out who truncated or recreated it, then start the executor again",
            )
        self._backlog.extend(deliveries)
        self._backlog_bytes += sum(map(_size_bytes, deliveries))
        self._fetched = position

    def admit(self, now_ms: int) -> None:
        """Turn records into tickets while there is room."""
        while self._backlog and len(self.open) < MAX_OPEN:
            delivery = self._backlog.popleft()
            self._backlog_bytes -= _size_bytes(delivery)
            self._admit(delivery, now_ms)
        self.position = self._backlog[0].offset if self._backlog else self._fetched
        if self._inherited:
            self._inherited = {at: started for at, started in self._inherited.items() if at >= self.position}
        self._forget(now_ms)

    def mark(self, taking: Collection[Ticket]) -> Commit:
        """The commit that would let these tickets start."""
        listed = dict(self._inherited)
        for offset, ticket in self.open.items():
            if self._at_least_once or ticket not in taking:
                listed[offset] = ticket.running or ticket.redelivered or ticket in taking
        frontier = max(self.position, self._start.frontier)
        first = min(listed, default=frontier)
        oldest = next(iter(self._recent.values()))[0] if self._recent else self.position
        return Mark(
            v=MARK_FORMAT,
            offset=first,
            frontier=frontier,
            waiting=[offset - first for offset, started in listed.items() if not started],
            started=[offset - first for offset, started in listed.items() if started],
            recent=min(oldest, first),
            forgotten_ms=self._forgotten_ms,
            doubt=self._start.doubt,
            doubt_ms=self._start.doubt_ms,
        ).commit()

    def _admit(self, delivery: Delivery, now_ms: int) -> None:
        offset, start = delivery.offset, self._start
        redelivered = self._inherited.pop(offset, None)
        taken = offset < start.frontier and redelivered is None
        if (grant := self._read(self.partition, delivery, taken)) is None:
            return
        decided_ms, expires_ms = to_ms(grant.decided_at), to_ms(grant.expires_at)
        self._newest_ms, self._active_ms = max(self._newest_ms, decided_ms), now_ms
        copy = grant.idempotency_key in self._recent or decided_ms <= self._forgotten_ms
        if not copy:
            self._recent[grant.idempotency_key] = offset, decided_ms, expires_ms
        if taken:
            return
        if copy and redelivered is None:
            log.warning("Skipped step %d of %r: it may be a copy of a grant that was taken.", grant.step, grant.id)
            return
        doubtful = bool(redelivered) or offset < start.doubt or decided_ms <= start.doubt_ms
        if not (doubtful and expires_ms <= now_ms):
            traceparent = headers.traceparent(dict(delivery.headers).get(headers.TRACEPARENT))
            self.open[offset] = Ticket(offset, grant, traceparent, bool(redelivered), doubtful)

    def _forget(self, now_ms: int) -> None:
        idle = not self.open and now_ms - self._active_ms > _DISORDER_MS
        while self._recent:
            _, decided_ms, expires_ms = next(iter(self._recent.values()))
            past = expires_ms <= now_ms and (idle or self._newest_ms - decided_ms > _DISORDER_MS)
            if not past and len(self._recent) <= MAX_RECENT:
                return
            self._recent.popitem(last=False)
            self._forgotten_ms = max(self._forgotten_ms, decided_ms)


def starting_mark(partition: int, committed: Commit | None, start: int, end: int, now_ms: int) -> Mark:
    """What may be assumed of a partition, given the group's last commit and the log's bounds."""
    if committed is None:
        # A new group and a deleted one look the same, and a new one must run what waits for it.
        doubt_ms = now_ms if end else 0
        return Mark(v=MARK_FORMAT, offset=start, frontier=start, recent=start, doubt=end, doubt_ms=doubt_ms)
    mark = Mark.of(committed)
    if mark is None or mark.frontier > end:
        log.warning(
            "The executor's offset on partition %d was reset, so no grant that is already there will be run. "
            "Any that had not run will end as `unknown`.",
            partition,
        )
        return Mark(v=MARK_FORMAT, offset=end, frontier=end, recent=end, forgotten_ms=now_ms - 1)
    if mark.recent < start:  # retention has removed grants that we would need to recognise
        mark.recent, mark.doubt_ms = start, now_ms
    return mark


def _size_bytes(delivery: Delivery) -> int:
    return 100 + len(delivery.value or b"") + sum(len(value or b"") for _, value in delivery.headers)
